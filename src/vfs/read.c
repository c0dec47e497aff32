/* Reading from an open file. */
#include "vfs/edit.h"

#include "base/util.h"
#include "vfs/lookup.h"
#include "vfs/tail.h"
#include "vfs/view.h"
#include "vfs/view_feeder.h"

static size_t clip(size_t size, uint64_t offset, uint64_t file_size)
{
    return min_u64(size, file_size - min_u64(offset, file_size));
}

/* An appender finds its own tail behind the draft. */
static int read_draft(struct handle *handle, uint64_t offset, struct iovec *part)
{
    struct edit *edit = handle->edit;
    pthread_mutex_lock(&edit->lock);
    size_t size = clip(part->iov_len, offset, edit->draft.size), more = 0;
    int rc = draft_read(&edit->draft, offset, part->iov_base, size);
    if (rc == 0 && handle->tail && size < part->iov_len) {
        uint64_t at = offset + size - edit->draft.size;
        more = clip(part->iov_len - size, at, handle->tail->draft.size);
        rc = draft_read(&handle->tail->draft, at, (char *)part->iov_base + size, more);
    }
    pthread_mutex_unlock(&edit->lock);
    part->iov_len = size + more;
    return rc;
}

static int read_version(struct vfs *vfs, struct handle *handle, uint64_t offset, size_t size,
                        struct scratch *scratch, deliver_fn *deliver, void *context)
{
    const struct reader *reader = &handle->reader;
    size = clip(size, offset, reader->size);
    atomic_fetch_add_explicit(&handle->node->bytes_read, size, memory_order_relaxed);
    struct iovec parts[2] = {{scratch_take(scratch, handle, offset, size), size}};
    if (!parts[0].iov_base) {
        void *memory = scratch_memory(scratch, size);
        int rc = memory ? reader_point(reader, offset, size, memory, parts) : error_no_memory();
        if (rc < 0)
            return rc;
    }
    scratch_expect(scratch, vfs, handle, offset + size, size);
    deliver(context, parts, COUNT_OF(parts));
    reader_map_ahead(reader, offset + size, size);
    return 0;
}

static int read_other(struct vfs *vfs, struct handle *handle, uint64_t offset, struct iovec part,
                      deliver_fn *deliver, void *context)
{
    if (handle->view)
        return views_read(handle, offset, part.iov_len, part.iov_base, deliver, context);
    int rc = 0;
    if (feeder_takes_all(handle))
        rc = feeder_read(handle, offset, &part);
    else if (handle->edit)
        rc = read_draft(handle, offset, &part);
    else
        part.iov_len = journal_read(vfs->config.journal, journal_viewer(vfs, handle->node),
                                    &handle->cursor, offset, part.iov_base, part.iov_len);
    if (rc == 0)
        deliver(context, &part, 1);
    return rc;
}

int vfs_read(struct vfs *vfs, struct handle *handle, uint64_t offset, size_t size,
             struct scratch *scratch, deliver_fn *deliver, void *context)
{
    int rc;
    if (handle->reader.content) {
        /* The release can come before the delivery has returned. */
        refs_take(&handle->refs);
        rc = read_version(vfs, handle, offset, size, scratch, deliver, context);
        handle_drop(vfs, handle);
    } else {
        struct iovec part = {scratch_memory(scratch, size), size};
        rc = part.iov_base ? read_other(vfs, handle, offset, part, deliver, context)
                           : error_no_memory();
    }
    /* NumPy disguises a failed read as a short file, so the journal gets the reason. */
    return rc < 0 ? refuse(vfs, handle->node, NULL, rc == -ENOMEM ? rc : -EIO) : 0;
}

/* A mapping fills the cache in any case, so its bytes count twice towards keeping them there. */
void vfs_note_page_read(struct handle *handle, size_t size)
{
    atomic_fetch_add_explicit(&handle->node->bytes_read, size, memory_order_relaxed);
}

int vfs_preload(struct handle *handle, void *buffer)
{
    atomic_fetch_add(&handle->node->bytes_read, handle->reader.size);
    return reader_copy(&handle->reader, 0, buffer, handle->reader.size);
}
