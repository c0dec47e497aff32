/* NumPy's arrays and scalars inside a pickle, such as the state of a random generator. */
#ifndef STORES_TORCH_NDARRAY_H
#define STORES_TORCH_NDARRAY_H

#include "stores/torch/found.h"
#include "stores/torch/value.h"

bool ndarray_probe(struct value value);

/* -ENOTSUP unless the array holds plain numbers or strings. */
int ndarray_describe(struct value value, struct found *found);

/* A NumPy scalar of 32 or 64 bits as an integer or float; else absent. */
struct value ndarray_scalar(struct value value);

#endif
