/* The same values in another order, byte order or type. */
#ifndef TENSOR_CONVERT_H
#define TENSOR_CONVERT_H

#include "tensor/tensor.h"

/*
 * Whether values laid out as `from` can be stored as `to`: the shapes are equal, and so are the
 * types up to byte order, or float32 goes into a type that narrow_kernel() knows, or a type that
 * widens goes into float32. -EINVAL names both.
 */
int convert_check(const struct layout *from, const struct layout *to);

/* A tensor that converts `source`, which it retains, as it is read. It keeps no whole copy. */
int convert_tensor(npyfs_tensor *source, const struct layout *to, npyfs_tensor **out_tensor);

/* `source` as float32 if its type widens, and else `source` itself, with one more reference. */
int convert_widened(npyfs_tensor *source, npyfs_tensor **out_tensor);

/* Converts all of `source` into the dense memory at `data`. */
int convert_into(npyfs_tensor *source, const struct layout *to, void *data);

#endif
