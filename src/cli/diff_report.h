/* What `npyfs diff` prints. */
#ifndef CLI_DIFF_REPORT_H
#define CLI_DIFF_REPORT_H

#include "diff/diff.h"

static inline bool difference_counts(const npyfs_difference *difference)
{
    return difference->status != NPYFS_DIFF_SAME && difference->status != NPYFS_DIFF_CLOSE;
}

/* Each compares all the pairs, and returns 1 if any differs, else 0. */
int diff_print_table(const struct pairing *pairing, struct tolerance tolerance);
int diff_print_json(const struct pairing *pairing, struct tolerance tolerance);

/* As in JSON: "same", "only_a" and so on. */
const char *diff_status_name(npyfs_diff_status status);

/* Adds where the largest gap is, as in "[2, 17]". */
void text_add_worst_index(struct text *text, const struct layout *layout,
                          const npyfs_difference *difference);

#endif
