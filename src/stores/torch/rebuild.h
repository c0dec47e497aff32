/* Tensors from the calls that would rebuild them. */
#ifndef STORES_TORCH_REBUILD_H
#define STORES_TORCH_REBUILD_H

#include "provider/index.h"
#include "stores/torch/storage.h"

/* Whether a value stands for a tensor, a storage or a NumPy array, even one that we cannot show. */
bool rebuild_probe(struct value value);

/* The Python attributes that were saved with it; else absent. */
struct value rebuild_attributes(struct value value);

/*
 * Adds `item`, which has its name, as that tensor, and adds any data that it copies to `*cost`.
 * Fails as index_add() does; with -ENOTSUP if it is no plain array; with -EIO for damage.
 */
int rebuild_add(struct index *index, struct index_item item, struct storage_set *storages,
                struct value value, uint64_t *cost);

#endif
