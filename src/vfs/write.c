/* What a writer's requests do to its draft. */
#include "vfs/edit.h"

#include "base/clock.h"
#include "vfs/tail.h"
#include "vfs/view.h"
#include "vfs/view_feeder.h"

#include <fcntl.h>

int edit_report(struct vfs *vfs, struct edit *edit, int rc)
{
    if (!edit->reported)
        refuse(vfs, edit->node, NULL, rc);
    edit->reported = true;
    return rc;
}

/* numpy.save ignores the failure of its last write and of its first close, so a refusal sticks. */
int edit_refuse(struct vfs *vfs, struct handle *handle, int rc)
{
    handle->refusal = refuse(vfs, handle->node, NULL, rc);
    handle->edit->reported = true;
    edit_step(vfs, handle->edit, EVENT_REFUSE);
    return rc;
}

void edit_note_change(struct vfs *vfs, struct edit *edit, enum edit_event event)
{
    const struct draft *draft = &edit->draft;
    struct entry *entry = &edit->node->entry;
    edit->reported = false;
    vfs_lock(vfs);
    entry->size[draft->view] = draft->size + edit->held_back;
    entry->ctime_ns = entry->attributes.mtime_ns = clock_now(CLOCK_REALTIME);
    edit->set &= ~(unsigned)SET_MTIME;
    if (draft->size == 0)
        edit->stamp = 0;
    edit_step_locked(edit, event);
    vfs_unlock(vfs);
}

/* Follows a write or a truncation whose result was `rc`, of a draft that had `old_size` bytes. */
static int conclude_change(struct vfs *vfs, struct handle *handle, uint64_t old_size, int rc)
{
    struct edit *edit = handle->edit;
    edit->changed_by = handle->process;
    if (edit->draft.size > old_size && edit->extender != handle) {
        edit->extender = handle;
        edit->extended_from = old_size;
    } else if (edit->draft.size < old_size) {
        edit->extender = NULL;
    }
    if (rc < 0)
        return edit_refuse(vfs, handle, rc);
    edit_note_change(vfs, edit, edit->draft.size > 0 ? EVENT_WRITE : EVENT_UNDO);
    return 0;
}

bool edit_take_back(struct vfs *vfs, struct edit *edit)
{
    struct draft *draft = &edit->draft;
    if (!edit->extender || draft_check(draft) != -EINVAL)
        return false;
    edit_report(vfs, edit, -EINVAL);
    if (draft_truncate(draft, edit->extended_from) < 0)
        return false;
    edit->extender->refusal = -EINVAL;
    edit->extender = NULL;
    edit_step(vfs, edit, EVENT_REPAIR);
    edit_note_change(vfs, edit, draft->size == draft->saved_size ? EVENT_UNDO : EVENT_WRITE);
    return true;
}

static int write_locked(struct vfs *vfs, struct handle *handle, enum write_mode mode,
                        uint64_t offset, const void *bytes, size_t size)
{
    struct edit *edit = handle->edit;
    if (mode == WRITE_APPEND && tail_wants(handle, bytes, size))
        return tail_write(vfs, handle, bytes, size);

    uint64_t old_size = edit->draft.size;
    if (mode == WRITE_MAPPED)
        edit->mapped = true;
    else
        handle->awaits_commit = edit->commits + 1;
    int rc = draft_write(&edit->draft, mode == WRITE_APPEND ? old_size : offset, bytes, size,
                         mode == WRITE_MAPPED);
    if (rc == -EINVAL && old_size == 0)
        views_advise(vfs, handle->node, bytes, size);
    return conclude_change(vfs, handle, old_size, rc);
}

int vfs_write(struct vfs *vfs, struct handle *handle, enum write_mode mode, uint64_t offset,
              const void *bytes, size_t size)
{
    if (!handle->writer)
        return -EBADF;
    if (feeder_takes_writes(handle))
        return feeder_write(vfs, handle, mode, offset, bytes, size);
    pthread_mutex_lock(&handle->edit->lock);
    int rc = handle->refusal;
    if (rc == 0 && size > 0)
        rc = write_locked(vfs, handle, mode, offset, bytes, size);
    pthread_mutex_unlock(&handle->edit->lock);
    return rc;
}

static int resize(struct vfs *vfs, struct handle *handle, uint64_t size, bool may_shrink)
{
    if (feeder_takes_all(handle))
        return feeder_resize(vfs, handle, size, may_shrink);
    struct edit *edit = handle->edit;
    pthread_mutex_lock(&edit->lock);
    uint64_t old_size = edit->draft.size;
    int rc = handle->refusal;
    if (rc == 0 && may_shrink)
        tail_drop(vfs, handle);
    if (rc == 0 && (size > old_size || (may_shrink && size < old_size))) {
        handle->awaits_commit = edit->commits + 1;
        rc = conclude_change(vfs, handle, old_size, draft_truncate(&edit->draft, size));
    }
    pthread_mutex_unlock(&edit->lock);
    return rc;
}

int edit_truncate(struct vfs *vfs, struct handle *handle, uint64_t size)
{
    return handle->writer ? resize(vfs, handle, size, true) : -EBADF;
}

int vfs_reserve(struct vfs *vfs, struct handle *handle, int mode, uint64_t end)
{
    if (!handle->writer)
        return -EBADF;
    if (mode & ~FALLOC_FL_KEEP_SIZE)
        return -EOPNOTSUPP;
    /* Space is reserved when a header arrives, so all that is left to do is to set the size. */
    return resize(vfs, handle, mode == 0 ? end : 0, false);
}
