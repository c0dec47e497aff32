/* Who holds an edit, who sees it, and how long it waits. */
#include "vfs/edit.h"

#include "base/clock.h"
#include "base/grow.h"
#include "base/process.h"
#include "vfs/view_feeder.h"

#include <fcntl.h>
#include <stdlib.h>

/* How long an edit lingers, and how long it waits for a process that we cannot see. */
#define SHORT_WAIT_NS (10 * NS_PER_S)

void edit_step(struct vfs *vfs, struct edit *edit, enum edit_event event)
{
    vfs_lock(vfs);
    edit_step_locked(edit, event);
    vfs_unlock(vfs);
}

static int add_author_locked(struct edit *edit, pid_t process)
{
    for (size_t i = 0; i < edit->author_count; i++)
        if (edit->authors[i].process == process)
            return 0;
    int rc = grow(&edit->authors, &edit->author_capacity, edit->author_count + 1);
    if (rc == 0)
        edit->authors[edit->author_count++] = (struct author){.process = process};
    return rc;
}

int edit_attach_locked(struct edit *edit, struct handle *handle)
{
    if (handle->writer) {
        int rc = add_author_locked(edit, handle->process);
        if (rc < 0)
            return rc;
        edit->writers++;
        if (edit->kind == EDIT_SAVE && !(handle->flags & O_TRUNC))
            edit->kind = EDIT_UPDATE;
        if (edit->state == EDIT_WAITING)
            edit->holds--;
        edit_step_locked(edit, EVENT_JOIN);
    }
    edit->node->draft_was_readable |= !handle_is_write_only(handle);
    edit->holds++;
    handle->edit = edit;
    handle->node = node_retain(edit->node);
    return 0;
}

void edit_destroy(struct edit *edit)
{
    draft_deinit(&edit->draft);
    pthread_mutex_destroy(&edit->lock);
    free(edit->authors);
    free(edit);
}

/*
 * The node of a finished save can stand for the version that it made, which spares the kernel a
 * lookup and an inode. That is safe if the size is the same and the kernel has none of its pages.
 */
static bool can_become_version_locked(const struct edit *edit)
{
    const struct node *node = edit->node;
    return edit->state == EDIT_DONE && edit->kind == EDIT_SAVE && edit->stamp != 0 &&
           node->entry.stamp == edit->stamp && !node->draft_was_readable;
}

void edit_drop(struct vfs *vfs, struct edit *edit)
{
    vfs_lock(vfs);
    bool last = --edit->holds == 0;
    if (last) {
        LIST_REMOVE(edit, link);
        if (can_become_version_locked(edit))
            edit->node->kind = NODE_VERSION;
        edit->node->edit = NULL;
        node_release(vfs, edit->node, 1);
    }
    vfs_unlock(vfs);
    if (last)
        edit_destroy(edit);
}

void edit_abandon(struct vfs *vfs, struct handle *handle)
{
    edit_step(vfs, handle->edit, EVENT_ABANDON);
}

bool edit_is_live_locked(const struct edit *edit)
{
    return !edit->node->unlinked &&
           (edit_state_has_writers(edit->state) || edit_state_waits(edit->state));
}

static bool is_seen_locked(const struct edit *edit, pid_t thread, bool exists)
{
    if (!edit_is_live_locked(edit) || edit->state == EDIT_OUTDATED)
        return false;
    for (size_t i = 0; i < edit->author_count; i++) {
        const struct author *author = &edit->authors[i];
        bool shown = author->closed || (edit->makes_name && !exists);
        if (shown && process_has(author->process, thread))
            return true;
    }
    return false;
}

struct edit *edit_seen_locked(struct vfs *vfs, pid_t thread, const struct node *parent,
                              const char *leaf, bool exists)
{
    if (LIST_EMPTY(&vfs->edits))
        return NULL;
    struct edit *latest = NULL;
    for (struct node *node = NULL; (node = node_next(vfs, parent, leaf, node));) {
        struct edit *edit = node->edit;
        if (edit && (!latest || edit->serial > latest->serial) &&
            is_seen_locked(edit, thread, exists))
            latest = edit;
    }
    return latest;
}

void edit_outdate_earlier_locked(struct vfs *vfs, const struct edit *edit, pid_t process)
{
    const struct node *own = edit->node;
    for (struct node *node = NULL; (node = node_next(vfs, own->parent, own->leaf->text, node));) {
        struct edit *old = node->edit;
        for (size_t i = 0; old && old->serial < edit->serial && i < old->author_count; i++) {
            struct author *author = &old->authors[i];
            if (author->process != process || !author->closed)
                continue;
            author->closed = false;
            if (old->kind != EDIT_SAVE)
                edit_step_locked(old, EVENT_OUTDATE);
        }
    }
}

bool edits_releasing_locked(struct vfs *vfs, const struct node *parent, const char *leaf)
{
    if (feeders_releasing_locked(vfs, parent, leaf))
        return true;
    if (leaf && !LIST_EMPTY(&vfs->edits)) {
        for (struct node *node = NULL; (node = node_next(vfs, parent, leaf, node));)
            if (node->edit && node->edit->releases > 0)
                return true;
        return false;
    }
    for (struct edit *edit = LIST_FIRST(&vfs->edits); edit; edit = LIST_NEXT(edit, link))
        if (edit->releases > 0 && (!parent || edit->node->parent == parent))
            return true;
    return false;
}

void edits_await(struct vfs *vfs, const struct node *parent, const char *leaf)
{
    vfs_lock(vfs);
    while (edits_releasing_locked(vfs, parent, leaf))
        pthread_cond_wait(&vfs->released, &vfs->lock);
    vfs_unlock(vfs);
}

static bool is_awaited_locked(const struct edit *edit)
{
    bool recent = clock_now(CLOCK_MONOTONIC) - edit->wait_ns < SHORT_WAIT_NS;
    if (edit->node->unlinked || (edit->state == EDIT_LINGERING && !recent))
        return false;
    for (size_t i = 0; i < edit->author_count; i++)
        if (edit->authors[i].process ? process_exists(edit->authors[i].process) : recent)
            return true;
    return false;
}

/* Ends one wait, and passes its hold to the caller. */
static struct edit *take_expired(struct vfs *vfs, bool all, bool *out_waiting)
{
    *out_waiting = false;
    vfs_lock(vfs);
    struct edit *edit = LIST_FIRST(&vfs->edits);
    for (; edit; edit = LIST_NEXT(edit, link)) {
        if (!edit_state_waits(edit->state))
            continue;
        if (all || !is_awaited_locked(edit)) {
            edit_step_locked(edit, EVENT_END);
            break;
        }
        *out_waiting = true;
    }
    vfs_unlock(vfs);
    return edit;
}

bool edits_expire(struct vfs *vfs, bool all)
{
    bool waiting;
    for (struct edit *edit; (edit = take_expired(vfs, all, &waiting));) {
        pthread_mutex_lock(&edit->lock);
        int rc = draft_check(&edit->draft);
        if (rc < 0)
            edit_report(vfs, edit, rc);
        pthread_mutex_unlock(&edit->lock);
        edit_drop(vfs, edit);
    }
    return waiting;
}
