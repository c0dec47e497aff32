#include "stores/hdf5/chunked.h"

#include "stores/damage.h"
#include "stores/hdf5/filters.h"
#include "tensor/chunks.h"

#include <stdlib.h>
#include <string.h>

struct stored_chunk {
    uint64_t place, offset, size, skipped;
};

struct chunking {
    struct layout chunk;
    uint64_t grid[NPYFS_MAX_RANK]; /* how many chunks each axis has */
    uint64_t grid_size;
    const void *fill;
    struct hdf5_pipeline pipeline;
    const char *chunks;
    size_t count;
};

struct chunked_dataset {
    struct chunk_source source;
    struct input *input;
    struct layout chunk;
    struct hdf5_pipeline pipeline;
    struct stored_chunk chunks[];
};

static int read_chunking(const struct index_item *item, struct chunking *chunking)
{
    const struct layout *layout = item->layout;
    struct listing_cursor cursor = {item->extra, item->extra_size, false};
    int64_t shape[NPYFS_MAX_RANK];
    chunking->grid_size = 1;
    for (size_t axis = 0; axis < layout->rank; axis++) {
        shape[axis] = (int64_t)listing_take_number(&cursor);
        if (shape[axis] <= 0 || layout->shape[axis] == 0)
            return error_broken_listing();
        chunking->grid[axis] = (uint64_t)((layout->shape[axis] - 1) / shape[axis] + 1);
        chunking->grid_size *= chunking->grid[axis];
    }
    struct listing_cursor fill = listing_take_string(&cursor);
    struct hdf5_pipeline *pipeline = &chunking->pipeline;
    pipeline->count = listing_take_number(&cursor);
    for (size_t i = 0; i < pipeline->count && i < HDF5_MAX_FILTERS; i++) {
        pipeline->filters[i].id = listing_take_number(&cursor);
        pipeline->filters[i].parameter = listing_take_number(&cursor);
    }
    chunking->fill = fill.at;
    chunking->chunks = cursor.at;
    chunking->count = cursor.size / sizeof(struct stored_chunk);
    if (cursor.broken || pipeline->count > HDF5_MAX_FILTERS || layout->bytes == 0 ||
        fill.size != layout->dtype->block_bytes || layout->dtype->block_items != 1)
        return error_broken_listing();
    return layout_init(&chunking->chunk, layout->dtype, layout->rank, shape, false);
}

static struct stored_chunk chunk_at(const struct chunking *chunking, size_t number)
{
    struct stored_chunk chunk;
    memcpy(&chunk, chunking->chunks + number * sizeof chunk, sizeof chunk);
    return chunk;
}

int hdf5_chunked_check(const struct index_item *item)
{
    struct chunking chunking;
    int rc = read_chunking(item, &chunking);
    for (size_t i = 0; rc == 0 && i < chunking.count; i++) {
        struct stored_chunk chunk = chunk_at(&chunking, i);
        uint64_t end;
        if (chunk.place >= chunking.grid_size ||
            (i > 0 && chunk.place <= chunk_at(&chunking, i - 1).place) ||
            !checked_add(chunk.offset, chunk.size, &end))
            rc = error_broken_listing();
        else if (end > item->input->size)
            rc = error_cut_short(item->input, end);
    }
    return rc;
}

static int open_chunk(struct chunk_source *source, size_t number, npyfs_tensor **out_chunk)
{
    const struct chunked_dataset *self = CONTAINER_OF(source, struct chunked_dataset, source);
    const struct stored_chunk *chunk = &self->chunks[number];
    if (self->pipeline.count == 0 && chunk->size == self->chunk.bytes)
        return tensor_from_input(&self->chunk, self->input, chunk->offset, out_chunk);

    struct hdf5_bytes bytes = {malloc(chunk->size + 1), chunk->size};
    int rc = bytes.data ? input_read(self->input, chunk->offset, bytes.data, bytes.size)
                        : error_no_memory();
    if (rc == 0)
        rc = hdf5_undo_filters(&self->pipeline, chunk->skipped, self->chunk.bytes, &bytes);
    if (rc == 0)
        rc = tensor_wrap(&self->chunk, bytes.data, NULL, 0, free, bytes.data, out_chunk);
    if (rc == 0)
        return 0;
    free(bytes.data);
    return error_prefix(rc, "%s: the chunk at byte %" PRIu64, self->input->path, chunk->offset);
}

static void destroy_dataset(struct chunk_source *source)
{
    struct chunked_dataset *self = CONTAINER_OF(source, struct chunked_dataset, source);
    input_release(self->input);
    free(self);
}

/* Chunks at the far edges hang over, and their boxes are cut. */
static void find_box(const struct layout *whole, const struct chunking *chunking, uint64_t place,
                     int64_t *box)
{
    for (size_t axis = whole->rank; axis-- > 0; place /= chunking->grid[axis]) {
        int64_t length = chunking->chunk.shape[axis];
        box[axis] = (int64_t)(place % chunking->grid[axis]) * length;
        box[whole->rank + axis] =
            (int64_t)min_u64((uint64_t)length, (uint64_t)(whole->shape[axis] - box[axis]));
    }
}

int hdf5_chunked_open(const struct index_item *item, npyfs_tensor **out_tensor)
{
    struct chunking chunking = {0};
    int rc = read_chunking(item, &chunking);
    if (rc != 0)
        return rc;
    size_t count = chunking.count, box_size = 2 * item->layout->rank;
    struct chunked_dataset *self = malloc(sizeof *self + count * sizeof *self->chunks);
    int64_t *boxes = calloc(count * box_size + 1, sizeof *boxes);
    if (!self || !boxes) {
        free(self);
        free(boxes);
        return error_no_memory();
    }
    /* The chunks' type lives as long as the tensor, which owns this. */
    *self = (struct chunked_dataset){{open_chunk, destroy_dataset},
                                     input_retain(item->input),
                                     chunking.chunk,
                                     chunking.pipeline};
    for (size_t i = 0; i < count; i++) {
        self->chunks[i] = chunk_at(&chunking, i);
        find_box(item->layout, &chunking, self->chunks[i].place, boxes + i * box_size);
    }
    struct tiling tiling = {
        .count = count, .boxes = boxes, .fill = count < chunking.grid_size ? chunking.fill : NULL};
    rc = tensor_from_chunks(item->layout, &tiling, &self->source, out_tensor);
    free(boxes);
    return rc;
}
