/* Tensors whose items lie in a file, or among the bytes of another tensor. */
#include "base/error.h"
#include "base/util.h"
#include "tensor/strided.h"
#include "tensor/tensor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct window {
    npyfs_tensor tensor;
    /* One of the two, retained. */
    struct input *input;
    npyfs_tensor *source;
    uint64_t origin;
    int64_t strides[];
};

static int read_dense(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    struct window *self = CONTAINER_OF(tensor, struct window, tensor);
    return input_read(self->input, self->origin + offset, buffer, size);
}

static int read_slice(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    struct window *self = CONTAINER_OF(tensor, struct window, tensor);
    return npyfs_tensor_read(self->source, self->origin + offset, buffer, size);
}

static int read_piece(void *context, uint64_t offset, void *buffer, size_t size)
{
    struct window *self = context;
    return self->input ? file_read_at(self->input->fd, offset, buffer, size)
                       : npyfs_tensor_read(self->source, offset, buffer, size);
}

static int read_strided(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    struct window *self = CONTAINER_OF(tensor, struct window, tensor);
    struct strided_source source = {read_piece, self, self->origin,
                                    self->input ? self->input->map : NULL};
    int rc = strided_gather(&tensor->layout, self->strides, &source, offset, buffer, size);
    /* One look at the file vouches for all the pieces before it. */
    int changed = self->input ? input_verify(self->input) : 0;
    return changed < 0 ? changed : rc;
}

static void destroy_window(npyfs_tensor *tensor)
{
    struct window *self = CONTAINER_OF(tensor, struct window, tensor);
    input_release(self->input);
    npyfs_tensor_release(self->source);
    free(self);
}

static const struct tensor_ops dense_ops = {.read = read_dense, .destroy = destroy_window};
static const struct tensor_ops slice_ops = {.read = read_slice, .destroy = destroy_window};
static const struct tensor_ops strided_ops = {.read = read_strided, .destroy = destroy_window};
static const struct tensor_ops memory_ops = {.destroy = destroy_window};

static int check_reach(const struct layout *layout, uint64_t origin, const int64_t *strides,
                       uint64_t available)
{
    uint64_t before = 0, after = layout->bytes;
    int rc = strides ? strided_reach(layout, strides, &before, &after) : 0;
    if (rc < 0)
        return rc;
    if (before > origin)
        return error_set(EIO, "found strides that lead %" PRIu64 " bytes before the start",
                         before - origin);
    if (!range_fits(origin, after, available))
        return error_set(EIO,
                         "cut short: found %" PRIu64 " bytes, expected %" PRIu64 " at byte %" PRIu64
                         " for %s",
                         available, after, origin, layout_describe(layout).text);
    return 0;
}

/* `base` is where the bytes that `origin` counts in are mapped, or NULL. */
static struct window *new_window(const struct tensor_ops *ops, const struct layout *layout,
                                 const void *base, uint64_t origin, const int64_t *strides)
{
    size_t strides_size = strides ? layout->rank * sizeof *strides : 0;
    struct window *self = calloc(1, sizeof *self + strides_size);
    if (!self)
        return NULL;
    tensor_init(&self->tensor, ops, layout);
    self->origin = origin;
    if (strides)
        memcpy(self->strides, strides, strides_size);
    if (base) {
        self->tensor.data = (char *)base + origin;
        self->tensor.strides = strides ? self->strides : NULL;
    }
    return self;
}

static int open_input(const struct layout *layout, struct input *input, uint64_t offset,
                      const int64_t *strides, npyfs_tensor **out_tensor)
{
    struct window *self =
        new_window(strides ? &strided_ops : &dense_ops, layout, input->map, offset, strides);
    if (!self)
        return error_no_memory();
    self->tensor.input = self->input = input_retain(input);
    *out_tensor = &self->tensor;
    return 0;
}

int tensor_from_input(const struct layout *layout, struct input *input, uint64_t offset,
                      npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    int rc = check_reach(layout, offset, NULL, input->size);
    return rc < 0 ? rc : open_input(layout, input, offset, NULL, out_tensor);
}

