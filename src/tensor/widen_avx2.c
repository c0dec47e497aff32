#define UNCACHED false
#include "tensor/widen_avx2.h"

widen_fn *widen_avx2_kernel(enum dtype_id id)
{
    return find_kernel(id);
}
