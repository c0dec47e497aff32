/*
 * Figures of a tensor, and comparisons of two tensors or two sources. See npyfs_stats(3).
 *
 * All are computed in double precision and constant memory. Large tensors are read on several
 * threads, which changes no result.
 */
#ifndef NPYFS_STATS_H
#define NPYFS_STATS_H

#include <npyfs/provider.h>

typedef struct npyfs_summary {
    size_t struct_size;
    uint64_t finite_count;
    uint64_t nan_count;
    uint64_t inf_count;
    /* Of the finite values; NaN if there are none. `std` is that of the population. */
    double min;
    double max;
    double mean;
    double std;
} npyfs_summary;

/* Set `struct_size` first. Complex numbers count by their magnitudes. -EINVAL for no numbers. */
NPYFS_API int npyfs_tensor_summarize(npyfs_tensor *tensor, npyfs_summary *summary);

typedef enum npyfs_diff_status {
    NPYFS_DIFF_SAME = 0,      /* every value is equal, counting NaN as equal to NaN */
    NPYFS_DIFF_CLOSE = 1,     /* some differ, all within the tolerance */
    NPYFS_DIFF_DIFFERENT = 2, /* some are outside the tolerance */
    NPYFS_DIFF_SHAPE = 3,     /* the shapes differ, so no values were compared */
    NPYFS_DIFF_ONLY_A = 4,
    NPYFS_DIFF_ONLY_B = 5
} npyfs_diff_status;

typedef struct npyfs_difference {
    size_t struct_size;
    npyfs_diff_status status;
    /* How many values are outside the tolerance, and how many of those involve a NaN or an Inf. */
    uint64_t mismatched;
    uint64_t mismatched_nonfinite;
    /* The rest is of the places where both values are finite. A figure with no value is NaN. */
    double max_abs;
    /* Where `max_abs` is, counting elements in C order. */
    uint64_t worst_index;
    /* The norm of a - b over that of b, and the cosine of the angle between a and b. */
    double rel_l2;
    double cosine;
} npyfs_difference;

/* Set `struct_size` first. Values agree as in numpy.isclose(a, b, rtol, atol, equal_nan=True). */
NPYFS_API int npyfs_tensor_compare(npyfs_tensor *a, npyfs_tensor *b, double rtol, double atol,
                                   npyfs_difference *difference);

/* Sees one pair, of which a tensor may be NULL. All is borrowed. Any result but 0 ends the work. */
typedef int npyfs_diff_fn(void *context, const char *name, npyfs_tensor *a, npyfs_tensor *b,
                          const npyfs_difference *difference);

/*
 * Pairs the tensors of one commit of each source as npyfs-diff(1) does, and compares each pair.
 * Returns 0, or the result that ended the work.
 */
NPYFS_API int npyfs_provider_diff(npyfs_provider *a, npyfs_provider *b, double rtol, double atol,
                                  npyfs_diff_fn *visit, void *context);

#endif
