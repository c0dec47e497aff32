/* The portable kernels. Compilers turn their 16-byte vectors into SSE2 on x86 and NEON on Arm. */
#include "stats/kernels.h"

#include "base/bytes.h"
#include "tensor/half.h"

#define INLINE static inline __attribute__((always_inline))
#define PAIRS (LANES / 2)

typedef double pair __attribute__((vector_size(16)));
typedef int64_t pair_mask __attribute__((vector_size(16)));
typedef float quad __attribute__((vector_size(16)));
typedef int32_t quad_mask __attribute__((vector_size(16)));

/* The lanes again, as vectors that stay in registers. */
struct spread_pairs {
    pair min[PAIRS], max[PAIRS], deviations[PAIRS], squares[PAIRS];
};

struct gap_pairs {
    pair max_gap[PAIRS], gap_squares[PAIRS], a_squares[PAIRS], b_squares[PAIRS], products[PAIRS];
    pair_mask mismatched[PAIRS];
};

_Static_assert(sizeof(struct spread_pairs) == sizeof(struct spread_lanes), "the lanes differ");
_Static_assert(sizeof(struct gap_pairs) == sizeof(struct gap_lanes), "the lanes differ");

INLINE pair load_pair(const void *values, size_t index, bool doubles)
{
    const double *wide = values;
    const float *narrow = values;
    return doubles ? (pair){wide[2 * index], wide[2 * index + 1]}
                   : (pair){narrow[2 * index], narrow[2 * index + 1]};
}

INLINE pair choose(pair_mask mask, pair yes, pair no)
{
    return (pair)((mask & (pair_mask)yes) | (~mask & (pair_mask)no));
}

INLINE pair magnitude(pair values)
{
    return (pair)((pair_mask)values & INT64_MAX);
}

INLINE void spread(const void *values, size_t groups, double origin, struct spread_lanes *lanes,
                   bool doubles)
{
    struct spread_pairs sums;
    memcpy(&sums, lanes, sizeof sums);
    for (size_t group = 0; group < groups; group++) {
#pragma GCC unroll 4
        for (size_t i = 0; i < PAIRS; i++) {
            pair x = load_pair(values, group * PAIRS + i, doubles), deviation = x - origin;
            sums.min[i] = choose((pair_mask)(sums.min[i] < x), sums.min[i], x);
            sums.max[i] = choose((pair_mask)(sums.max[i] > x), sums.max[i], x);
            sums.deviations[i] += deviation;
            sums.squares[i] += deviation * deviation;
        }
    }
    memcpy(lanes, &sums, sizeof sums);
}

INLINE void gap(const void *a, const void *b, size_t groups, struct tolerance tolerance,
                struct gap_lanes *lanes, bool doubles)
{
    struct gap_pairs sums;
    memcpy(&sums, lanes, sizeof sums);
    for (size_t group = 0; group < groups; group++) {
#pragma GCC unroll 4
        for (size_t i = 0; i < PAIRS; i++) {
            pair x = load_pair(a, group * PAIRS + i, doubles);
            pair y = load_pair(b, group * PAIRS + i, doubles);
            pair apart = magnitude(x - y);
            sums.max_gap[i] = choose((pair_mask)(sums.max_gap[i] > apart), sums.max_gap[i], apart);
            sums.gap_squares[i] += apart * apart;
            sums.a_squares[i] += x * x;
            sums.b_squares[i] += y * y;
            sums.products[i] += x * y;
            /* A comparison that holds gives -1. */
            sums.mismatched[i] -=
                (pair_mask)(apart > tolerance.atol + tolerance.rtol * magnitude(y));
        }
    }
    memcpy(lanes, &sums, sizeof sums);
}

static void spread_of_floats(const void *values, size_t groups, double origin,
                             struct spread_lanes *lanes)
{
    spread(values, groups, origin, lanes, false);
}

void spread_of_doubles(const void *values, size_t groups, double origin, struct spread_lanes *lanes)
{
    spread(values, groups, origin, lanes, true);
}

static void gap_of_floats(const void *a, const void *b, size_t groups, struct tolerance tolerance,
                          struct gap_lanes *lanes)
{
    gap(a, b, groups, tolerance, lanes, false);
}

void gap_of_doubles(const void *a, const void *b, size_t groups, struct tolerance tolerance,
                    struct gap_lanes *lanes)
{
    gap(a, b, groups, tolerance, lanes, true);
}

static size_t count_at_least(const float *values, size_t count, float bound)
{
    quad_mask counts = {0};
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        quad x;
        memcpy(&x, values + i, sizeof x);
        counts -= x >= bound;
    }
    int32_t total = counts[0] + counts[1] + counts[2] + counts[3];
    for (; i < count; i++)
        total += values[i] >= bound;
    return (size_t)total;
}

static void widen_halves(const void *restrict halves, size_t count, void *restrict floats)
{
    const char *in = halves;
    float *out = floats;
    /* At -O2, GCC vectorizes only a loop that it knows to leave no remainder. */
    size_t whole = count / LANES * LANES;
    for (size_t i = 0; i < whole; i++)
        out[i] = half_to_float(load_u16(in + 2 * i));
    for (size_t i = whole; i < count; i++)
        out[i] = half_to_float(load_u16(in + 2 * i));
}

const struct kernels kernels_portable = {spread_of_floats, gap_of_floats, count_at_least,
                                         widen_halves};

const struct kernels *kernels_best(void)
{
    const struct kernels *avx2 = kernels_avx2();
    return avx2 ? avx2 : &kernels_portable;
}
