#include "vfs/view_buffer.h"

#include "base/util.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

int view_buffer_open(struct view_buffer *buffer, npyfs_provider *provider)
{
    int fd = provider_scratch(provider);
    buffer->fd = fd < 0 ? -1 : fd;
    return fd < 0 ? fd : 0;
}

void view_buffer_deinit(struct view_buffer *buffer)
{
    if (buffer->fd >= 0)
        close(buffer->fd);
    ranges_deinit(&buffer->written);
}

int view_buffer_write(struct view_buffer *buffer, uint64_t offset, const void *bytes, size_t size)
{
    int rc = file_write_at(buffer->fd, offset, bytes, size);
    if (rc < 0)
        return rc;
    buffer->size = max_u64(buffer->size, offset + size);
    return ranges_add(&buffer->written, offset, offset + size);
}

int view_buffer_resize(struct view_buffer *buffer, uint64_t size)
{
    if (ftruncate(buffer->fd, (off_t)size) < 0)
        return error_from_errno("cannot keep %" PRIu64 " bytes", size);
    buffer->size = size;
    ranges_cut(&buffer->written, size);
    return 0;
}

static int add_bytes(void *context, const void *bytes, size_t size)
{
    struct view_buffer *buffer = context;
    return size > 0 ? view_buffer_write(buffer, buffer->size, bytes, size) : 0;
}

int view_buffer_add_view(struct view_buffer *buffer, struct view *view)
{
    return view_copy(view, add_bytes, buffer);
}

/* Touching a hole of the mapping would raise SIGBUS on a full filesystem, so holes are filled. */
static int settle_gaps(const struct view_buffer *buffer)
{
    uint64_t end;
    bool begins = ranges_probe(&buffer->written, 0, buffer->size, &end);
    if (begins && end == buffer->size)
        return 0;
    if (!buffer->mapped)
        return error_set(EINVAL, "found nothing written at byte %" PRIu64 ", expected no gaps",
                         begins ? end : 0);
    errno = posix_fallocate(buffer->fd, 0, (off_t)buffer->size);
    return errno ? error_from_errno("cannot keep %" PRIu64 " bytes", buffer->size) : 0;
}

int view_buffer_commit(const struct view_buffer *buffer, struct feed *feed)
{
    int rc = settle_gaps(buffer);
    if (rc < 0)
        return rc;
    void *bytes = mmap(NULL, buffer->size, PROT_READ, MAP_SHARED | MAP_POPULATE, buffer->fd, 0);
    if (bytes == MAP_FAILED)
        return error_from_errno("cannot map the %" PRIu64 " bytes that were written", buffer->size);
    rc = feed_commit(feed, bytes, buffer->size);
    munmap(bytes, buffer->size);
    return rc;
}
