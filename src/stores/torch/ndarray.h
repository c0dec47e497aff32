/* NumPy's arrays and scalars inside a pickle, such as the state of a random generator. */
#ifndef STORES_TORCH_NDARRAY_H
#define STORES_TORCH_NDARRAY_H

#include "provider/index.h"
#include "stores/torch/value.h"

bool ndarray_probe(struct value value);

/*
 * Adds `item`, which has its name, as that array, and adds the bytes that it copies to `*cost`.
 * Fails as index_add() does, or with -ENOTSUP unless the array holds plain numbers or strings.
 */
int ndarray_add(struct index *index, struct index_item item, struct value value, uint64_t *cost);

/* A NumPy scalar of 32 or 64 bits as an integer or float; else absent. */
struct value ndarray_scalar(struct value value);

#endif
