/* Statistics of a tensor, in one pass and constant memory. */
#ifndef CLI_SUMMARY_H
#define CLI_SUMMARY_H

#include "cli/grid.h"
#include "cli/values.h"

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

/* All counts are 0 for a tensor that holds no numbers. */
int summary_make(npyfs_tensor *tensor, struct summary *out_summary);

static inline bool summary_is_bad(const struct summary *summary)
{
    return summary->nan_count > 0 || summary->inf_count > 0;
}

/* Adds six cells: min, max, mean, std, and the counts of NaN and Inf. */
void summary_add_cells(const struct summary *summary, int digits, struct grid *grid);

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
int histogram_make(npyfs_tensor *tensor, const struct summary *summary,
                   struct histogram *out_histogram);

#endif
