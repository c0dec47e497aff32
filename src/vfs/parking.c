#include "vfs/parking.h"

#include "base/clock.h"
#include "vfs/edit.h"
#include "vfs/process.h"

#include <string.h>

/*
 * No second attempt comes if its path fails on the way. So that the thread's later calls do not get
 * what was meant for it, a handle serves only as many lookups as a contended open makes, and a
 * reader's is renewed once it is no longer fresh.
 */
#define MOST_LOOKUPS 16
#define FRESH_NS (2 * NS_PER_MS)

static uint64_t hash_leaf(const char *leaf)
{
    return table_hash(leaf, strlen(leaf));
}

void parking_add(struct vfs *vfs, struct handle *handle, struct node *asked)
{
    handle->parked_ns = clock_now(CLOCK_MONOTONIC);
    vfs_lock(vfs);
    handle->asked = asked ? node_retain(asked) : NULL;
    LIST_INSERT_HEAD(&vfs->parked, handle, link);
    vfs_unlock(vfs);
}

struct handle *parking_take(struct vfs *vfs, pid_t thread, const struct node *node, int flags)
{
    vfs_lock(vfs);
    struct handle *handle = LIST_FIRST(&vfs->parked);
    for (; handle; handle = LIST_NEXT(handle, link)) {
        bool fits = handle->flags == flags &&
                    (handle->node == node || (node && handle->asked == node && node->edit));
        if (handle->thread == thread && (thread != 0 || fits)) {
            LIST_REMOVE(handle, link);
            break;
        }
    }
    vfs_unlock(vfs);
    return handle;
}

enum parked parking_look(struct vfs *vfs, pid_t thread, const struct node *parent, const char *leaf,
                         struct node_info *out_info)
{
    enum parked parked = PARKED_NOTHING;
    vfs_lock(vfs);
    struct handle *handle = LIST_FIRST(&vfs->parked);
    for (; handle && parked == PARKED_NOTHING; handle = LIST_NEXT(handle, link)) {
        if (handle->thread != thread || handle->lookups >= MOST_LOOKUPS)
            continue;
        bool fresh = thread == 0 || handle->writer ||
                     clock_now(CLOCK_MONOTONIC) - handle->parked_ns < FRESH_NS;
        if (fresh && handle->node && node_has_name(handle->node, parent, leaf)) {
            handle->lookups += thread != 0;
            node_describe(node_retain(handle->node), out_info);
            parked = PARKED_HERE;
        } else if (thread != 0 && (!handle->missed || handle->missed == hash_leaf(leaf))) {
            handle->missed = 0; /* it may be a folder that is back, and then the walk goes on */
            parked = PARKED_ELSEWHERE;
        }
    }
    vfs_unlock(vfs);
    return parked;
}

int parking_renew(struct vfs *vfs, const struct caller *caller, struct node *parent,
                  const char *leaf, struct node_info *out_info)
{
    struct handle *handle = parking_take(vfs, caller->thread, NULL, 0);
    if (!handle)
        return -ESTALE;
    struct request request = {caller, parent, leaf, handle->flags, NULL};
    /* A name that is only the caller's own draft exists, for all the caller knows. */
    struct attributes attributes;
    vfs_lock(vfs);
    struct edit *own = edit_seen_locked(vfs, caller->thread, parent, leaf, false);
    if (own) {
        attributes = own->node->entry.attributes;
        request.attributes = &attributes;
    }
    vfs_unlock(vfs);
    unsigned lookups = handle->lookups + 1;
    handle_abandon(vfs, handle);

    /* A missing name may be back by the next lookup of this open, so its flags stay known. */
    int rc = open_name(vfs, &request, &handle);
    if (rc < 0 && handle_new(caller, request.flags, &handle) < 0)
        return rc;
    handle->lookups = lookups;
    handle->missed = rc < 0 ? hash_leaf(leaf) : 0;
    vfs_lock(vfs);
    if (handle->node)
        node_describe(node_retain(handle->node), out_info);
    vfs_unlock(vfs);
    parking_add(vfs, handle, NULL);
    return rc;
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
