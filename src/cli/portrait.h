/* One tensor in detail: its statistics, the values in its corners, and a histogram. */
#ifndef CLI_PORTRAIT_H
#define CLI_PORTRAIT_H

#include "cli/summary.h"

int portrait_print(const char *name, npyfs_tensor *tensor, const struct summary *summary);

/* Adds an object's members "corners" and "histogram", each after a comma. */
int portrait_add_json(npyfs_tensor *tensor, const struct summary *summary, struct text *text);

/* Adds the position of the element with an index in the tensor's own order, as in "[2, 17]". */
void text_add_position(struct text *text, const struct layout *layout, uint64_t index);

#endif
