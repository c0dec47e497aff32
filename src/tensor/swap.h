/* Changes of byte order, also between records whose fields differ in it one by one. */
#ifndef TENSOR_SWAP_H
#define TENSOR_SWAP_H

#include "tensor/tensor.h"

/* Returns 1 if the types differ in byte order at most, else 0; or -ENOMEM. */
int swap_possible(const struct dtype *from, const struct dtype *to);

/* A tensor that shows `source`, which it retains, as such a type. */
int swap_tensor(npyfs_tensor *source, const struct dtype *to, npyfs_tensor **out_tensor);

#endif
