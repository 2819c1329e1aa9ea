// The one inner loop: a few rows of A times a few strips of B, with all sums in registers.
//
// A strip is 16 columns of B, stored as a line of 16 lanes for each step along the inner dimension. A lane
// holds one float, two 16-bit integers or four bytes. At 4 bits a line holds two steps, in the low and the
// high halves of its bytes. Weights, keys and values are all stored so, whatever the instruction set.
#pragma once
#include "program.h"
#include "vector.h"

enum { LINE_BYTES = 4 * STRIP, STRIP_VECTORS = STRIP / LANES, TILE_VECTORS = TILE_STRIPS * STRIP_VECTORS };

typedef struct {
    const char *a[TILE_ROWS];
    // B may lie in pieces along the inner dimension, each `steps` long. That is an even number.
    const char *const *pieces;
    int64_t piece_count, steps;
    ptrdiff_t strips[TILE_STRIPS]; // From the start of a piece, in bytes.
    // Memory that will be needed later is prefetched meanwhile: `ahead_bytes` of it for each two steps.
    uintptr_t ahead;
    int64_t ahead_bytes;
    int32_t *sums; // [rows][sums_stride]. At 32 bits they are floats.
    int64_t sums_stride;
} Tile;

INLINE Ints multiply_add(int bits, Ints sum, Ints a, Ints b) {
    if (bits == 32) return (Ints)((Floats)sum + (Floats)a * (Floats)b);
    return bits == 16 ? dot16(sum, a, b) : dot8(sum, a, b);
}

// `bits` and `rows` are constants wherever this is inlined, so the loops over registers unroll.
INLINE void multiply_fixed(Tile *tile, int bits, int rows) {
    Ints sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) sums[row][v] = (Ints){0};
    const char *a[TILE_ROWS];
    ptrdiff_t strips[TILE_STRIPS];
    UNROLLED for (int row = 0; row < rows; row++) a[row] = tile->a[row];
    UNROLLED for (int k = 0; k < TILE_STRIPS; k++) strips[k] = tile->strips[k];
    const int64_t ahead_bytes = tile->ahead_bytes;
    uintptr_t ahead = tile->ahead;
    for (int64_t piece = 0, at = 0; piece < tile->piece_count; piece++) {
        const char *line = tile->pieces[piece];
        for (int64_t end = at + 4 * tile->steps; at < end; at += 8, ahead += ahead_bytes) {
            __builtin_prefetch((const void *)ahead, 0, 2);
            _Pragma("GCC unroll 1") for (int64_t offset = LINE_BYTES; offset < ahead_bytes; offset += LINE_BYTES)
                __builtin_prefetch((const void *)(ahead + offset), 0, 2);
            UNROLLED for (int half = 0; half < 2; half++) {
                Ints b[TILE_VECTORS];
                UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
                    b[v] = AT(Ints, line + strips[v / STRIP_VECTORS] + v % STRIP_VECTORS * sizeof(Ints));
                    if (bits == 4) b[v] = levels_of(b[v], half);
                }
                UNROLLED for (int row = 0; row < rows; row++) {
                    int32_t lane;
                    memcpy(&lane, a[row] + at + 4 * half, 4);
                    UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
                        sums[row][v] = multiply_add(bits, sums[row][v], lane + (Ints){0}, b[v]);
                }
                if (bits != 4 || half) line += LINE_BYTES;
                // Without this, compilers interleave the two steps and run out of registers.
                __asm__ volatile("");
            }
        }
    }
    tile->ahead = ahead;
    int32_t *target = tile->sums;
    const int64_t stride = tile->sums_stride;
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) AT(Ints, target + row * stride + v * LANES) = sums[row][v];
}

#define MULTIPLY(bits)                                                         \
    __attribute__((noinline)) static void multiply_##bits(Tile *tile, int rows) { \
        if (rows == 1) multiply_fixed(tile, bits, 1);                          \
        else if (rows == 2) multiply_fixed(tile, bits, 2);                     \
        else if (rows == 3) multiply_fixed(tile, bits, 3);                     \
        else if (rows == TILE_ROWS) multiply_fixed(tile, bits, TILE_ROWS);     \
        else if (rows == 4) multiply_fixed(tile, bits, 4);                     \
        else if (TILE_ROWS > 5) multiply_fixed(tile, bits, TILE_ROWS - 1);     \
    }
MULTIPLY(32)
MULTIPLY(16)
MULTIPLY(8)
MULTIPLY(4)
_Static_assert(TILE_ROWS >= 4 && TILE_ROWS <= 6, "MULTIPLY has a case for each number of rows");

INLINE void multiply(Tile *tile, int bits, int rows) {
    (bits == 32 ? multiply_32 : bits == 16 ? multiply_16 : bits == 8 ? multiply_8 : multiply_4)(tile, rows);
}

INLINE Floats sums_at(const int32_t *sums, int bits) {
    return bits == 32 ? AT(Floats, sums) : to_floats(AT(Ints, sums));
}
