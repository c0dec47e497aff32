#include "tensor/widen_kernels.h"

widen_fn *widen_kernel_scalar(enum dtype_id id)
{
    widen_fn *kernel = widen_float_kernel(id);
    return kernel ? kernel : widen_ggml_kernel(id);
}

widen_fn *widen_kernel(enum dtype_id id)
{
    widen_fn *kernel = widen_avx2_kernel(id);
    return kernel ? kernel : widen_kernel_scalar(id);
}

widen_fn *widen_kernel_uncached(enum dtype_id id)
{
    return widen_avx2_uncached_kernel(id);
}
