#include "vfs/scratch.h"

#include "base/parallel.h"
#include "base/util.h"
#include "vfs/handle.h"

#include <stdlib.h>

#define PAGE (4 * KIB)
/*
 * Replies start so far into a page. Some processors copy three times more slowly to a place just
 * behind the source's, modulo 4096, and malloc() puts large buffers 16 bytes into a page.
 */
#define SKEW (2 * KIB)

struct buffer {
    char *pages;
    size_t capacity;
};

/* A range of an open version, whose handle is known by its serial. */
struct range {
    uint64_t handle;
    uint64_t offset;
    size_t size;
};

struct scratch {
    struct buffer reply;
    bool has_helper;
    pthread_t helper;

    pthread_mutex_t lock; /* guards the rest, except that whoever is busy owns `ahead` */
    pthread_cond_t changed;
    bool ended;
    /* What the helper is to read from, with a reference; NULL once it has begun. */
    struct handle *wanted;
    struct vfs *vfs;
    bool busy;
    struct buffer ahead;
    struct range range; /* what is wanted, and then what `ahead` holds */
};

static void *buffer_reserve(struct buffer *buffer, size_t size)
{
    if (!buffer->pages || size > buffer->capacity) {
        free(buffer->pages);
        size_t total = align_up(SKEW + size, PAGE);
        *buffer = (struct buffer){aligned_alloc(PAGE, total), total - SKEW};
    }
    return buffer->pages ? buffer->pages + SKEW : NULL;
}

/* A failure is left for the real request to meet again and report. */
static void read_ahead_locked(struct scratch *scratch)
{
    struct handle *handle = scratch->wanted;
    struct vfs *vfs = scratch->vfs;
    struct range range = scratch->range;
    scratch->wanted = NULL;
    scratch->busy = true;
    pthread_mutex_unlock(&scratch->lock);

    void *bytes = buffer_reserve(&scratch->ahead, range.size);
    bool copied = bytes && reader_copy(&handle->reader, range.offset, bytes, range.size) == 0;
    handle_drop(vfs, handle);

    pthread_mutex_lock(&scratch->lock);
    scratch->busy = false;
    scratch->range.size = copied ? range.size : 0;
    pthread_cond_signal(&scratch->changed);
}

static void *help(void *context)
{
    struct scratch *scratch = context;
    pthread_mutex_lock(&scratch->lock);
    while (scratch->wanted || !scratch->ended) {
        if (scratch->wanted)
            read_ahead_locked(scratch);
        else
            pthread_cond_wait(&scratch->changed, &scratch->lock);
    }
    pthread_mutex_unlock(&scratch->lock);
    return NULL;
}

struct scratch *scratch_new(void)
{
    struct scratch *scratch = calloc(1, sizeof *scratch);
    if (!scratch)
        return NULL;
    pthread_mutex_init(&scratch->lock, NULL);
    pthread_cond_init(&scratch->changed, NULL);
    return scratch;
}

void scratch_free(struct scratch *scratch)
{
    if (!scratch)
        return;
    pthread_mutex_lock(&scratch->lock);
    scratch->ended = true;
    pthread_cond_signal(&scratch->changed);
    pthread_mutex_unlock(&scratch->lock);
    if (scratch->has_helper)
        pthread_join(scratch->helper, NULL);
    pthread_cond_destroy(&scratch->changed);
    pthread_mutex_destroy(&scratch->lock);
    free(scratch->ahead.pages);
    free(scratch->reply.pages);
    free(scratch);
}

void *scratch_memory(struct scratch *scratch, size_t size)
{
    return buffer_reserve(&scratch->reply, size);
}

void scratch_expect(struct scratch *scratch, struct vfs *vfs, struct handle *handle,
                    uint64_t offset, size_t size)
{
    /* Where a client's buffer starts inside a page, its first request is short by that much. */
    size = reader_copyable_ahead(&handle->reader, offset, align_up(size, PAGE));
    if (size > 0 && !scratch->has_helper && parallel_has_second())
        scratch->has_helper = thread_start(&scratch->helper, help, scratch);
    if (size == 0 || !scratch->has_helper)
        return;

    pthread_mutex_lock(&scratch->lock);
    if (!scratch->wanted && !scratch->busy) {
        refs_take(&handle->refs);
        scratch->wanted = handle;
        scratch->vfs = vfs;
        scratch->range = (struct range){handle->serial, offset, size};
    }
    pthread_mutex_unlock(&scratch->lock);
    pthread_cond_signal(&scratch->changed);
}

void *scratch_take(struct scratch *scratch, const struct handle *handle, uint64_t offset,
                   size_t size)
{
    pthread_mutex_lock(&scratch->lock);
    const struct range *range = &scratch->range;
    bool expected = range->handle == handle->serial && range->offset == offset;
    /* The helper may be waiting for a processor, and this thread has one. */
    if (expected && scratch->wanted)
        read_ahead_locked(scratch);
    while (expected && scratch->busy)
        pthread_cond_wait(&scratch->changed, &scratch->lock);

    bool ready = expected && size > 0 && range->size >= size;
    if (ready) {
        struct buffer spent = scratch->reply;
        scratch->reply = scratch->ahead;
        scratch->ahead = spent;
        scratch->range = (struct range){0};
    }
    pthread_mutex_unlock(&scratch->lock);
    return ready ? scratch->reply.pages + SKEW : NULL;
}
