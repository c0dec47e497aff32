/* Any byte range of what a block kernel makes of a tensor. */
#ifndef TENSOR_RECODE_H
#define TENSOR_RECODE_H

#include "tensor/tensor.h"
#include "tensor/widen.h"

struct recoder {
    void (*kernel)(const void *in, size_t block_count, void *out);
    /* The bytes of one block, before and after. */
    size_t in_size;
    size_t out_size;
    /* The same for results that are too large for the cache, or NULL. */
    widen_fn *uncached_kernel;
};

/* From the type to float32, and back. The type must have that kernel. */
struct recoder recoder_widening(const struct dtype *dtype);
struct recoder recoder_narrowing(const struct dtype *dtype);

/* Makes `size` bytes from `offset` on, which the caller has checked. */
int recode(const struct recoder *recoder, npyfs_tensor *source, uint64_t offset, void *buffer,
           size_t size);

#endif
