/* Arrays whose strides count elements, as in MLIR and DLPack, where the library's count bytes. */
#ifndef TENSOR_ELEMENTS_H
#define TENSOR_ELEMENTS_H

#include "tensor/tensor.h"

struct elements {
    const struct dtype *dtype;
    size_t rank;
    const int64_t *shape;
    const int64_t *strides; /* NULL for C order */
    void *base;
    int64_t byte_offset; /* from `base` to the element whose indices are all zero */
};

/* As npyfs_tensor_wrap(). A type with several elements to a block has to be in C order. */
int elements_wrap(const struct elements *elements, uint32_t flags, void (*release)(void *context),
                  void *context, npyfs_tensor **out_tensor);

/* As npyfs_tensor_view(), with a stride for every axis. -EINVAL if one is no whole number. */
int elements_view(npyfs_tensor *tensor, void **out_data, int64_t *out_strides);

#endif
