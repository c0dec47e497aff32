/* Sparse tensors, which take no memory for their zeros. */
#include "stores/onnx/values.h"

#include "base/util.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct scattered {
    npyfs_tensor tensor;
    uint64_t count;
    uint64_t *places; /* in elements */
    char *values;
};

static int read_scattered(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    const struct scattered *self = CONTAINER_OF(tensor, struct scattered, tensor);
    uint64_t item_size = tensor->layout.dtype->block_bytes, first = 0;
    for (uint64_t beyond = self->count; first < beyond;) {
        uint64_t middle = first + (beyond - first) / 2;
        if (self->places[middle] < offset / item_size)
            first = middle + 1;
        else
            beyond = middle;
    }
    memset(buffer, 0, size);
    for (uint64_t i = first; i < self->count && self->places[i] * item_size < offset + size; i++) {
        uint64_t place = self->places[i] * item_size, start = max_u64(place, offset);
        memcpy((char *)buffer + (start - offset), self->values + i * item_size + (start - place),
               min_u64(place + item_size, offset + size) - start);
    }
    return 0;
}

static void destroy_scattered(npyfs_tensor *tensor)
{
    struct scattered *self = CONTAINER_OF(tensor, struct scattered, tensor);
    free(self->places);
    free(self->values);
    free(self);
}

/* Turns the indices, of which each value has `width`, into places. */
static int find_places(struct scattered *self, uint64_t width)
{
    const struct layout *layout = &self->tensor.layout;
    for (uint64_t i = 0; i < self->count; i++) {
        uint64_t place = 0;
        bool fits = true;
        for (uint64_t axis = 0; axis < width; axis++) {
            uint64_t bound = width == 1 ? layout->items : (uint64_t)layout->shape[axis];
            fits &= self->places[i * width + axis] < bound;
            place = place * bound + self->places[i * width + axis];
        }
        if (!fits || (i > 0 && place <= self->places[i - 1]))
            return error_set(EIO, "damaged: found sparse value %" PRIu64 " %s", i,
                             fits ? "out of order" : "outside its tensor");
        self->places[i] = place;
    }
    return 0;
}

int onnx_sparse_open(const struct layout *layout, npyfs_tensor *values, npyfs_tensor *indices,
                     npyfs_tensor **out_tensor)
{
    static const struct tensor_ops ops = {.read = read_scattered, .destroy = destroy_scattered};
    struct scattered *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    tensor_init(&self->tensor, &ops, layout);
    self->count = values->layout.items;
    self->places = malloc(indices->layout.bytes + 1);
    self->values = malloc(values->layout.bytes + 1);
    int rc = self->places && self->values ? 0 : error_no_memory();
    if (rc == 0)
        rc = npyfs_tensor_read(values, 0, self->values, values->layout.bytes);
    if (rc == 0)
        rc = npyfs_tensor_read(indices, 0, self->places, indices->layout.bytes);
    if (rc == 0 && self->count > 0)
        rc = find_places(self, indices->layout.items / self->count);
    if (rc < 0)
        npyfs_tensor_release(&self->tensor);
    else
        *out_tensor = &self->tensor;
    return rc;
}
