/* Comparing the tensors of two sources. */
#ifndef DIFF_DIFF_H
#define DIFF_DIFF_H

#include "diff/pairing.h"
#include "stats/comparison.h"

/* Compares each pair in turn, and shows it to `visit`. Returns 0, or the result that ended it. */
int diff_run(const struct pairing *pairing, struct tolerance tolerance, advance_fn *advance,
             npyfs_diff_fn *visit, void *context);

#endif
