#include "arena/heap.h"

#include "base/error.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Some kernels undo a whole fallocate() for a signal, so under a timer a long one never ends. */
#define BACKING_STEP (8 * MIB)
#define RESERVE_STEP (64 * KIB)

void heap_deinit(struct heap *heap)
{
    windows_deinit(&heap->read_only);
    windows_deinit(&heap->writable);
}

void heap_forget_pages(struct heap *heap)
{
    windows_forget_pages(&heap->read_only);
    windows_forget_pages(&heap->writable);
}

int heap_size(const struct heap *heap, uint64_t *out_size)
{
    off_t size = lseek(heap->fd, 0, SEEK_END);
    *out_size = size < 0 ? 0 : (uint64_t)size;
    return size < 0 ? error_from_errno("cannot examine the heap") : 0;
}

int heap_map(struct heap *heap, uint64_t start, uint64_t size, bool writable, void **out_data)
{
    uint64_t file_size;
    int rc = heap_size(heap, &file_size);
    if (rc < 0)
        return rc;
    if (!range_fits(start, size, min_u64(file_size, HEAP_LIMIT)))
        return error_set(EIO,
                         "the heap is cut short: found %" PRIu64 " bytes, expected %" PRIu64
                         " at byte %" PRIu64,
                         file_size, size, start);

    char *window = windows_reach(writable ? &heap->writable : &heap->read_only, heap->fd,
                                 PROT_READ | (writable ? PROT_WRITE : 0), start + size, file_size);
    if (!window)
        return error_from_errno("cannot map the heap's %" PRIu64 " bytes", file_size);
    *out_data = window + start;
    return 0;
}

int heap_grow(const struct heap *heap, uint64_t size)
{
    uint64_t file_size;
    int rc = heap_size(heap, &file_size);
    if (rc == 0 && file_size < size && ftruncate(heap->fd, (off_t)size) < 0)
        rc = error_from_errno("cannot lengthen the heap to %" PRIu64 " bytes", size);
    return rc;
}

int heap_room(const struct heap *heap, uint64_t *out_available, uint64_t *out_total)
{
    struct statvfs status;
    if (fstatvfs(heap->fd, &status) < 0)
        return error_from_errno("cannot examine the arena's filesystem");
    *out_available = status.f_bavail * status.f_frsize;
    *out_total = status.f_blocks * status.f_frsize;
    if (*out_total == 0) /* a tmpfs with no limit */
        *out_available = *out_total =
            (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    return 0;
}

static int back_in_steps(const struct heap *heap, uint64_t start, uint64_t size, uint64_t step)
{
    for (uint64_t done = 0; done < size;) {
        uint64_t part = min_u64(step, size - done);
        if (fallocate(heap->fd, FALLOC_FL_KEEP_SIZE, (off_t)(start + done), (off_t)part) == 0)
            done += part;
        else if (errno != EINTR)
            return error_from_errno("cannot reserve %" PRIu64 " bytes on the arena's filesystem",
                                    size);
    }
    return 0;
}

int heap_back(const struct heap *heap, uint64_t start, uint64_t size)
{
    return back_in_steps(heap, start, size, BACKING_STEP);
}

void heap_punch(const struct heap *heap, uint64_t start, uint64_t size)
{
    /* A failure leaves pages in free space, to be used or punched with their neighbours. */
    fallocate(heap->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)start, (off_t)size);
}

int heap_restore_reserve(const struct heap *heap)
{
    int rc = heap_back(heap, 0, HEAP_RESERVE);
    return rc == -ENOSPC ? back_in_steps(heap, 0, HEAP_RESERVE, RESERVE_STEP) : rc;
}

int heap_sync(const struct heap *heap)
{
    return fdatasync(heap->fd) < 0 ? error_from_errno("cannot sync the heap") : 0;
}
