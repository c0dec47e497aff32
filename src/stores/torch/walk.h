/* Names the tensors of a checkpoint by the way that leads to them through its pickle. */
#ifndef STORES_TORCH_WALK_H
#define STORES_TORCH_WALK_H

#include "index/index.h"
#include "stores/torch/pickle.h"
#include "stores/torch/storage.h"

/* How deeply values may nest, whether or not they become folders. */
#define WALK_MAX_DEPTH 256

/*
 * Adds the pickle's tensors and metadata under `folder`, which may be "". A pickle can be walked
 * only once. -EFBIG if its shared references expand out of all proportion to its size.
 */
int walk_pickle(struct index *index, struct storage_set *storages, const struct pickle *pickle,
                const char *folder);

#endif
