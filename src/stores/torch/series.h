/* A file that was kept open and saved to again and again. */
#ifndef STORES_TORCH_SERIES_H
#define STORES_TORCH_SERIES_H

#include "index/index.h"
#include "stores/torch/reader.h"

/* Loads what begins at the reader's place under `folder`, and leaves the reader behind it. */
typedef int series_fn(struct index *index, void *context, const char *folder);

/*
 * The first object shows in the root, and the others
 * under their numbers from 1. One of those that does not load ends the series with a warning.
 */
int series_load(struct index *index, const struct pickle_reader *reader, series_fn *load,
                void *context);

#endif
