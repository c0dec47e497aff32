/*
 * A store: the index of whatever is at a path. It follows the path with no thread and no idle
 * work: an operation looks at the watched files first, if the last look is a while ago.
 *
 * Content that is open keeps its file. While a replacement does not load, the old index stays:
 * tensors whose bytes are intact still open, and the others give -EIO with the reason.
 */
#ifndef INDEX_STORE_H
#define INDEX_STORE_H

#include "index/index.h"

#define STORE_LOOK_INTERVAL_MS 250

/* Fills the index from `path`, and has it watch all that the result depends on, even on failure. */
typedef int store_load_fn(struct index *index, const char *path);

int store_open(const char *path, store_load_fn *load, const npyfs_options *options,
               npyfs_provider **out_provider);

/* The same in another edition than the current one. */
int store_open_edition(const char *path, store_load_fn *load, enum edition edition,
                       const npyfs_options *options, npyfs_provider **out_provider);

#endif
