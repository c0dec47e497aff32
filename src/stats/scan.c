#include "stats/scan.h"

#include "base/error.h"
#include "base/parallel.h"
#include "base/util.h"
#include "stats/kernels.h"

#include <stdlib.h>
#include <string.h>

/* A piece is one read, which stays in the second cache until its batches are done. */
#define PIECE_ITEMS ((uint64_t)32 * BATCH_SIZE)
/* Pieces run in rounds, so that the tallies that wait to be merged take bounded memory. */
#define ROUND_PIECES 1024
#define ITEMS_WORTH_A_THREAD (4 * PIECE_ITEMS)
#define CACHE_LINE 64
#define PAGE 4096

/* How one tensor is read. */
struct feed {
    npyfs_tensor *source;
    /* Unless NULL, it turns each batch of the source into float32. */
    widen_fn *widen;
    /* The source's elements, if they can be used where they lie. */
    const char *memory;
    /* Otherwise, each worker's room for a piece. */
    char *buffers;
    size_t buffer_size;
};

struct pass {
    const struct scan *scan;
    struct feed feeds[2];
    size_t feed_count;
    uint64_t items;
    /* The first piece of this round, and a tally for each of its pieces. */
    uint64_t first_piece;
    char *tallies;
    size_t tally_stride;
    _Atomic uint64_t unreported_bytes;
};

static uint64_t bytes_of(const npyfs_tensor *tensor, uint64_t items)
{
    const struct dtype *dtype = tensor->layout.dtype;
    return items / dtype->block_items * dtype->block_bytes;
}

static int feed_open(struct feed *feed, npyfs_tensor *tensor, bool fortran, size_t workers)
{
    const struct dtype *dtype = tensor->layout.dtype;
    if (tensor->layout.fortran == fortran && BATCH_SIZE % dtype->block_items == 0)
        feed->widen = widen_kernel(dtype->id);
    int rc = 0;
    if (feed->widen)
        feed->source = npyfs_tensor_retain(tensor);
    else if ((rc = values_open_native(tensor, fortran, &feed->source)) < 0)
        return rc;
    if (dtype->id == DTYPE_FLOAT16)
        feed->widen = kernels_best()->widen_halves;

    const char *memory = tensor_memory(feed->source);
    if (memory && (feed->widen || (uintptr_t)memory % bytes_of(feed->source, 1) == 0)) {
        feed->memory = memory;
        return 0;
    }
    uint64_t piece_bytes = bytes_of(feed->source, min_u64(PIECE_ITEMS, tensor->layout.items));
    feed->buffer_size = piece_bytes + PAGE;
    /* With aligned_alloc(), glibc would map new pages for each tensor. */
    feed->buffers = malloc(workers * feed->buffer_size);
    return feed->buffers ? 0 : error_no_memory();
}

static int feed_read(const struct feed *feed, size_t worker, uint64_t first, size_t count,
                     const char **out_data)
{
    uint64_t offset = bytes_of(feed->source, first);
    if (feed->memory) {
        *out_data = feed->memory + offset;
        return 0;
    }
    /* Some processors copy three times slower to a place just after the source's in its page. */
    uintptr_t place = align_up((uintptr_t)feed->source->data + offset + PAGE / 2, CACHE_LINE);
    char *buffer = feed->buffers + worker * feed->buffer_size;
    buffer += (place - (uintptr_t)buffer) % PAGE;
    *out_data = buffer;
    return npyfs_tensor_read(feed->source, offset, buffer, bytes_of(feed->source, count));
}

static void add_batches(const struct pass *pass, const char *const *data, uint64_t first,
                        size_t count, void *tally)
{
    _Alignas(CACHE_LINE) float widened[2][BATCH_SIZE];
    for (size_t done = 0; done < count; done += BATCH_SIZE) {
        struct batch batches[2];
        for (size_t i = 0; i < pass->feed_count; i++) {
            const struct feed *feed = &pass->feeds[i];
            struct batch *batch = &batches[i];
            *batch =
                (struct batch){first + done, min_u64(BATCH_SIZE, count - done),
                               feed->source->layout.dtype, data[i] + bytes_of(feed->source, done)};
            if (feed->widen) {
                feed->widen(batch->elements, batch->count / batch->dtype->block_items, widened[i]);
                batch->dtype = dtype_of(DTYPE_FLOAT32);
                batch->elements = widened[i];
            }
        }
        pass->scan->add(pass->scan->context, batches, tally);
    }
}

static int report_progress(struct pass *pass)
{
    advance_fn *advance = pass->scan->advance;
    return advance ? advance(atomic_exchange(&pass->unreported_bytes, 0)) : 0;
}

static int tally_piece(void *context, size_t worker, uint64_t piece)
{
    struct pass *pass = context;
    uint64_t first = (pass->first_piece + piece) * PIECE_ITEMS;
    size_t count = min_u64(PIECE_ITEMS, pass->items - first);
    const char *data[2] = {NULL};
    for (size_t i = 0; i < pass->feed_count; i++) {
        int rc = feed_read(&pass->feeds[i], worker, first, count, &data[i]);
        if (rc < 0)
            return rc;
        pass->unreported_bytes += bytes_of(pass->scan->tensors[i], count);
    }
    add_batches(pass, data, first, count, pass->tallies + piece * pass->tally_stride);
    return worker == 0 ? report_progress(pass) : 0;
}

static int run_rounds(struct pass *pass, size_t workers)
{
    uint64_t pieces = align_up(pass->items, PIECE_ITEMS) / PIECE_ITEMS;
    /* Threads would slow each other down if their tallies shared a cache line. */
    pass->tally_stride = align_up(pass->scan->tally_size, CACHE_LINE);
    pass->tallies = aligned_alloc(CACHE_LINE, min_u64(pieces, ROUND_PIECES) * pass->tally_stride);
    int rc = pass->tallies ? 0 : error_no_memory();
    for (; rc == 0 && pass->first_piece < pieces; pass->first_piece += ROUND_PIECES) {
        size_t count = min_u64(ROUND_PIECES, pieces - pass->first_piece);
        memset(pass->tallies, 0, count * pass->tally_stride);
        rc = parallel_run(workers, count, tally_piece, pass);
        for (size_t i = 0; rc == 0 && i < count; i++)
            pass->scan->merge(pass->scan->context, pass->tallies + i * pass->tally_stride);
    }
    free(pass->tallies);
    return rc < 0 ? rc : report_progress(pass);
}

static size_t count_workers(const struct pass *pass)
{
    for (size_t i = 0; i < pass->feed_count; i++) {
        if (pass->scan->tensors[i]->ops->in_order)
            return 1;
    }
    return parallel_workers(pass->items, ITEMS_WORTH_A_THREAD / pass->feed_count);
}

int scan_run(const struct scan *scan)
{
    struct pass pass = {
        .scan = scan,
        .feed_count = scan->tensors[1] ? 2 : 1,
        .items = scan->tensors[0]->layout.items,
    };
    if (pass.items == 0)
        return 0;

    size_t workers = count_workers(&pass);
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < pass.feed_count; i++)
        rc = feed_open(&pass.feeds[i], scan->tensors[i], scan->fortran, workers);
    if (rc == 0)
        rc = run_rounds(&pass, workers);
    for (size_t i = 0; i < pass.feed_count; i++) {
        npyfs_tensor_release(pass.feeds[i].source);
        free(pass.feeds[i].buffers);
    }
    return rc;
}
