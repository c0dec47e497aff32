/* NumPy's arrays and scalars inside a pickle. */
#ifndef STORES_TORCH_NDARRAY_H
#define STORES_TORCH_NDARRAY_H

#include "stores/torch/found.h"
#include "stores/torch/storage.h"

/* An array as NumPy pickles it. */
bool ndarray_probe(struct value value);

/* An array as dill, joblib or JAX pickle it, or a masked one. */
bool ndarray_probe_wrapped(struct value value);

/* Of either: the list of its elements if they are objects, else absent. */
struct value ndarray_objects(struct value value, bool *out_scalar);

/* Marks an array that has got a name, with the arrays that are parts of it; see unnamed.h. */
void ndarray_account_for(struct value value);

/* -ENOTSUP unless the array holds plain numbers or strings. */
int ndarray_describe(const struct storage_set *storages, struct value value, struct found *found);

bool ndarray_is_masked(struct value value);
int ndarray_describe_mask(struct storage_set *storages, struct value value, struct found *found);

/* A NumPy scalar of 32 or 64 bits as an integer or float; else absent. */
struct value ndarray_scalar(struct value value);

/* Whether an object of some other class seems to keep an array's values as bytes. */
bool ndarray_resembles(struct value object);

#endif
