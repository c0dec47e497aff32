/*
 * A chunk's bytes in C order come in the same order as they do in the whole. So what a range of the
 * whole needs of a chunk is one range of that chunk, which is read and then dealt out in runs.
 *
 * The bytes of an element count as one more axis here, so that a range may begin inside one.
 */
#include "tensor/chunks.h"

#include "base/error.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

#define MAX_AXES (NPYFS_MAX_RANK + 1)
/* The most that one read of a chunk brings to be dealt out. It stays in the processor's cache. */
#define WINDOW_SIZE (256 * KIB)
/* What a chunk that is not in memory counts as in the cache, for the file that it keeps open. */
#define LAZY_CHUNK_COST (512 * KIB)
#define MAX_CACHED 4096

struct chunk {
    size_t number;
    /* The range of the whole's bytes in which its own lie. */
    uint64_t start, end;
    /* The greatest `end` of this chunk and of those before it. */
    uint64_t reach;
    npyfs_tensor *cached;
};

struct chunked {
    npyfs_tensor tensor;
    struct chunk_source *source;
    int64_t *boxes;
    void *fill;
    /* In the order of their starts, without the empty ones. */
    struct chunk *chunks;
    size_t count;

    /*
     * Whoever sets `busy` may use the cache, and the others go without. Waiting for a lock would be
     * simpler, but a fork could leave it held.
     */
    atomic_bool busy;
    struct chunk **cache;
    size_t cache_count;
    uint64_t cache_cost;
};

/* A chunk's place in the whole, with the axes that it spans merged into the one before them. */
struct box {
    size_t rank;
    struct box_axis {
        uint64_t first, length;
        uint64_t stride;     /* in the whole */
        uint64_t own_stride; /* in the chunk */
    } axes[MAX_AXES];        /* the fastest first */
};

static const int64_t *box_of(const struct chunked *self, size_t number)
{
    return self->boxes + 2 * self->tensor.layout.rank * number;
}

static void box_init(struct box *box, const struct layout *layout, const int64_t *numbers)
{
    uint64_t stride = layout->dtype->block_bytes, own_stride = stride;
    box->rank = 1;
    box->axes[0] = (struct box_axis){0, stride, 1, 1};
    for (size_t i = layout->rank; i-- > 0;) {
        uint64_t first = (uint64_t)numbers[i], length = (uint64_t)numbers[layout->rank + i];
        if (own_stride == stride)
            box->axes[0] = (struct box_axis){first * stride, length * stride, 1, 1};
        else
            box->axes[box->rank++] = (struct box_axis){first, length, stride, own_stride};
        stride *= (uint64_t)layout->shape[i];
        own_stride *= length;
    }
}

/* Where a byte of the chunk lies in the whole. */
static uint64_t box_place(const struct box *box, uint64_t own_offset)
{
    uint64_t offset = 0;
    for (const struct box_axis *axis = box->axes; axis < box->axes + box->rank; axis++) {
        offset += (axis->first + own_offset % axis->length) * axis->stride;
        own_offset /= axis->length;
    }
    return offset;
}

/* How many bytes of the chunk lie before a byte of the whole. */
static uint64_t box_count_before(const struct box *box, uint64_t offset)
{
    uint64_t count = 0;
    for (size_t i = box->rank; i-- > 0;) {
        const struct box_axis *axis = &box->axes[i];
        uint64_t index = offset / axis->stride;
        if (index < axis->first)
            break;
        count += min_u64(index - axis->first, axis->length) * axis->own_stride;
        if (index - axis->first >= axis->length)
            break;
        offset %= axis->stride;
    }
    return count;
}

/* Takes `opened`, and gives the part of it that the box holds, in C order. */
static int fit_to_box(const struct layout *whole, const int64_t *lengths, npyfs_tensor *opened,
                      npyfs_tensor **out_chunk)
{
    const struct layout *found = &opened->layout;
    struct layout wanted;
    int rc = layout_init(&wanted, whole->dtype, whole->rank, lengths, false);
    bool fits = rc == 0 && found->rank == wanted.rank && dtype_equal(found->dtype, wanted.dtype);
    for (size_t i = 0; fits && i < wanted.rank; i++)
        fits = found->shape[i] >= wanted.shape[i];

    if (!fits) {
        rc = error_set(EIO, "damaged: found a chunk of %s, expected %s",
                       layout_describe(found).text, layout_describe(&wanted).text);
    } else if (!layout_same_shape(found, &wanted)) {
        int64_t strides[NPYFS_MAX_RANK];
        layout_strides(found, strides);
        rc = tensor_restride(&wanted, opened, 0, strides, out_chunk);
    } else if (found->fortran) {
        rc = tensor_reorder(opened, out_chunk);
    } else {
        *out_chunk = npyfs_tensor_retain(opened);
    }
    npyfs_tensor_release(opened);
    return rc;
}

