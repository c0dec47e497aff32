#include "vfs/spill.h"

#include "base/grow.h"
#include "base/util.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MEMORY_LIMIT (256 * KIB)

void spill_init(struct spill *spill, uint64_t start)
{
    *spill = (struct spill){.start = start, .fd = -1};
}

void spill_deinit(struct spill *spill)
{
    free(spill->memory);
    if (spill->fd >= 0)
        close(spill->fd);
}

void spill_reset(struct spill *spill, uint64_t start)
{
    spill_deinit(spill);
    spill_init(spill, start);
}

static int write_memory(struct spill *spill, size_t at, const void *bytes, size_t size)
{
    int rc = grow(&spill->memory, &spill->capacity, at + size);
    if (rc < 0)
        return rc;
    if (at > spill->size)
        memset(spill->memory + spill->size, 0, at - spill->size);
    memcpy(spill->memory + at, bytes, size);
    spill->size = max_u64(spill->size, at + size);
    return 0;
}

static int move_to_file(struct spill *spill, npyfs_provider *provider)
{
    int fd = provider_scratch(provider);
    if (fd < 0)
        return fd;
    int rc = file_write_at(fd, spill->start, spill->memory, spill->size);
    if (rc < 0) {
        close(fd);
        return rc;
    }
    spill_reset(spill, spill->start);
    spill->fd = fd;
    return 0;
}

int spill_write(struct spill *spill, npyfs_provider *provider, uint64_t offset, const void *bytes,
                size_t size)
{
    uint64_t reach = offset + size - spill->start;
    if (spill->fd < 0 && reach <= MEMORY_LIMIT)
        return write_memory(spill, offset - spill->start, bytes, size);

    struct usage usage;
    int rc = provider_usage(provider, &usage);
    if (rc < 0)
        return rc;
    if (reach > usage.capacity + NPY_MAX_HEADER_TEXT)
        return error_set(ENOSPC,
                         "found a write that ends at byte %" PRIu64
                         ", expected at most the arena's size of %" PRIu64,
                         offset + size, usage.capacity);
    if (spill->fd < 0)
        rc = move_to_file(spill, provider);
    return rc < 0 ? rc : file_write_at(spill->fd, offset, bytes, size);
}

int spill_read(const struct spill *spill, uint64_t offset, void *buffer, size_t size)
{
    if (spill->fd >= 0)
        return file_read_at(spill->fd, offset, buffer, size);
    memcpy(buffer, spill->memory + (offset - spill->start), size);
    return 0;
}

void spill_advance(struct spill *spill, uint64_t start)
{
    uint64_t dropped = start - spill->start;
    if (spill->fd >= 0) {
        /* If this fails, the space comes back with the file. */
        (void)fallocate(spill->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)spill->start,
                        (off_t)dropped);
    } else if (dropped < spill->size) {
        spill->size -= dropped;
        memmove(spill->memory, spill->memory + dropped, spill->size);
    } else {
        spill->size = 0;
    }
    spill->start = start;
}
