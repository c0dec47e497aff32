/* How far two tensors are apart, by value, whatever their types and orders. */
#ifndef STATS_COMPARISON_H
#define STATS_COMPARISON_H

#include "stats/kernels.h"
#include "stats/scan.h"

#include <npyfs/stats.h>

/* -EINVAL unless both are finite and not negative. */
int tolerance_check(struct tolerance tolerance);

/* A difference with a status and no figures. */
npyfs_difference difference_of_status(npyfs_diff_status status);

/* See npyfs_tensor_compare(). `advance` may be NULL. */
int comparison_make(npyfs_tensor *a, npyfs_tensor *b, struct tolerance tolerance,
                    advance_fn *advance, npyfs_difference *out_difference);

#endif
