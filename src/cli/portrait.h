/* One tensor in detail: its statistics, the values in its corners, and a histogram. */
#ifndef CLI_PORTRAIT_H
#define CLI_PORTRAIT_H

#include "cli/grid.h"
#include "stats/summary.h"

int portrait_print(const char *name, npyfs_tensor *tensor, const struct summary *summary);

/* Adds six cells: min, max, mean, std, and the counts of NaN and Inf. */
void summary_add_cells(const struct summary *summary, int digits, struct grid *grid);

#endif
