/* Comparing elements that are not numbers: strings, times, records and blocks with no decoder. */
#ifndef STATS_OPAQUE_H
#define STATS_OPAQUE_H

#include "stats/scan.h"

/*
 * Counts the elements whose bytes differ, in two tensors of one shape. Byte order and the width of
 * a string do not count. Where the types differ in any other way, so do all the elements.
 */
int opaque_count_unequal(npyfs_tensor *a, npyfs_tensor *b, advance_fn *advance,
                         uint64_t *out_count);

#endif
