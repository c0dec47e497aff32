/* Tensors from the calls that would rebuild them. */
#ifndef STORES_TORCH_REBUILD_H
#define STORES_TORCH_REBUILD_H

#include "stores/torch/found.h"
#include "stores/torch/storage.h"

/* Whether a value stands for a tensor, a storage or a NumPy array, even one that we cannot show. */
bool rebuild_probe(struct value value);

/* Likewise for the kinds that the first release took for any other object. */
bool rebuild_probe_further(struct value value);

/* The Python attributes that were saved with it; else absent. */
struct value rebuild_attributes(struct value value);

/* -ENOTSUP if it is no plain array; -EIO for damage. */
int rebuild_describe(struct storage_set *storages, struct value value, struct found *found);

#endif
