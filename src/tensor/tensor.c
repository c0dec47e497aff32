/* What all tensors have in common. */
#include "tensor/tensor.h"

#include "base/error.h"
#include "base/util.h"
#include "tensor/recode.h"
#include "tensor/strided.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* What a tensor may lack for an npyfs_array: memory, and the strides of Fortran order. */
struct tensor_view {
    npyfs_tensor *copy;
    int64_t strides[];
};

void tensor_init(npyfs_tensor *tensor, const struct tensor_ops *ops, const struct layout *layout)
{
    *tensor = (npyfs_tensor){.ops = ops, .layout = *layout};
    refs_init(&tensor->refs);
    dtype_retain(layout->dtype);
}

npyfs_tensor *npyfs_tensor_retain(npyfs_tensor *tensor)
{
    if (tensor)
        refs_take(&tensor->refs);
    return tensor;
}

static void free_view(struct tensor_view *view)
{
    if (view)
        npyfs_tensor_release(view->copy);
    free(view);
}

void npyfs_tensor_release(npyfs_tensor *tensor)
{
    if (!tensor || !refs_drop(&tensor->refs))
        return;
    const struct dtype *dtype = tensor->layout.dtype;
    free_view(atomic_load(&tensor->view));
    tensor->ops->destroy(tensor);
    dtype_release(dtype);
}

const char *npyfs_tensor_dtype(const npyfs_tensor *tensor)
{
    return tensor->layout.dtype->name;
}

const char *npyfs_tensor_descr(const npyfs_tensor *tensor)
{
    return tensor->layout.dtype->descr;
}

uint32_t npyfs_tensor_block_items(const npyfs_tensor *tensor)
{
    return tensor->layout.dtype->block_items;
}

size_t npyfs_tensor_rank(const npyfs_tensor *tensor)
{
    return tensor->layout.rank;
}

const int64_t *npyfs_tensor_shape(const npyfs_tensor *tensor)
{
    return tensor->layout.shape;
}

uint64_t npyfs_tensor_bytes(const npyfs_tensor *tensor)
{
    return tensor->layout.bytes;
}

uint32_t npyfs_tensor_flags(const npyfs_tensor *tensor)
{
    return tensor->flags | (tensor->layout.fortran ? NPYFS_TENSOR_FORTRAN : 0) |
           (dtype_widens(tensor->layout.dtype) ? NPYFS_TENSOR_WIDENS : 0);
}

uint64_t npyfs_tensor_version(const npyfs_tensor *tensor)
{
    return tensor->version;
}

/* Threads may race to make the view. A lock would be simpler, but a fork could leave it held. */
static int make_view(npyfs_tensor *tensor)
{
    const struct layout *layout = &tensor->layout;
    struct tensor_view *view = calloc(1, sizeof *view + layout->rank * sizeof *view->strides);
    if (!view)
        return error_no_memory();
    if (layout->fortran)
        layout_strides(layout, view->strides);

    int rc = tensor->data ? 0 : tensor_new(layout, &view->copy);
    if (view->copy && layout->bytes > 0)
        rc = tensor->ops->read(tensor, 0, view->copy->data, layout->bytes);
    struct tensor_view *none = NULL;
    if (rc < 0 || !atomic_compare_exchange_strong(&tensor->view, &none, view))
        free_view(view);
    return rc;
}

int npyfs_tensor_view(npyfs_tensor *tensor, npyfs_array *out_array)
{
    const struct layout *layout = &tensor->layout;
    npyfs_array array = {layout->dtype->name, layout->rank, layout->shape, tensor->strides,
                         tensor->data};
    if (!tensor->data || (layout->fortran && !tensor->strides)) {
        int rc = atomic_load(&tensor->view) ? 0 : make_view(tensor);
        if (rc < 0) {
            *out_array = (npyfs_array){0};
            return rc;
        }
        const struct tensor_view *view = atomic_load(&tensor->view);
        array.strides = layout->fortran ? view->strides : NULL;
        array.data = view->copy ? view->copy->data : tensor->data;
    }
    *out_array = array;
    return 0;
}

int tensor_check_range(const npyfs_tensor *tensor, uint64_t offset, uint64_t size)
{
    if (range_fits(offset, size, tensor->layout.bytes))
        return 0;
    return error_set(
        ERANGE, "asked for %" PRIu64 " bytes at offset %" PRIu64 " of a tensor that has %" PRIu64,
        size, offset, tensor->layout.bytes);
}

int npyfs_tensor_read(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    int rc = tensor_check_range(tensor, offset, size);
    if (rc < 0 || size == 0)
        return rc;
    if (tensor->ops->read)
        return tensor->ops->read(tensor, offset, buffer, size);
    if (tensor->strides)
        strided_copy(&tensor->layout, tensor->strides, tensor->data, offset, buffer, size);
    else
        memmove(buffer, (const char *)tensor->data + offset, size);
    return 0;
}

int npyfs_tensor_widen(npyfs_tensor *tensor, uint64_t first, float *values, size_t count)
{
    const struct layout *layout = &tensor->layout;
    if (!dtype_widens(layout->dtype))
        return error_set(EINVAL, "found %s, expected a type that widens to float32",
                         layout_describe(layout).text);
    if (!range_fits(first, count, layout->items))
        return error_set(ERANGE,
                         "asked for %zu elements from %" PRIu64 " on of a tensor that has %" PRIu64,
                         count, first, layout->items);
    struct recoder widener = recoder_widening(layout->dtype);
    return recode(&widener, tensor, first * sizeof *values, values, count * sizeof *values);
}
