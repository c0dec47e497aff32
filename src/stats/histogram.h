/* How the finite values of a tensor are spread over its range. */
#ifndef STATS_HISTOGRAM_H
#define STATS_HISTOGRAM_H

#include "stats/summary.h"

#define HISTOGRAM_MAX_BINS 16

/* Bin i is from edges[i] up to edges[i + 1], which only the last bin includes. */
struct histogram {
    size_t bin_count;
    /* Each bin is one whole number. */
    bool discrete;
    double edges[HISTOGRAM_MAX_BINS + 1];
    uint64_t counts[HISTOGRAM_MAX_BINS];
};

/* Takes a second pass. There are no bins where there is no finite value. */
int histogram_make(npyfs_tensor *tensor, const struct summary *summary, advance_fn *advance,
                   struct histogram *out_histogram);

#endif
