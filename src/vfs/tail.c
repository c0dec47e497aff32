#include "vfs/tail.h"

#include "base/util.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

static bool ends_with_other_append(const struct edit *edit, const struct handle *handle)
{
    return edit_is_extended_by_other(edit, handle) && edit->extender->flags & O_APPEND;
}

bool tail_wants(struct handle *handle, const void *bytes, size_t size)
{
    struct edit *edit = handle->edit;
    if (handle->tail || handle->flags & O_TRUNC)
        return handle->tail;
    /* A process may finish, by appending, the array that it began in another way. */
    if (draft_check(&edit->draft) < 0)
        return edit->changed_by != handle->process || ends_with_other_append(edit, handle);
    /* Behind an array, other bytes may be data that a rewritten header is about to claim. */
    return edit->draft.size == 0 || memcmp(bytes, NPY_MAGIC, min_u64(size, NPY_MAGIC_SIZE)) == 0;
}

static void show_size(struct vfs *vfs, struct edit *edit)
{
    vfs_lock(vfs);
    edit->node->entry.size[edit->draft.view] = edit->draft.size + edit->held_back;
    vfs_unlock(vfs);
}

static void destroy(struct handle *handle)
{
    handle->edit->held_back -= handle->tail->draft.size;
    draft_deinit(&handle->tail->draft);
    free(handle->tail);
    handle->tail = NULL;
}

void tail_drop(struct vfs *vfs, struct handle *handle)
{
    if (!handle->tail)
        return;
    destroy(handle);
    show_size(vfs, handle->edit);
}

static int extend(struct handle *handle, const void *bytes, size_t size)
{
    struct edit *edit = handle->edit;
    if (!handle->tail) {
        handle->tail = malloc(sizeof *handle->tail);
        if (!handle->tail)
            return error_no_memory();
        int rc = draft_init(&handle->tail->draft, edit->draft.provider, edit->draft.path,
                            edit->draft.view, NULL, false);
        if (rc < 0)
            return rc;
    }
    struct draft *draft = &handle->tail->draft;
    uint64_t old_size = draft->size;
    int rc = draft_write(draft, old_size, bytes, size, false);
    edit->held_back += draft->size - old_size;
    handle->tail->reported = false;
    return rc;
}

int tail_write(struct vfs *vfs, struct handle *handle, const void *bytes, size_t size)
{
    int rc = extend(handle, bytes, size);
    if (rc < 0) {
        handle->refusal = refuse(vfs, handle->node, NULL, rc);
        tail_drop(vfs, handle);
        return rc;
    }
    /* What cannot move now is tried again at the close, and reported there. */
    if (!draft_ends_with_piece(&handle->tail->draft) || tail_admit(vfs, handle) < 0)
        show_size(vfs, handle->edit);
    return 0;
}

int tail_clear_way(struct vfs *vfs, struct handle *handle)
{
    struct edit *edit = handle->edit;
    /* One appender's stray bytes must not keep the others out. */
    if (ends_with_other_append(edit, handle))
        edit_take_back(vfs, edit);
    int rc = draft_check(&edit->draft);
    if (rc != -EINVAL)
        return rc;
    return error_set(EBUSY, "found another writer in the middle of an array, expected to append "
                            "behind a whole one");
}

int tail_admit(struct vfs *vfs, struct handle *handle)
{
    struct edit *edit = handle->edit;
    if (!handle->tail)
        return 0;
    int rc = draft_check(&handle->tail->draft);
    if (rc == 0)
        rc = tail_clear_way(vfs, handle);
    if (rc == 0)
        rc = draft_append(&edit->draft, &handle->tail->draft);
    if (rc < 0)
        return rc;
    destroy(handle);
    edit->extender = NULL;
    handle->awaits_commit = edit->commits + 1;
    edit_note_change(vfs, edit, EVENT_WRITE);
    return 0;
}

int tail_report(struct vfs *vfs, struct handle *handle, int rc)
{
    if (!handle->tail->reported)
        refuse(vfs, handle->node, NULL, rc);
    handle->tail->reported = true;
    return rc;
}
