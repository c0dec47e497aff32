/* Views whose bytes need no rendering: some that are in memory, and then a tensor's. */
#include "view/kind.h"

#include "base/util.h"

#include <stdlib.h>
#include <string.h>

struct dense_view {
    struct view view;
    struct text header;
    npyfs_tensor *body; /* or NULL */
};

static ssize_t read_dense(struct view *view, uint64_t offset, void *buffer, size_t size)
{
    struct dense_view *self = CONTAINER_OF(view, struct dense_view, view);
    size_t from_header = offset < self->header.size ? min_u64(size, self->header.size - offset) : 0;
    if (from_header > 0)
        memcpy(buffer, self->header.data + offset, from_header);
    if (from_header == size)
        return (ssize_t)size;
    int rc = npyfs_tensor_read(self->body, offset + from_header - self->header.size,
                               (char *)buffer + from_header, size - from_header);
    return rc < 0 ? rc : (ssize_t)size;
}

static size_t locate_dense(struct view *view, uint64_t offset, size_t size, const void **out_memory)
{
    struct dense_view *self = CONTAINER_OF(view, struct dense_view, view);
    if (offset < self->header.size) {
        *out_memory = self->header.data + offset;
        return min_u64(size, self->header.size - offset);
    }
    const char *memory = tensor_memory(self->body);
    *out_memory = memory ? memory + (offset - self->header.size) : NULL;
    return size;
}

static void destroy_dense(struct view *view)
{
    struct dense_view *self = CONTAINER_OF(view, struct dense_view, view);
    text_deinit(&self->header);
    npyfs_tensor_release(self->body);
    free(self);
}

static const struct view_ops dense_ops = {read_dense, locate_dense, destroy_dense};

static int new_dense(struct text *header, npyfs_tensor *body, struct view **out_view)
{
    *out_view = NULL;
    struct dense_view *self = header->failed ? NULL : malloc(sizeof *self);
    if (!self) {
        text_deinit(header);
        return error_no_memory();
    }
    view_init(&self->view, &dense_ops, header->size + (body ? body->layout.bytes : 0));
    self->header = *header;
    self->body = npyfs_tensor_retain(body);
    *header = (struct text){0};
    *out_view = &self->view;
    return 0;
}

int view_of_bytes(struct text *bytes, struct view **out_view)
{
    return new_dense(bytes, NULL, out_view);
}

int view_of_dense(const struct text *header, npyfs_tensor *body, struct view **out_view)
{
    struct text copy = {0};
    if (header->size > 0)
        text_add(&copy, header->data, header->size);
    return new_dense(&copy, body, out_view);
}