static uint64_t cost_of(const npyfs_tensor *chunk)
{
    return chunk->ops->read ? LAZY_CHUNK_COST : chunk->layout.bytes;
}

static bool cache_has_room(const struct chunked *self, const npyfs_tensor *chunk)
{
    return self->cache_count == 0 || (self->cache_count < MAX_CACHED &&
                                      self->cache_cost + cost_of(chunk) <= CHUNKS_CACHE_BYTES);
}

/* Lets go of the chunks that lie wholly outside a range. */
static void cache_drop_outside(struct chunked *self, uint64_t start, uint64_t end)
{
    size_t kept = 0;
    for (size_t i = 0; i < self->cache_count; i++) {
        struct chunk *chunk = self->cache[i];
        if (chunk->start < end && chunk->end > start) {
            self->cache[kept++] = chunk;
        } else {
            self->cache_cost -= cost_of(chunk->cached);
            npyfs_tensor_release(chunk->cached);
            chunk->cached = NULL;
        }
    }
    self->cache_count = kept;
}

/* One read of the whole. */
struct request {
    struct chunked *self;
    uint64_t start, end;
    char *buffer;
    char *window;
    bool dropped; /* the cache has been cleared of what this read does not need */
};

/*
 * A reader that goes straight through comes back to the chunks of its range in turn. If they do not
 * all fit, dropping the oldest would make every one a miss, so the newest goes uncached instead.
 */
static void cache_add(struct request *request, struct chunk *chunk, npyfs_tensor *opened)
{
    struct chunked *self = request->self;
    if (chunk->cached)
        return;
    if (!request->dropped && !cache_has_room(self, opened)) {
        cache_drop_outside(self, request->start, request->end);
        request->dropped = true;
    }
    if (!cache_has_room(self, opened))
        return;
    chunk->cached = npyfs_tensor_retain(opened);
    self->cache[self->cache_count++] = chunk;
    self->cache_cost += cost_of(opened);
}

static int open_chunk(struct request *request, struct chunk *chunk, npyfs_tensor **out_chunk)
{
    struct chunked *self = request->self;
    *out_chunk = NULL;
    if (!atomic_exchange(&self->busy, true)) {
        *out_chunk = npyfs_tensor_retain(chunk->cached);
        atomic_store(&self->busy, false);
    }
    if (*out_chunk)
        return 0;

    const struct layout *layout = &self->tensor.layout;
    npyfs_tensor *opened = NULL;
    int rc = self->source->open(self->source, chunk->number, &opened);
    if (rc == 0)
        rc = fit_to_box(layout, box_of(self, chunk->number) + layout->rank, opened, out_chunk);
    bool used_up = request->start <= chunk->start && chunk->end <= request->end;
    if (rc == 0 && !used_up && !atomic_exchange(&self->busy, true)) {
        cache_add(request, chunk, *out_chunk);
        atomic_store(&self->busy, false);
    }
    return rc;
}

/* Puts `size` bytes of a chunk, from its byte `at` on, in their places. */
static void deal_out(const struct request *request, const struct box *box, uint64_t at,
                     const char *bytes, uint64_t size)
{
    uint64_t run = box->axes[0].length;
    for (uint64_t done = 0, length; done < size; done += length) {
        length = min_u64(size - done, run - (at + done) % run);
        memcpy(request->buffer + (box_place(box, at + done) - request->start), bytes + done,
               length);
    }
}

static int copy_range(struct request *request, const struct box *box, npyfs_tensor *chunk,
                      uint64_t at, uint64_t end)
{
    const char *memory = tensor_memory(chunk);
    if (memory) {
        deal_out(request, box, at, memory + at, end - at);
        return 0;
    }
    uint64_t run = box->axes[0].length;
    int rc = 0;
    for (uint64_t size; rc == 0 && at < end; at += size) {
        size = min_u64(end - at, run - at % run);
        if (at + size == end || run >= WINDOW_SIZE / 4) {
            char *to = request->buffer + (box_place(box, at) - request->start);
            rc = npyfs_tensor_read(chunk, at, to, size);
            continue;
        }
        if (!request->window && !(request->window = malloc(WINDOW_SIZE)))
            return error_no_memory();
        size = min_u64(end - at, WINDOW_SIZE);
        rc = npyfs_tensor_read(chunk, at, request->window, size);
        if (rc == 0)
            deal_out(request, box, at, request->window, size);
    }
    return rc;
}

