#include "vfs/handle.h"

#include "base/process.h"
#include "vfs/edit.h"
#include "vfs/view.h"
#include "vfs/view_feeder.h"

#include <stdlib.h>

int handle_new(const struct caller *caller, int flags, struct handle **out_handle)
{
    struct handle *handle = *out_handle = calloc(1, sizeof *handle);
    if (!handle)
        return error_no_memory();
    refs_init(&handle->refs);
    handle->flags = flags;
    handle->writer = flags_write(flags);
    if (handle->writer)
        handle->process = process_of(caller->thread);
    return 0;
}

void handle_drop(struct vfs *vfs, struct handle *handle)
{
    if (!handle || !refs_drop(&handle->refs))
        return;
    feeder_release(vfs, handle);
    if (handle->node && handle->node->kind == NODE_VIEW)
        views_close(vfs, handle);
    if (handle->edit && handle->writer)
        edit_release(vfs, handle);
    if (handle->edit)
        edit_drop(vfs, handle->edit);

    vfs_lock(vfs);
    if (!handle->edit && handle->node && handle->node->kind == NODE_VERSION &&
        --handle->node->readers == 0)
        handle->node->content = NULL;
    node_release(vfs, handle->node, 1);
    vfs_unlock(vfs);
    reader_deinit(&handle->reader);
    free(handle);
}

void handle_abandon(struct vfs *vfs, struct handle *handle)
{
    if (!handle)
        return;
    struct edit *edit = handle->writer ? handle->edit : NULL;
    vfs_lock(vfs);
    if (edit && edit->writers == 1 && edit->author_count == 1 && edit->state == EDIT_CLEAN)
        edit_step_locked(edit, EVENT_ABANDON);
    vfs_unlock(vfs);
    handle_drop(vfs, handle);
}

void vfs_release(struct vfs *vfs, struct handle *handle)
{
    vfs_lock(vfs);
    LIST_REMOVE(handle, link);
    vfs_unlock(vfs);
    handle_drop(vfs, handle);
}
