/* The kernels again, for x86 processors with AVX2. A vector holds half of the lanes. */
#include "stats/kernels.h"

#ifdef __x86_64__

#include "base/cpu.h"

#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,f16c,fma")))
#define INLINE static inline __attribute__((always_inline)) AVX2
#define HALF (LANES / 2)

INLINE __m256d load_widened(const float *values)
{
    return _mm256_cvtps_pd(_mm_loadu_ps(values));
}

INLINE __m256 load_narrowed(const double *lanes)
{
    return _mm256_set_m128(_mm256_cvtpd_ps(_mm256_loadu_pd(lanes + HALF)),
                           _mm256_cvtpd_ps(_mm256_loadu_pd(lanes)));
}

INLINE void store_widened(double *lanes, __m256 values)
{
    _mm256_storeu_pd(lanes, _mm256_cvtps_pd(_mm256_castps256_ps128(values)));
    _mm256_storeu_pd(lanes + HALF, _mm256_cvtps_pd(_mm256_extractf128_ps(values, 1)));
}

INLINE __m256d magnitude(__m256d values)
{
    return _mm256_andnot_pd(_mm256_set1_pd(-0.0), values);
}

/* The same bits as a subtraction, but from the multipliers, since the adders have most to do. */
INLINE __m256d deviation(const float *values, double origin)
{
    return _mm256_fmsub_pd(load_widened(values), _mm256_set1_pd(1), _mm256_set1_pd(origin));
}

static AVX2 void spread(const void *values, size_t groups, double origin,
                        struct spread_lanes *lanes)
{
    /* The extremes are values themselves, so float32 holds them exactly. */
    __m256 min = load_narrowed(lanes->min), max = load_narrowed(lanes->max);
    __m256d deviations[] = {_mm256_loadu_pd(lanes->deviations),
                            _mm256_loadu_pd(lanes->deviations + HALF)};
    __m256d squares[] = {_mm256_loadu_pd(lanes->squares), _mm256_loadu_pd(lanes->squares + HALF)};
    for (const float *x = values; groups > 0; groups--, x += LANES) {
        min = _mm256_min_ps(min, _mm256_loadu_ps(x));
        max = _mm256_max_ps(max, _mm256_loadu_ps(x));
        __m256d low = deviation(x, origin), high = deviation(x + HALF, origin);
        deviations[0] += low;
        deviations[1] += high;
        squares[0] += low * low;
        squares[1] += high * high;
    }
    store_widened(lanes->min, min);
    store_widened(lanes->max, max);
    _mm256_storeu_pd(lanes->deviations, deviations[0]);
    _mm256_storeu_pd(lanes->deviations + HALF, deviations[1]);
    _mm256_storeu_pd(lanes->squares, squares[0]);
    _mm256_storeu_pd(lanes->squares + HALF, squares[1]);
}

/* One half of the lanes at a time: both together would need more registers than there are. */
INLINE void gap_of_half(const float *a, const float *b, size_t groups, struct tolerance tolerance,
                        struct gap_lanes *lanes, size_t first)
{
    __m256d max_gap = _mm256_loadu_pd(lanes->max_gap + first);
    __m256d gap_squares = _mm256_loadu_pd(lanes->gap_squares + first);
    __m256d a_squares = _mm256_loadu_pd(lanes->a_squares + first);
    __m256d b_squares = _mm256_loadu_pd(lanes->b_squares + first);
    __m256d products = _mm256_loadu_pd(lanes->products + first);
    __m256i mismatched = _mm256_loadu_si256((const __m256i_u *)(lanes->mismatched + first));
    for (size_t i = first; i < groups * LANES; i += LANES) {
        __m256d x = load_widened(a + i), y = load_widened(b + i), apart = magnitude(x - y);
        max_gap = _mm256_max_pd(max_gap, apart);
        gap_squares += apart * apart;
        a_squares += x * x;
        b_squares += y * y;
        products += x * y;
        mismatched -= (__m256i)(apart > tolerance.atol + tolerance.rtol * magnitude(y));
    }
    _mm256_storeu_pd(lanes->max_gap + first, max_gap);
    _mm256_storeu_pd(lanes->gap_squares + first, gap_squares);
    _mm256_storeu_pd(lanes->a_squares + first, a_squares);
    _mm256_storeu_pd(lanes->b_squares + first, b_squares);
    _mm256_storeu_pd(lanes->products + first, products);
    _mm256_storeu_si256((__m256i_u *)(lanes->mismatched + first), mismatched);
}

static AVX2 void gap(const void *a, const void *b, size_t groups, struct tolerance tolerance,
                     struct gap_lanes *lanes)
{
    gap_of_half(a, b, groups, tolerance, lanes, 0);
    gap_of_half(a, b, groups, tolerance, lanes, HALF);
}

static AVX2 size_t count_at_least(const float *values, size_t count, float bound)
{
    __m256i counts = _mm256_setzero_si256();
    size_t whole = count / LANES * LANES;
#pragma GCC unroll 4
    for (size_t i = 0; i < whole; i += LANES)
        counts = _mm256_sub_epi32(counts, (__m256i)(_mm256_loadu_ps(values + i) >= bound));
    uint32_t lanes[LANES];
    _mm256_storeu_si256((__m256i_u *)lanes, counts);
    size_t total = 0;
    for (size_t lane = 0; lane < LANES; lane++)
        total += lanes[lane];
    return total + kernels_portable.count_at_least(values + whole, count - whole, bound);
}

static AVX2 void widen_halves(const void *halves, size_t count, void *floats)
{
    const char *in = halves;
    float *out = floats;
    for (; count >= LANES; count -= LANES, in += sizeof(__m128i), out += LANES)
        _mm256_storeu_ps(out, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u *)in)));
    kernels_portable.widen_halves(in, count, out);
}

const struct kernels *kernels_avx2(void)
{
    static const struct kernels kernels = {spread, gap, count_at_least, widen_halves};
    return cpu_has_avx2() ? &kernels : NULL;
}

#else

const struct kernels *kernels_avx2(void)
{
    return NULL;
}

#endif
