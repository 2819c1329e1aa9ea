// AVX-512 without VNNI: Skylake's server processors.
#include <immintrin.h>

#define RUN run_avx512
enum { LANES = 16, TILE_ROWS = 6, TILE_STRIPS = 4, BYTE_OFFSET = 128 };
#include "lanes.h"

INLINE Ints dot16(Ints sum, Ints a, Ints b) { return sum + (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b); }
// Pairs of products are added in 16 bits. quantize.py chooses weights for which that cannot saturate.
INLINE Ints dot8(Ints sum, Ints a, Ints b) {
    return dot16(sum, (Ints)_mm512_maddubs_epi16((__m512i)a, (__m512i)b), (Ints)_mm512_set1_epi16(1));
}
INLINE Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Ints look_up(Ints table, Ints indices) { return (Ints)_mm512_shuffle_epi8((__m512i)table, (__m512i)indices); }

#include "run.h"
