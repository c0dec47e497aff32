/* Tensors in memory: their own, or the caller's. */
#include "base/error.h"
#include "base/util.h"
#include "tensor/strided.h"
#include "tensor/tensor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define CACHE_LINE 64
#define HUGE_PAGE (2 * MIB)

struct memory_tensor {
    npyfs_tensor tensor;
    void (*release)(void *context);
    void *context;
    int64_t strides[];
};

static void destroy_memory(npyfs_tensor *tensor)
{
    struct memory_tensor *self = CONTAINER_OF(tensor, struct memory_tensor, tensor);
    if (self->release)
        self->release(self->context);
    free(self);
}

static const struct tensor_ops memory_ops = {.destroy = destroy_memory};

int tensor_wrap(const struct layout *layout, void *data, const int64_t *strides, uint32_t flags,
                void (*release)(void *context), void *context, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    uint64_t before, after;
    int rc = strides ? strided_reach(layout, strides, &before, &after) : 0;
    if (rc < 0)
        return rc;
    size_t strides_size = strides ? layout->rank * sizeof *strides : 0;
    struct memory_tensor *self = malloc(sizeof *self + strides_size);
    if (!self)
        return error_no_memory();

    tensor_init(&self->tensor, &memory_ops, layout);
    self->tensor.flags = flags;
    self->tensor.data = data;
    if (strides && !strided_pick_order(&self->tensor.layout, strides))
        self->tensor.strides = memcpy(self->strides, strides, strides_size);
    self->release = release;
    self->context = context;
    *out_tensor = &self->tensor;
    return 0;
}

int tensor_new(const struct layout *layout, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    bool huge = layout->bytes >= 2 * HUGE_PAGE;
    void *data;
    if (posix_memalign(&data, huge ? HUGE_PAGE : CACHE_LINE, max_u64(layout->bytes, 1)) != 0)
        return error_set(ENOMEM, "out of memory for the %" PRIu64 " bytes of %s", layout->bytes,
                         layout_describe(layout).text);
    /* Filling small pages costs more in faults than in copying. It is only advice. */
    if (huge)
        madvise(data, layout->bytes & ~(HUGE_PAGE - 1), MADV_HUGEPAGE);

    int rc = tensor_wrap(layout, data, NULL, NPYFS_TENSOR_WRITABLE, free, data, out_tensor);
    if (rc < 0)
        free(data);
    return rc;
}

int npyfs_tensor_wrap(const npyfs_array *array, uint32_t flags, void (*release)(void *context),
                      void *context, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    if (flags & ~NPYFS_TENSOR_WRITABLE)
        return error_set(EINVAL, "found the flags %#x, expected 0 or NPYFS_TENSOR_WRITABLE", flags);
    if (!array->dtype || (array->rank > 0 && !array->shape))
        return error_set(EINVAL, "found an array with no %s", array->dtype ? "shape" : "dtype");
    const struct dtype *dtype;
    int rc = dtype_parse(array->dtype, &dtype);
    if (rc < 0)
        return rc;

    struct layout layout;
    rc = layout_init(&layout, dtype, array->rank, array->shape, false);
    if (rc == 0 && !array->data && layout.bytes > 0)
        rc = error_set(EINVAL, "found no data for %s", layout_describe(&layout).text);
    if (rc == 0)
        rc = tensor_wrap(&layout, array->data, array->strides, flags, release, context, out_tensor);
    dtype_release(dtype);
    return rc;
}
