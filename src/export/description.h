/* A tensor's object in the JSON of `npyfs ls` and `npyfs show`. */
#ifndef EXPORT_DESCRIPTION_H
#define EXPORT_DESCRIPTION_H

#include "export/element.h"
#include "stats/summary.h"

/* Adds an object's members "name", "dtype", "shape" and "bytes". */
void text_add_json_identity(struct text *text, const char *name, const struct layout *layout);

/* Adds the object of `show`. With `detail` it has a histogram, which takes a pass, and corners. */
int text_add_summary(struct text *text, const char *name, npyfs_tensor *tensor,
                     const struct summary *summary, bool detail, advance_fn *advance);

/* Adds the object that `show` gives for this tensor alone, with no newline after it. */
int text_add_description(struct text *text, const char *name, npyfs_tensor *tensor);

#endif
