/*
 * A thread has at most one mark. But all threads outside our PID namespace have the id 0, so their
 * marks can be told apart only by name and flags.
 */
#include "vfs/mark.h"

#include "base/clock.h"
#include "base/process.h"

#include <fcntl.h>
#include <stdlib.h>

int mark_set(struct vfs *vfs, pid_t thread, struct node *asked, int flags)
{
    struct mark *mark = malloc(sizeof *mark);
    if (!mark)
        return error_no_memory();
    *mark = (struct mark){.thread = thread, .flags = flags, .made_ns = clock_now(CLOCK_MONOTONIC)};
    vfs_lock(vfs);
    mark->asked = node_retain(asked);
    LIST_INSERT_HEAD(&vfs->marks, mark, link);
    vfs_unlock(vfs);
    return 0;
}

bool mark_note_lookup(struct vfs *vfs, pid_t thread, const struct node *parent, const char *leaf,
                      int *out_flags)
{
    bool marked = false;
    vfs_lock(vfs);
    for (struct mark *mark = LIST_FIRST(&vfs->marks); mark; mark = LIST_NEXT(mark, link)) {
        if (mark->thread != thread || (thread == 0 && !node_has_name(mark->asked, parent, leaf)))
            continue;
        /* Among several, a save decides, since its private node can serve a reader too. */
        if (!marked || mark->flags & O_TRUNC)
            *out_flags = mark->flags;
        marked = mark->looked_up = true;
    }
    vfs_unlock(vfs);
    return marked;
}

/* A first attempt at a version must not take the mark that another unknown thread left there. */
static bool fits_unknown_thread(const struct mark *mark, const struct node *node, int flags)
{
    return node && mark->flags == flags && (mark->asked != node || node->edit) &&
           node_has_name(mark->asked, node->parent, node->leaf->text);
}

static struct mark *find_locked(struct vfs *vfs, pid_t thread, const struct node *node, int flags)
{
    for (struct mark *mark = LIST_FIRST(&vfs->marks); mark; mark = LIST_NEXT(mark, link))
        if (mark->thread == thread && (thread != 0 || fits_unknown_thread(mark, node, flags)))
            return mark;
    return NULL;
}

void mark_park(struct vfs *vfs, pid_t thread, struct handle *handle)
{
    struct handle *spare = handle;
    vfs_lock(vfs);
    struct mark *mark = find_locked(vfs, thread, handle->node, handle->flags);
    if (mark) {
        spare = mark->parked;
        mark->parked = handle;
    }
    vfs_unlock(vfs);
    handle_abandon(vfs, spare);
}

struct mark *mark_take(struct vfs *vfs, pid_t thread, const struct node *node, int flags)
{
    vfs_lock(vfs);
    struct mark *mark = find_locked(vfs, thread, node, flags);
    if (mark)
        LIST_REMOVE(mark, link);
    vfs_unlock(vfs);
    return mark;
}

void mark_free(struct vfs *vfs, struct mark *mark)
{
    if (!mark)
        return;
    handle_abandon(vfs, mark->parked);
    vfs_forget(vfs, mark->asked, 1);
    free(mark);
}

bool marks_expire(struct vfs *vfs, int64_t before_ns)
{
    for (;;) {
        vfs_lock(vfs);
        struct mark *mark = LIST_FIRST(&vfs->marks);
        while (mark && mark->made_ns >= before_ns &&
               (mark->thread == 0 || process_exists(mark->thread)))
            mark = LIST_NEXT(mark, link);
        if (mark)
            LIST_REMOVE(mark, link);
        bool remain = !LIST_EMPTY(&vfs->marks);
        vfs_unlock(vfs);
        if (!mark)
            return remain;
        mark_free(vfs, mark);
    }
}
