/* Text as a tensor. npyfs-views(7) has the rules. */
#ifndef TEXT_READ_H
#define TEXT_READ_H

#include "tensor/tensor.h"

/* The type itself; but packed floats get a byte each, and quantized ones are float32. */
const struct dtype *text_type_for(const struct dtype *stored);

/*
 * Makes a tensor in private memory, in C order. With `like` it has that shape and text_type_for()
 * that type. Without, it is int64 or float64. -EINVAL says what is wrong, and where.
 */
int text_read(const void *bytes, size_t size, const struct layout *like, npyfs_tensor **out_tensor);

/* Fails as text_read() would, but only where no further lines could mend these whole ones. */
int text_check_start(const void *bytes, size_t size, const struct layout *like);

/* -EFBIG for more text than text_read() takes. */
int text_check_size(uint64_t size);

#endif
