// ARM64 with dot products: Graviton 2, Apple's M1, Raspberry Pi 5 and later. Both operands are signed.
#include <arm_neon.h>

#define RUN run_neon_dot
enum { LANES = 4, TILE_ROWS = 5, TILE_STRIPS = 1, BYTE_OFFSET = 0 };
#include "lanes.h"

INLINE Ints dot8(Ints sum, Ints a, Ints b) { return (Ints)vdotq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)b); }
INLINE Ints dot16(Ints sum, Ints a, Ints b) {
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return sum + (Ints)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}
INLINE Floats larger(Floats a, Floats b) { return (Floats)vmaxq_f32((float32x4_t)a, (float32x4_t)b); }
INLINE Ints look_up(Ints table, Ints indices) { return (Ints)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indices); }

#include "run.h"
