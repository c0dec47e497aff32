#include "arena/copy.h"

#include "arena/fork.h"
#include "base/util.h"

#include <signal.h>
#include <sys/mman.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14; older kernels refuse it, and fault page by page */
#endif

/* Small enough that a page which was just cleared is still in the cache when it is filled. */
#define PIECE MIB
#define WORTH_A_THREAD (8 * MIB)

/* The thread takes none of the program's signals. */
static bool start_thread(pthread_t *thread, void *(*run)(void *), void *context)
{
    sigset_t all, saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    bool started = pthread_create(thread, NULL, run, context) == 0;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    return started;
}

/* Any other source may fail, or be slow to read out of order. */
static bool in_memory(const struct copy *copy)
{
    return !copy->source->ops->read;
}

static int copy_piece(const struct copy *copy, uint64_t offset)
{
    size_t size = min_u64(PIECE, copy->source->layout.bytes - offset);
    char *target = (char *)copy->target + offset;
    if (copy->fresh)
        madvise(target, size, MADV_POPULATE_WRITE);
    return npyfs_tensor_read(copy->source, offset, target, size);
}

struct work {
    const struct copy *copies;
    size_t count;
    atomic_size_t claimed; /* pieces, counted through all the copies that are in memory */
};

static void *copy_memory(void *context)
{
    struct work *work = context;
    size_t first = 0, mine = work->claimed++;
    for (size_t i = 0; i < work->count; i++) {
        const struct copy *copy = &work->copies[i];
        size_t pieces = in_memory(copy) ? align_up(copy->source->layout.bytes, PIECE) / PIECE : 0;
        for (; mine < first + pieces; mine = work->claimed++)
            copy_piece(copy, (mine - first) * PIECE);
        first += pieces;
    }
    return NULL;
}

int copy_all(const struct copy *copies, size_t count)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t bytes = copies[i].source->layout.bytes;
        total += in_memory(&copies[i]) ? bytes : 0;
        for (uint64_t offset = 0; !in_memory(&copies[i]) && offset < bytes; offset += PIECE) {
            int rc = copy_piece(&copies[i], offset);
            if (rc < 0)
                return rc;
        }
    }
    struct work work = {copies, count, 0};
    pthread_t helper;
    bool helped = total >= WORTH_A_THREAD && start_thread(&helper, copy_memory, &work);
    copy_memory(&work);
    if (helped)
        pthread_join(helper, NULL);
    return 0;
}

static void *run_prefault(void *context)
{
    struct prefault *prefault = context;
    for (uint64_t offset = 0; offset < prefault->size && !prefault->stop; offset += PIECE) {
        size_t size = min_u64(PIECE, prefault->size - offset);
        if (madvise(prefault->data + offset, size, MADV_POPULATE_WRITE) < 0)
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
    if (size >= WORTH_A_THREAD)
        prefault->running = start_thread(&prefault->thread, run_prefault, prefault);
    else
        run_prefault(prefault);
}

void prefault_stop(struct prefault *prefault)
{
    prefault->stop = true;
    if (prefault->running && prefault->generation == fork_generation())
        pthread_join(prefault->thread, NULL);
    prefault->running = false;
}
