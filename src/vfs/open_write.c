/* Opening for writing: which edit a writer joins, or how it starts its own. */
#include "vfs/open.h"

#include "base/clock.h"
#include "vfs/edit.h"

#include <fcntl.h>
#include <stdlib.h>

/* What an attempt at opening can come to, besides 0 and an error. The later ones try again. */
enum {
    JOINED = 1,
    NEEDS_RELEASES, /* A release of the name is under way, and may commit. */
    NEEDS_SERVING,  /* An update needs the values of an offer, and must not wait under the lock. */
};

static struct entry first_entry(const struct request *request, const struct content *current,
                                const struct draft *draft)
{
    struct entry entry = {.ctime_ns = clock_now(CLOCK_REALTIME)};
    if (current) {
        entry.attributes = current->entry.attributes;
    } else {
        entry.attributes = *request->attributes;
        entry.attributes.atime_ns = entry.attributes.mtime_ns = entry.ctime_ns;
    }
    entry.size[draft->view] = draft->size;
    return entry;
}

static int edit_new(const struct request *request, const struct site *site, struct content *current,
                    struct edit **out_edit)
{
    struct edit *edit = *out_edit = calloc(1, sizeof *edit);
    if (!edit)
        return error_no_memory();
    pthread_mutex_init(&edit->lock, NULL);
    edit->state = EDIT_CLEAN;
    edit->over = stamp_of_arrays(current ? &current->entry : NULL);
    bool continues = edit->over != 0 && !(request->flags & O_TRUNC);
    edit->stamp = continues ? edit->over : 0;
    if (request->flags & O_TRUNC)
        edit->kind = EDIT_SAVE;
    else
        edit->kind = !continues && request->flags & O_APPEND ? EDIT_FIRST_APPEND : EDIT_UPDATE;
    edit->makes_name = !current;
    edit->set = current ? 0 : SET_MODE | SET_UID | SET_GID;
    int rc =
        draft_init(&edit->draft, site->provider, site->path.data, site->view, current, continues);
    if (rc < 0)
        edit_destroy(edit);
    return rc;
}

/* An edit that the caller's process left waiting must not hide the one that it starts now. */
static void supersede_locked(struct vfs *vfs, const struct request *request)
{
    struct edit *old =
        edit_seen_locked(vfs, request->caller->thread, request->parent, request->leaf, false);
    if (old && edit_state_waits(old->state))
        old->node->unlinked = true;
}

static int install_locked(struct vfs *vfs, const struct request *request,
                          const struct content *current, struct edit *edit, struct handle *handle)
{
    struct entry entry = first_entry(request, current, &edit->draft);
    int rc = 0;
    if (request_fits_blank_locked(request, current))
        edit->node = node_become_draft(request->blank, &entry);
    else
        rc = node_new(vfs, request->parent, request->leaf, NODE_DRAFT, edit->draft.view, &entry,
                      &edit->node);
    if (rc == 0)
        rc = edit_attach_locked(edit, handle);
    if (rc < 0) {
        node_release(vfs, edit->node, 1);
        return rc;
    }
    supersede_locked(vfs, request);
    edit->serial = ++vfs->edits_started;
    edit->node->edit = edit;
    LIST_INSERT_HEAD(&vfs->edits, edit, link);
    return 0;
}

static int start(struct vfs *vfs, const struct request *request, const struct site *site,
                 struct content *current, struct handle *handle)
{
    if (!current && !request->attributes)
        return -ENOENT;
    struct edit *edit;
    int rc = edit_new(request, site, current, &edit);
    if (rc < 0)
        return rc;
    vfs_lock(vfs);
    rc = install_locked(vfs, request, current, edit, handle);
    vfs_unlock(vfs);
    if (rc < 0)
        edit_destroy(edit);
    return rc;
}

