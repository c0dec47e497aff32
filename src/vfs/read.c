/* Reading from an open file. */
#include "vfs/edit.h"

#include "base/util.h"

static size_t clip(size_t size, uint64_t offset, uint64_t file_size)
{
    return min_u64(size, file_size - min_u64(offset, file_size));
}

static int read_draft(struct edit *edit, uint64_t offset, struct iovec *part)
{
    pthread_mutex_lock(&edit->lock);
    part->iov_len = clip(part->iov_len, offset, edit->draft.size);
    int rc = draft_read(&edit->draft, offset, part->iov_base, part->iov_len);
    pthread_mutex_unlock(&edit->lock);
    return rc;
}

int vfs_read(struct vfs *vfs, struct handle *handle, uint64_t offset, size_t size, void *scratch,
             deliver_fn *deliver, void *context)
{
    struct iovec parts[2] = {{scratch, size}, {scratch, 0}};
    struct handle *held = NULL;
    int rc = 0;
    if (handle->edit) {
        rc = read_draft(handle->edit, offset, &parts[0]);
    } else if (handle->node->kind == NODE_ERRORS) {
        parts[0].iov_len =
            journal_read(vfs->config.journal, &handle->origin, offset, scratch, size);
    } else {
        /* The release can come before the delivery has returned. */
        refs_take(&handle->refs);
        held = handle;
        size = clip(size, offset, handle->reader.size);
        atomic_fetch_add_explicit(&handle->node->bytes_read, size, memory_order_relaxed);
        rc = reader_point(&handle->reader, offset, size, scratch, parts);
    }

    /* NumPy disguises a failed read as a short file, so the journal gets the reason. */
    if (rc < 0)
        rc = refuse(vfs, handle->node, NULL, rc == -ENOMEM ? rc : -EIO);
    else
        deliver(context, parts, COUNT_OF(parts));
    if (held)
        reader_prepare(&held->reader, offset + size, size);
    handle_drop(vfs, held);
    return rc;
}

int vfs_preload(struct handle *handle, void *buffer)
{
    atomic_fetch_add(&handle->node->bytes_read, handle->reader.size);
    return reader_copy(&handle->reader, 0, buffer, handle->reader.size);
}
