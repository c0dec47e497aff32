#include "arena/copy.h"

#include "arena/fork.h"
#include "base/parallel.h"
#include "base/util.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14; older kernels refuse it, and fault page by page */
#endif

/* Small enough that a page which was just cleared is still in the cache when it is filled. */
#define PIECE MIB
#define BYTES_PER_THREAD (4 * MIB)
/* More threads than this gain little from memory, and take processors from the job. */
#define MAX_THREADS 4
/* A commit of this size would only pass through the caches, and push the job's data out. */
#define WORTH_STREAMING (16 * MIB)

static int populate(void *data, size_t size)
{
    size_t lead = (uintptr_t)data % (size_t)getpagesize();
    return madvise((char *)data - lead, lead + size, MADV_POPULATE_WRITE);
}

/* Writes past the caches, which spares reading each line of the target first. */
static void stream(char *target, const char *source, size_t size)
{
    size_t done = 0;
#ifdef __SSE2__
    for (; size - done >= 64; done += 64) {
        const __m128i *from = (const void *)(source + done);
        __m128i *to = (void *)(target + done);
        __m128i a = _mm_loadu_si128(from), b = _mm_loadu_si128(from + 1);
        __m128i c = _mm_loadu_si128(from + 2), d = _mm_loadu_si128(from + 3);
        _mm_stream_si128(to, a);
        _mm_stream_si128(to + 1, b);
        _mm_stream_si128(to + 2, c);
        _mm_stream_si128(to + 3, d);
    }
    _mm_sfence();
#endif
    memcpy(target + done, source + done, size - done);
}

/* Any other source may fail, or be slow to read out of order. */
static bool in_memory(const struct copy *copy)
{
    return !copy->source->ops->read;
}

static int copy_piece(const struct copy *copy, uint64_t offset, bool streaming)
{
    size_t size = min_u64(PIECE, copy->source->layout.bytes - offset);
    char *target = (char *)copy->target + offset;
    const char *dense = tensor_memory(copy->source);
    if (copy->fresh)
        populate(target, size);
    if (copy->fresh || !streaming || !dense)
        return npyfs_tensor_read(copy->source, offset, target, size);
    stream(target, dense + offset, size);
    return 0;
}

struct work {
    const struct copy *copies;
    bool streaming;
    /* Where each worker is: pieces are counted through all the copies that are in memory. */
    struct {
        size_t copy;
        uint64_t first_piece;
    } places[MAX_THREADS];
};

static uint64_t shared_pieces(const struct copy *copy)
{
    return in_memory(copy) ? align_up(copy->source->layout.bytes, PIECE) / PIECE : 0;
}

static int copy_nth_piece(void *context, size_t worker, uint64_t piece)
{
    struct work *work = context;
    size_t *copy = &work->places[worker].copy;
    uint64_t *first = &work->places[worker].first_piece;
    while (piece >= *first + shared_pieces(&work->copies[*copy]))
        *first += shared_pieces(&work->copies[(*copy)++]);
    return copy_piece(&work->copies[*copy], (piece - *first) * PIECE, work->streaming);
}

int copy_all(const struct copy *copies, size_t count)
{
    uint64_t total = 0, pieces = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t bytes = copies[i].source->layout.bytes;
        total += in_memory(&copies[i]) ? bytes : 0;
        pieces += shared_pieces(&copies[i]);
        for (uint64_t offset = 0; !in_memory(&copies[i]) && offset < bytes; offset += PIECE) {
            int rc = copy_piece(&copies[i], offset, false);
            if (rc < 0)
                return rc;
        }
    }
    struct work work = {copies, .streaming = total >= WORTH_STREAMING};
    size_t workers = min_u64(parallel_workers(total, BYTES_PER_THREAD), MAX_THREADS);
    return parallel_run(workers, pieces, copy_nth_piece, &work);
}

static void *run_prefault(void *context)
{
    struct prefault *prefault = context;
    for (uint64_t offset = 0; offset < prefault->size && !prefault->stop; offset += PIECE) {
        size_t size = min_u64(PIECE, prefault->size - offset);
        if (populate(prefault->data + offset, size) < 0)
            break;
    }
    return NULL;
}

void prefault_start(struct prefault *prefault, void *data, uint64_t size)
{
    prefault->data = data;
    prefault->size = size;
    prefault->stop = false;
    prefault->generation = fork_generation();
    if (parallel_workers(size, BYTES_PER_THREAD) > 1)
        prefault->running = thread_start(&prefault->thread, run_prefault, prefault);
    else if (size < 2 * BYTES_PER_THREAD)
        run_prefault(prefault);
}

void prefault_stop(struct prefault *prefault)
{
    prefault->stop = true;
    if (prefault->running && prefault->generation == fork_generation())
        pthread_join(prefault->thread, NULL);
    prefault->running = false;
}
