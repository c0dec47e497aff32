/* Kernels between float32 and the types that NumPy lacks. Pointers need no alignment. */
#ifndef TENSOR_WIDEN_H
#define TENSOR_WIDEN_H

#include "tensor/dtype.h"

/* Decodes whole blocks into exact float32. */
typedef void widen_fn(const void *blocks, size_t block_count, void *floats);

/* The quickest kernel that this processor runs; NULL for NumPy's types and those with no decoder.
 */
widen_fn *widen_kernel(enum dtype_id id);

/* The same, but it writes past the cache, which is quicker for a large result. May be NULL. */
widen_fn *widen_kernel_uncached(enum dtype_id id);

/* The portable kernel, which defines the right result. */
widen_fn *widen_kernel_scalar(enum dtype_id id);

/* Rounds float32 to nearest-even, into whole blocks. */
typedef void narrow_fn(const void *floats, size_t block_count, void *blocks);

/* NULL except for bfloat16 and the float8, float6 and float4 kinds. */
narrow_fn *narrow_kernel(enum dtype_id id);

static inline bool dtype_widens(const struct dtype *dtype)
{
    return widen_kernel_scalar(dtype->id) != NULL && !dtype->raw_only;
}

#endif
