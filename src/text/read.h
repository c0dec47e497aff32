/* Text as a tensor. npyfs-views(7) has the rules. */
#ifndef TEXT_READ_H
#define TEXT_READ_H

#include "tensor/tensor.h"

/*
 * Makes a tensor in private memory, in C order. With `like` it has that shape and type, except that
 * packed floats come with a byte each, and quantized ones as float32. Without, it is int64 or
 * float64. -EINVAL says what is wrong, and where.
 */
int text_read(const void *bytes, size_t size, const struct layout *like, npyfs_tensor **out_tensor);

/* -EFBIG for more text than text_read() takes. */
int text_check_size(uint64_t size);

#endif
