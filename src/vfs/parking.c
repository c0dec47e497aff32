#include "vfs/parking.h"

#include "base/clock.h"
#include "vfs/process.h"

void parking_add(struct vfs *vfs, struct handle *handle, struct node *asked)
{
    handle->parked_ns = clock_now(CLOCK_MONOTONIC);
    vfs_lock(vfs);
    handle->asked = node_retain(asked);
    LIST_INSERT_HEAD(&vfs->parked, handle, link);
    vfs_unlock(vfs);
}

struct handle *parking_take(struct vfs *vfs, pid_t thread, const struct node *node, int flags)
{
    vfs_lock(vfs);
    struct handle *handle = LIST_FIRST(&vfs->parked);
    for (; handle; handle = LIST_NEXT(handle, link)) {
        bool fits = handle->flags == flags &&
                    (handle->node == node || (handle->asked == node && node->edit));
        if (handle->thread == thread && (thread != 0 || fits)) {
            LIST_REMOVE(handle, link);
            break;
        }
    }
    vfs_unlock(vfs);
    return handle;
}

struct node *parking_node_locked(struct vfs *vfs, pid_t thread, const struct node *parent,
                                 const char *leaf)
{
    for (struct handle *handle = LIST_FIRST(&vfs->parked); handle; handle = LIST_NEXT(handle, link))
        if (handle->thread == thread && (node_has_name(handle->asked, parent, leaf) ||
                                         node_had_name(handle->asked, parent, leaf)))
            return handle->node;
    return NULL;
}

bool parking_expire(struct vfs *vfs, int64_t before_ns)
{
    for (;;) {
        vfs_lock(vfs);
        struct handle *handle = LIST_FIRST(&vfs->parked);
        while (handle && handle->parked_ns >= before_ns &&
               (handle->thread == 0 || process_exists(handle->thread)))
            handle = LIST_NEXT(handle, link);
        if (handle)
            LIST_REMOVE(handle, link);
        bool remain = !LIST_EMPTY(&vfs->parked);
        vfs_unlock(vfs);
        if (!handle)
            return remain;
        handle_abandon(vfs, handle);
    }
}