/* Anyone may join an update of the present version, and a save once that has committed. */
static bool is_joinable_locked(const struct edit *edit, const struct content *current)
{
    if (edit->over != stamp_of_arrays(current ? &current->entry : NULL))
        return false;
    if (edit->kind == EDIT_SAVE)
        return edit->state == EDIT_CLEAN && edit->stamp != 0;
    return edit->state == EDIT_CLEAN || edit->state == EDIT_DIRTY;
}

/* Returns 0 if there is no edit for the handle to join. */
static int join_locked(struct vfs *vfs, const struct request *request,
                       const struct content *current, struct handle *handle)
{
    struct node *parent = request->parent;
    if (edits_releasing_locked(vfs, parent, request->leaf))
        return NEEDS_RELEASES;
    struct edit *found =
        edit_seen_locked(vfs, request->caller->thread, parent, request->leaf, current);
    if (found && edit_state_is_refused(found->state))
        found = NULL;

    for (struct node *node = NULL; (node = node_next(vfs, parent, request->leaf, node));) {
        if (!node->edit || !edit_is_live_locked(node->edit))
            continue;
        if (request->flags & O_EXCL)
            return -EEXIST;
        /* Another user's new name has not passed the kernel's permission check for this caller. */
        if (!found && is_joinable_locked(node->edit, current) &&
            (current || node->entry.attributes.uid == request->caller->uid))
            found = node->edit;
    }
    if (!found || request->flags & O_TRUNC)
        return 0;
    int rc = edit_attach_locked(found, handle);
    return rc < 0 ? rc : JOINED;
}

/* A save needs only the entry of the file that it replaces, unless it is to fill its memory. */
static int look_at(const struct site *site, int flags, struct content **out_content)
{
    if (flags & O_TRUNC) {
        struct entry entry;
        int rc = provider_stat(site->provider, site->path.data, &entry);
        if (rc < 0)
            return rc;
        if (!entry.shared && !entry.folder)
            return content_new(&entry, NULL, out_content);
    }
    return provider_peek(site->provider, site->path.data, out_content);
}

/* Needs vfs->names. `served` is what a job has given for the name, if it offers that. */
static int open_once(struct vfs *vfs, const struct request *request, bool joins,
                     struct content *served, struct handle *handle)
{
    struct site site;
    struct content *found = NULL;
    int rc = site_init_writable(&site, vfs, request->parent, request->leaf);
    if (rc == 0) {
        rc = look_at(&site, request->flags, &found);
        rc = rc == -ENOENT ? 0 : rc;
    }
    struct content *current = found;
    if (found && request->flags & O_EXCL) {
        rc = -EEXIST;
    } else if (found && found->entry.offered && joins) {
        current = served;
        rc = served ? 0 : NEEDS_SERVING;
    }
    if (rc == 0 && joins) {
        vfs_lock(vfs);
        rc = join_locked(vfs, request, current, handle);
        vfs_unlock(vfs);
    }
    if (rc == 0)
        rc = start(vfs, request, &site, current, handle);
    content_release(found);
    site_deinit(&site);
    return rc;
}

int open_for_writing(struct vfs *vfs, const struct request *request, struct handle *handle)
{
    /*
     * A writer that looks for an edit to join excludes commits. With one under way it would find
     * that edit out of date, start a second one, and lose to the first.
     */
    bool joins = (request->flags & (O_TRUNC | O_EXCL)) != O_TRUNC;
    struct content *served = NULL;
    int rc;
    do {
        if (joins) {
            edits_await(vfs, request->parent, request->leaf);
            pthread_rwlock_wrlock(&vfs->names);
        } else {
            pthread_rwlock_rdlock(&vfs->names);
        }
        rc = open_once(vfs, request, joins, served, handle);
        pthread_rwlock_unlock(&vfs->names);
        if (rc == NEEDS_SERVING) {
            int failure = site_open(vfs, request->parent, request->leaf, provider_open, &served);
            if (failure < 0)
                return report_failure(vfs, request->parent, request->leaf, failure);
        }
    } while (rc > JOINED);
    content_release(served);
    return rc < 0 ? rc : 0;
}
