/*
 * The inner loops of the statistics. Each keeps LANES running figures, with value i going to lane
 * i % LANES, and all its arithmetic is in double precision. Every set of kernels does the same
 * operations in the same order, so they all give the same bits.
 */
#ifndef STATS_KERNELS_H
#define STATS_KERNELS_H

#include "tensor/widen.h"

#define LANES 8

/* Deviations are taken from one of the values, so that their squares lose nothing far from zero. */
struct spread_lanes {
    double min[LANES];
    double max[LANES];
    double deviations[LANES];
    double squares[LANES];
};

struct tolerance {
    double rtol;
    double atol;
};

/* Of pairs a and b, whose gap is |a - b|. */
struct gap_lanes {
    double max_gap[LANES];
    double gap_squares[LANES];
    double a_squares[LANES];
    double b_squares[LANES];
    double products[LANES];
    /* The gaps above atol + rtol * |b|. */
    int64_t mismatched[LANES];
};

/* Each adds `groups` times LANES values to the lanes. A NaN or an Inf shows in the squares. */
typedef void spread_fn(const void *values, size_t groups, double origin,
                       struct spread_lanes *lanes);
typedef void gap_fn(const void *a, const void *b, size_t groups, struct tolerance tolerance,
                    struct gap_lanes *lanes);

/* For float32 values. */
struct kernels {
    spread_fn *spread;
    gap_fn *gap;
    size_t (*count_at_least)(const float *values, size_t count, float bound);
    widen_fn *widen_halves;
};

/* The quickest set that this processor runs. */
const struct kernels *kernels_best(void);

extern const struct kernels kernels_portable;
/* NULL where the processor lacks AVX2. */
const struct kernels *kernels_avx2(void);

/* For float64 values, which have only portable kernels. */
spread_fn spread_of_doubles;
gap_fn gap_of_doubles;

#endif