int tensor_from_input_strided(const struct layout *layout, struct input *input, uint64_t offset,
                              const int64_t *strides, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    int rc = check_reach(layout, offset, strides, input->size);
    if (rc < 0)
        return rc;
    struct layout ordered = *layout;
    bool dense = strided_pick_order(&ordered, strides);
    return open_input(&ordered, input, offset, dense ? NULL : strides, out_tensor);
}

int tensor_restride(const struct layout *layout, npyfs_tensor *source, uint64_t offset,
                    const int64_t *strides, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    int rc = check_reach(layout, offset, strides, source->layout.bytes);
    if (rc < 0)
        return rc;
    const void *memory = tensor_memory(source);
    struct window *self =
        new_window(memory ? &memory_ops : &strided_ops, layout, memory, offset, strides);
    if (!self)
        return error_no_memory();
    self->source = npyfs_tensor_retain(source);
    *out_tensor = &self->tensor;
    return 0;
}

int tensor_recast(const struct layout *layout, npyfs_tensor *source, uint64_t offset,
                  npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    int rc = tensor_check_range(source, offset, layout->bytes);
    if (rc < 0)
        return rc;
    const void *dense = source->strides ? NULL : source->data;
    struct window *self =
        new_window(tensor_memory(source) ? &memory_ops : &slice_ops, layout, dense, offset, NULL);
    if (!self)
        return error_no_memory();
    self->source = npyfs_tensor_retain(source);
    self->tensor.flags = dense ? source->flags : source->flags & ~NPYFS_TENSOR_WRITABLE;
    self->tensor.version = source->version;
    *out_tensor = &self->tensor;
    return 0;
}

int npyfs_tensor_slice(npyfs_tensor *tensor, uint64_t offset, uint64_t size,
                       npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    struct layout layout;
    int rc = tensor_check_range(tensor, offset, size);
    if (rc == 0)
        rc = layout_init(&layout, dtype_of(DTYPE_UINT8), 1, (int64_t[]){(int64_t)size}, false);
    return rc != 0 ? rc : tensor_recast(&layout, tensor, offset, out_tensor);
}

/* Going straight to the source's own file or memory saves gathering twice. */
static bool has_own_storage(const npyfs_tensor *tensor)
{
    return tensor->input || !tensor->ops->read;
}

void tensor_storage_strides(const npyfs_tensor *tensor, int64_t *out_strides)
{
    if (tensor->strides && has_own_storage(tensor))
        memcpy(out_strides, tensor->strides, tensor->layout.rank * sizeof *out_strides);
    else
        layout_strides(&tensor->layout, out_strides);
}

int tensor_window(const struct layout *layout, npyfs_tensor *source, int64_t offset,
                  const int64_t *strides, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    bool dense = strided_is_dense(layout, strides);
    if (!has_own_storage(source))
        return dense ? tensor_recast(layout, source, (uint64_t)offset, out_tensor)
                     : tensor_restride(layout, source, (uint64_t)offset, strides, out_tensor);

    const uint8_t *first = source->data ? (const uint8_t *)source->data + offset : NULL;
    if (source->input)
        return open_input(layout, (struct input *)source->input,
                          (uint64_t)(first - source->input->map), dense ? NULL : strides,
                          out_tensor);
    struct window *self = new_window(&memory_ops, layout, first, 0, dense ? NULL : strides);
    if (!self)
        return error_no_memory();
    self->source = npyfs_tensor_retain(source);
    *out_tensor = &self->tensor;
    return 0;
}

int tensor_reorder(npyfs_tensor *source, npyfs_tensor **out_tensor)
{
    struct layout layout = source->layout;
    layout.fortran = !layout.fortran;
    int64_t strides[NPYFS_MAX_RANK];
    tensor_storage_strides(source, strides);
    return tensor_window(&layout, source, 0, strides, out_tensor);
}
