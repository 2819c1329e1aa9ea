// One step of the online softmax (as in FlashAttention): a query meets one block of positions.
//
// Within a step every sum is of integers, so it does not matter in which cells the positions lie, or in what
// order they come. A token's result is then the same, bit for bit, whatever shares its pass or its pages.
#pragma once
#include "cache.h"

#define UNSEEN (-__builtin_inff())

typedef struct {
    int64_t row;
    char *codes;
    float scale;          // From a product of codes to a score, in powers of two.
    float *plain;         // The query before it was balanced.
    float offset;         // What the mean of this block's keys adds to each score.
    float highest, total; // So far: the highest score, and the sum of the weights relative to that score's.
    float *output;        // So far: the weighted sum of the values.
    float decay, step;    // From the last step: the factor for the output before it, and the weights' scale.
} Query;

// The pages of a block that some query of a tile sees. One query can need a page for each position.
typedef struct {
    int count;
    int32_t slots[BLOCK];
    const char *pages[BLOCK];
} Visible;

// By their bits, so that a NaN is the largest.
INLINE Bits larger_bits(Bits a, Bits b) { return (Bits)choose(a > b, (Floats)a, (Floats)b); }

// Turns the query's products with the keys into `weights` for the values' codes.
INLINE void softmax_step(Query *query, const uint16_t *masks, const Visible *visible, int bits, int32_t *scores, int32_t *weights) {
    const int count = visible->count;
    const float scale = query->scale, before = query->highest - query->offset;
    Floats highest = splat(before);
    Bits widest = {0}; // The largest of the values' scales.
    for (int n = 0; n < count; n++) {
        const int32_t mask = masks[visible->slots[n]];
        const float *scales = (const float *)visible->pages[n];
        UNROLLED for (int cell = 0; cell < PAGE; cell += LANES) {
            int32_t *at = scores + n * PAGE + cell;
            Floats score = sums_at(at, bits) * AT(Floats, scales + cell) * scale;
            Floats value_scale = AT(Floats, scales + PAGE + cell);
            if (mask != 0xffff) {
                Ints seen = (mask & 1 << (lane_numbers() + cell)) != 0;
                score = choose(seen, score, splat(UNSEEN)), value_scale = zero_unless(seen, value_scale);
            }
            highest = larger(highest, AT(Floats, at) = score);
            widest = larger_bits(widest, (Bits)value_scale);
        }
    }
    const float top = largest_lane(highest);
    query->highest = top + query->offset;

    // Adding 2 rounds a weight to units of 2 ** -22, and leaves their number in its lowest bits.
    Bits units = {0};
    for (int n = 0; n < count; n++)
        UNROLLED for (int cell = 0; cell < PAGE; cell += LANES) {
            int32_t *at = scores + n * PAGE + cell;
            Floats below = AT(Floats, at) - top;
            Ints counts = below > -60;
            Floats weight = zero_unless(counts, power_of_two(below));
            units += (Bits)(weight + 2) - (Bits)splat(2);
            AT(Floats, at) = zero_unless(counts, weight * AT(Floats, (const float *)visible->pages[n] + PAGE + cell));
        }
    UNROLLED for (int bit = 0; bit < __builtin_ctz(LANES); bit++) {
        units += (Bits)swapped((Floats)units, 1 << bit);
        widest = larger_bits(widest, (Bits)swapped((Floats)widest, 1 << bit));
    }
    query->decay = power_of_two(larger(splat(before - top), splat(-60)))[0];
    query->total = query->total * query->decay + units[0] * 0x1p-22f;

    // Weights that add up to at most FULL_LENGTH cannot overflow 32 bits with any values.
    query->step = (units[0] + BLOCK) * (0x1p-22f / FULL_LENGTH) * ((Floats)widest)[0];
    const float factor = inverse(query->step);
    for (int at = 0; at < count * PAGE; at += LANES) {
        Floats weight = AT(Floats, scores + at) * factor;
        if (bits == 32) AT(Floats, weights + at) = weight;
        else AT(Shorts, (int16_t *)weights + at) = to_shorts(weight);
    }
}
