// Vectors of LANES lanes of 32 bits. The file of an instruction set defines, before it includes this:
//
//   LANES                    lanes in a register
//   TILE_ROWS, TILE_STRIPS   the largest tile whose sums fit in the registers
//   BYTE_OFFSET              what is added to an activation's byte: 128 where dot8 takes it unsigned
//
// and after it, before it includes run.h:
//
//   dot8(sum, a, b)          in each lane, sum plus the four products of bytes
//   dot16(sum, a, b)         the same with two 16-bit integers
//   larger(a, b)             the maximum in each lane
//   look_up(table, indices)  bytes from a table of 16, which is repeated to fill the register
#pragma once
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#ifndef UNROLLED // The sanitisers would take minutes over unrolled code.
#define UNROLLED _Pragma("GCC unroll 16")
#endif
// Any address may be read or written as one of these.
#define VECTOR(bytes) __attribute__((vector_size(bytes), aligned(1), may_alias))

typedef float Floats VECTOR(4 * LANES);
typedef int32_t Ints VECTOR(4 * LANES);
typedef uint32_t Bits VECTOR(4 * LANES);
typedef uint16_t Shorts VECTOR(2 * LANES);
typedef uint8_t Bytes VECTOR(LANES);
