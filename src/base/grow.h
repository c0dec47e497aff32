/* Growable arrays, kept as a pointer and a capacity. */
#ifndef BASE_GROW_H
#define BASE_GROW_H

#include <stddef.h>

/* Makes room for `needed` items in `*items`. On -ENOMEM the array is as it was. */
#define grow(items, capacity, needed)                                                              \
    grow_array(items, capacity, needed, sizeof **(items)) /* NOLINT(bugprone-sizeof-expression) */

int grow_array(void *items, size_t *capacity, size_t needed, size_t item_size);

#endif
