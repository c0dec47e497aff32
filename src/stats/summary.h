/* Statistics of a tensor, in one pass and constant memory. */
#ifndef STATS_SUMMARY_H
#define STATS_SUMMARY_H

#include "stats/scan.h"

struct summary {
    enum value_kind kind;
    uint64_t finite_count;
    uint64_t nan_count;
    uint64_t inf_count;
    /* Where the first value that is not finite is, in the tensor's own order. */
    uint64_t first_bad;
    /* Of the finite values, if there are any. The extremes are exact, also for integers. */
    long double min;
    long double max;
    double mean;
    double std;
};

/* All counts are 0 for a tensor that holds no numbers. `advance` may be NULL. */
int summary_make(npyfs_tensor *tensor, advance_fn *advance, struct summary *out_summary);

static inline bool summary_is_bad(const struct summary *summary)
{
    return summary->nan_count > 0 || summary->inf_count > 0;
}

#endif
