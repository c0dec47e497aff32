#define UNCACHED true
#include "tensor/widen_avx2.h"

widen_fn *widen_avx2_uncached_kernel(enum dtype_id id)
{
    return find_kernel(id);
}
