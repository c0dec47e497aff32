#include "tensor/elements.h"

#include "base/error.h"

#include <inttypes.h>

/* Unsigned, because those of an empty array may wrap around. */
static void dense_strides(const struct layout *layout, int64_t *out_strides)
{
    uint64_t stride = 1;
    for (size_t axis = layout->rank; axis-- > 0;) {
        out_strides[axis] = (int64_t)stride;
        stride *= (uint64_t)layout->shape[axis];
    }
}

/* A stride that is never taken may have any value. */
static bool stride_matters(const struct layout *layout, size_t axis)
{
    return layout->items > 0 && layout->shape[axis] > 1;
}

static bool is_dense(const struct layout *layout, const int64_t *strides)
{
    int64_t dense[NPYFS_MAX_RANK];
    dense_strides(layout, dense);
    for (size_t axis = 0; axis < layout->rank; axis++) {
        if (stride_matters(layout, axis) && strides[axis] != dense[axis])
            return false;
    }
    return true;
}

static int byte_strides(const struct layout *layout, const int64_t *strides, int64_t *out_strides)
{
    if (layout->dtype->block_items != 1)
        return error_set(EINVAL, "%s is packed, so it cannot be strided",
                         layout_describe(layout).text);

    for (size_t axis = 0; axis < layout->rank; axis++) {
        int64_t stride = stride_matters(layout, axis) ? strides[axis] : 0;
        if (__builtin_mul_overflow(stride, layout->dtype->block_bytes, &out_strides[axis]))
            return error_set(EINVAL, "axis %zu has a stride of %" PRId64 ", which is too large",
                             axis, stride);
    }
    return 0;
}

int elements_wrap(const struct elements *elements, uint32_t flags, void (*release)(void *context),
                  void *context, npyfs_tensor **out_tensor)
{
    struct layout layout;
    int rc = layout_init(&layout, elements->dtype, elements->rank, elements->shape, false);
    if (rc < 0)
        return rc;

    npyfs_array array = {.dtype = layout.dtype->name, .rank = layout.rank, .shape = layout.shape};
    if (elements->base)
        array.data = (char *)elements->base + elements->byte_offset;

    int64_t strides[NPYFS_MAX_RANK];
    if (elements->strides && !is_dense(&layout, elements->strides)) {
        rc = byte_strides(&layout, elements->strides, strides);
        if (rc < 0)
            return rc;
        array.strides = strides;
    }
    return npyfs_tensor_wrap(&array, flags, release, context, out_tensor);
}

int elements_view(npyfs_tensor *tensor, void **out_data, int64_t *out_strides)
{
    const struct layout *layout = &tensor->layout;
    npyfs_array array;
    int rc = npyfs_tensor_view(tensor, &array);
    if (rc < 0)
        return rc;

    dense_strides(layout, out_strides);
    int64_t size = (int64_t)layout->dtype->block_bytes;
    for (size_t axis = 0; array.strides && axis < layout->rank; axis++) {
        if (!stride_matters(layout, axis))
            continue;
        if (array.strides[axis] % size != 0)
            return error_set(EINVAL,
                             "axis %zu has a stride of %" PRId64
                             " bytes; expected a multiple of the element's %" PRId64,
                             axis, array.strides[axis], size);
        out_strides[axis] = array.strides[axis] / size;
    }
    *out_data = array.data;
    return 0;
}
