// AVX-512 with VNNI's dot products: Cascade Lake, Zen 4 and later.
#include <immintrin.h>

#define RUN run_avx512_vnni
enum { LANES = 16, TILE_ROWS = 6, TILE_STRIPS = 4, BYTE_OFFSET = 128 };
#include "lanes.h"

INLINE Ints dot8(Ints sum, Ints a, Ints b) { return (Ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)b); }
INLINE Ints dot16(Ints sum, Ints a, Ints b) { return (Ints)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b); }
INLINE Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Ints look_up(Ints table, Ints indices) { return (Ints)_mm512_shuffle_epi8((__m512i)table, (__m512i)indices); }

#include "run.h"
