// AVX2 with VNNI's dot products: Intel's desktop processors since Alder Lake.
#include <immintrin.h>

#define RUN run_avx_vnni
enum { LANES = 8, TILE_ROWS = 6, TILE_STRIPS = 1, BYTE_OFFSET = 128 };
#include "lanes.h"

INLINE Ints dot8(Ints sum, Ints a, Ints b) { return (Ints)_mm256_dpbusd_epi32((__m256i)sum, (__m256i)a, (__m256i)b); }
INLINE Ints dot16(Ints sum, Ints a, Ints b) { return (Ints)_mm256_dpwssd_epi32((__m256i)sum, (__m256i)a, (__m256i)b); }
INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Ints look_up(Ints table, Ints indices) { return (Ints)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices); }

#include "run.h"