static int read_chunk(struct request *request, struct chunk *chunk)
{
    struct box box;
    box_init(&box, &request->self->tensor.layout, box_of(request->self, chunk->number));
    uint64_t at = box_count_before(&box, request->start);
    uint64_t end = box_count_before(&box, request->end);
    if (at == end)
        return 0;
    npyfs_tensor *opened;
    int rc = open_chunk(request, chunk, &opened);
    if (rc == 0)
        rc = copy_range(request, &box, opened, at, end);
    npyfs_tensor_release(opened);
    return rc;
}

static void fill_range(const struct chunked *self, uint64_t offset, char *buffer, size_t size)
{
    size_t item_size = self->tensor.layout.dtype->block_bytes, done = min_u64(item_size, size);
    for (size_t i = 0; i < done; i++)
        buffer[i] = ((const char *)self->fill)[(offset + i) % item_size];
    for (; done < size; done *= 2)
        memcpy(buffer + done, buffer, min_u64(done, size - done));
}

/* The first chunk that has a byte at or after `offset`. */
static size_t first_reaching(const struct chunked *self, uint64_t offset)
{
    size_t low = 0, high = self->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (self->chunks[middle].reach > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static int read_chunked(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    struct chunked *self = CONTAINER_OF(tensor, struct chunked, tensor);
    struct request request = {self, offset, offset + size, buffer, NULL, false};
    if (self->fill)
        fill_range(self, offset, buffer, size);
    int rc = 0;
    for (size_t i = first_reaching(self, offset);
         rc == 0 && i < self->count && self->chunks[i].start < request.end; i++)
        if (self->chunks[i].end > offset)
            rc = read_chunk(&request, &self->chunks[i]);
    free(request.window);
    return rc;
}

static void destroy_chunked(npyfs_tensor *tensor)
{
    struct chunked *self = CONTAINER_OF(tensor, struct chunked, tensor);
    for (size_t i = 0; i < self->count; i++)
        npyfs_tensor_release(self->chunks[i].cached);
    self->source->destroy(self->source);
    free(self->cache);
    free(self->chunks);
    free(self->fill);
    free(self->boxes);
    free(self);
}

static int compare_starts(const void *left, const void *right)
{
    const struct chunk *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static void list_chunks(struct chunked *self, size_t count)
{
    const struct layout *layout = &self->tensor.layout;
    for (size_t number = 0; number < count; number++) {
        const int64_t *numbers = box_of(self, number);
        uint64_t size = layout->dtype->block_bytes;
        for (size_t i = 0; i < layout->rank; i++)
            size *= (uint64_t)numbers[layout->rank + i];
        if (size == 0)
            continue;
        struct box box;
        box_init(&box, layout, numbers);
        self->chunks[self->count++] = (struct chunk){
            .number = number, .start = box_place(&box, 0), .end = box_place(&box, size - 1) + 1};
    }
    qsort(self->chunks, self->count, sizeof *self->chunks, compare_starts);
    uint64_t reach = 0;
    for (size_t i = 0; i < self->count; i++)
        reach = self->chunks[i].reach = max_u64(reach, self->chunks[i].end);
}

static void *copy_of(const void *bytes, size_t size)
{
    void *copy = malloc(size + 1);
    return copy && size > 0 ? memcpy(copy, bytes, size) : copy;
}

int tensor_from_chunks(const struct layout *layout, const struct tiling *tiling,
                       struct chunk_source *source, npyfs_tensor **out_tensor)
{
    static const struct tensor_ops ops = {.read = read_chunked, .destroy = destroy_chunked};
    *out_tensor = NULL;
    struct chunked *self = calloc(1, sizeof *self);
    if (!self) {
        source->destroy(source);
        return error_no_memory();
    }
    tensor_init(&self->tensor, &ops, layout);
    self->tensor.layout.fortran = false;
    self->source = source;
    self->boxes = copy_of(tiling->boxes, tiling->count * 2 * layout->rank * sizeof(int64_t));
    self->fill = tiling->fill ? copy_of(tiling->fill, layout->dtype->block_bytes) : NULL;
    self->chunks = calloc(tiling->count + 1, sizeof *self->chunks);
    self->cache = calloc(min_u64(tiling->count, MAX_CACHED) + 1, sizeof(struct chunk *));
    if (!self->boxes || (tiling->fill && !self->fill) || !self->chunks || !self->cache) {
        npyfs_tensor_release(&self->tensor);
        return error_no_memory();
    }
    list_chunks(self, tiling->count);
    *out_tensor = &self->tensor;
    return 0;
}
