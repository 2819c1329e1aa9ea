// AVX2 with FMA: x86 since Haswell and Zen.
#include <immintrin.h>

#define RUN run_avx2
enum { LANES = 8, TILE_ROWS = 5, TILE_STRIPS = 1, BYTE_OFFSET = 128 };
#include "lanes.h"

INLINE Ints dot16(Ints sum, Ints a, Ints b) { return sum + (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b); }
// Pairs of products are added in 16 bits. quantize.py chooses weights for which that cannot saturate.
INLINE Ints dot8(Ints sum, Ints a, Ints b) {
    return dot16(sum, (Ints)_mm256_maddubs_epi16((__m256i)a, (__m256i)b), (Ints)_mm256_set1_epi16(1));
}
INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Ints look_up(Ints table, Ints indices) { return (Ints)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices); }

#include "run.h"
