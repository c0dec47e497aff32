/* Finding, starting and ending drafts. */
#include "vfs/edit.h"

#include "base/clock.h"
#include "base/grow.h"
#include "vfs/process.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

/* How long a draft waits if it was refused, or if we cannot see its process. */
#define SHORT_WAIT_NS (10 * NS_PER_S)

bool edit_is_live_locked(const struct edit *edit)
{
    return !edit->node->unlinked && (edit->writers > 0 || edit->wait_ns != 0);
}

static bool is_seen_locked(const struct edit *edit, pid_t thread, bool exists)
{
    for (size_t i = 0; i < edit->author_count; i++) {
        const struct author *author = &edit->authors[i];
        if ((author->closed || (edit->unborn && !exists)) && process_has(author->process, thread))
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
        if (edit && edit_is_live_locked(edit) && !edit->outdated &&
            (!latest || edit->serial > latest->serial) && is_seen_locked(edit, thread, exists))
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
            if (author->process == process && author->closed) {
                author->closed = false;
                old->outdated = old->communal;
            }
        }
    }
}

static bool is_releasing_locked(struct vfs *vfs, const struct node *parent, const char *leaf)
{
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
    while (is_releasing_locked(vfs, parent, leaf))
        pthread_cond_wait(&vfs->released, &vfs->lock);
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
        edit->communal |= !(handle->flags & O_TRUNC);
        edit->holds -= edit->wait_ns != 0;
        edit->wait_ns = 0;
    }
    edit->readable |= (handle->flags & O_ACCMODE) != O_WRONLY;
    edit->holds++;
    handle->edit = edit;
    handle->node = node_retain(edit->node);
    return 0;
}

static void destroy(struct edit *edit)
{
    draft_deinit(&edit->draft);
    pthread_mutex_destroy(&edit->lock);
    free(edit->authors);
    free(edit);
}

/* Spares the kernel a lookup and an inode, if all that it knows of the draft fits the version. */
static void become_version_locked(struct edit *edit)
{
    struct node *node = edit->node;
    if (edit->stamp != 0 && node->entry.stamp == edit->stamp && !edit->dirty && !edit->readable &&
        !edit->communal)
        node->kind = NODE_VERSION;
}

void edit_drop(struct vfs *vfs, struct edit *edit)
{
    vfs_lock(vfs);
    bool last = --edit->holds == 0;
    if (last) {
        LIST_REMOVE(edit, link);
        become_version_locked(edit);
        edit->node->edit = NULL;
        node_release(vfs, edit->node, 1);
    }
    vfs_unlock(vfs);
    if (last)
        destroy(edit);
}

static struct entry first_entry(const struct request *request, const struct entry *current,
                                const struct draft *draft)
{
    struct entry entry = {.ctime_ns = clock_now(CLOCK_REALTIME)};
    if (current) {
        entry.attributes = current->attributes;
    } else {
        entry.attributes = *request->attributes;
        entry.attributes.atime_ns = entry.attributes.mtime_ns = entry.ctime_ns;
    }
    entry.size[draft->view] = draft->size;
    return entry;
}

/* A draft that the caller's process left waiting must not hide the one that it starts now. */
static void supersede_locked(struct vfs *vfs, const struct request *request)
{
    struct edit *old =
        edit_seen_locked(vfs, request->caller->thread, request->parent, request->leaf, false);
    if (old && old->wait_ns != 0)
        old->node->unlinked = true;
}

static int start(struct vfs *vfs, const struct request *request, const struct site *site,
                 struct content *current, struct handle *handle)
{
    struct edit *edit = calloc(1, sizeof *edit);
    if (!edit)
        return error_no_memory();
    pthread_mutex_init(&edit->lock, NULL);
    edit->over = stamp_of_arrays(current ? &current->entry : NULL);
    bool keep = current && current->entry.array_count > 0 && !(request->flags & O_TRUNC);
    edit->stamp = keep ? edit->over : 0;
    edit->only_adds = !keep && (request->flags & (O_APPEND | O_TRUNC)) == O_APPEND;
    edit->unborn = !current;
    edit->set = current ? 0 : SET_MODE | SET_UID | SET_GID;
    int rc =
        draft_init(&edit->draft, vfs->config.provider, site->path.data, site->view, current, keep);
    struct entry entry = first_entry(request, current ? &current->entry : NULL, &edit->draft);

    vfs_lock(vfs);
    if (rc == 0)
        rc = node_new(vfs, request->parent, request->leaf, NODE_DRAFT, site->view, &entry,
                      &edit->node);
    if (rc == 0)
        rc = edit_attach_locked(edit, handle);
    if (rc == 0) {
        supersede_locked(vfs, request);
        edit->serial = ++vfs->edits_started;
        edit->node->edit = edit;
        LIST_INSERT_HEAD(&vfs->edits, edit, link);
    } else {
        node_release(vfs, edit->node, 1);
    }
    vfs_unlock(vfs);
    if (rc < 0)
        destroy(edit);
    return rc;
}

static bool is_joinable_locked(const struct edit *edit, const struct content *current)
{
    if (edit->writers == 0 || edit->refused || edit->outdated ||
        edit->over != stamp_of_arrays(current ? &current->entry : NULL))
        return false;
    return edit->communal || (edit->stamp != 0 && !edit->dirty);
}

/* Returns 1 if the handle joined a draft, 0 if there is none for it, or -EAGAIN to wait first. */
static int join_locked(struct vfs *vfs, const struct request *request,
                       const struct content *current, struct handle *handle)
{
    struct node *parent = request->parent;
    if (is_releasing_locked(vfs, parent, request->leaf))
        return -EAGAIN;
    struct edit *found =
        edit_seen_locked(vfs, request->caller->thread, parent, request->leaf, current);
    if (found && found->refused)
        found = NULL;

    for (struct node *node = NULL; (node = node_next(vfs, parent, request->leaf, node));) {
        if (!node->edit || !edit_is_live_locked(node->edit))
            continue;
        if (request->flags & O_EXCL)
            return -EEXIST;
        /* Another user's draft has not passed the kernel's permission check for this caller. */
        if (!found && is_joinable_locked(node->edit, current) &&
            (current || node->entry.attributes.uid == request->caller->uid))
            found = node->edit;
    }
    if (!found || request->flags & O_TRUNC)
        return 0;
    int rc = edit_attach_locked(found, handle);
    return rc < 0 ? rc : 1;
}

static int open_once(struct vfs *vfs, const struct request *request, bool joins,
                     struct handle *handle)
{
    struct site site;
    struct content *current = NULL;
    int rc = site_init_writable(&site, vfs, request->parent, request->leaf);
    if (rc == 0) {
        rc = provider_open(site.provider, site.path.data, &current);
        rc = rc == -ENOENT ? 0 : rc;
    }
    if (rc == 0 && current && request->flags & O_EXCL)
        rc = -EEXIST;
    if (rc == 0 && joins) {
        vfs_lock(vfs);
        rc = join_locked(vfs, request, current, handle);
        vfs_unlock(vfs);
    }
    if (rc == 0)
        rc = current || request->attributes ? start(vfs, request, &site, current, handle) : -ENOENT;
    content_release(current);
    site_deinit(&site);
    return rc < 0 ? rc : 0;
}

int edit_open(struct vfs *vfs, const struct request *request, struct handle *handle)
{
    if ((request->flags & (O_TRUNC | O_EXCL)) == O_TRUNC)
        return open_once(vfs, request, false, handle);

    /* With a commit under way we could miss its draft, start a second one, and lose to the first.
     */
    int rc;
    do {
        edits_await(vfs, request->parent, request->leaf);
        pthread_rwlock_wrlock(&vfs->names);
        rc = open_once(vfs, request, true, handle);
        pthread_rwlock_unlock(&vfs->names);
    } while (rc == -EAGAIN);
    return rc;
}

void edit_wait_locked(struct edit *edit)
{
    edit->wait_ns = clock_now(CLOCK_MONOTONIC);
    edit->holds++;
}

static bool is_awaited_locked(const struct edit *edit)
{
    bool recent = clock_now(CLOCK_MONOTONIC) - edit->wait_ns < SHORT_WAIT_NS;
    if (edit->node->unlinked || (edit->refused && !recent))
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
        if (edit->wait_ns != 0 && (all || !is_awaited_locked(edit))) {
            edit->wait_ns = 0;
            break;
        }
        *out_waiting |= edit->wait_ns != 0;
    }
    vfs_unlock(vfs);
    return edit;
}

bool edits_expire(struct vfs *vfs, bool all)
{
    bool waiting;
    for (struct edit *edit; (edit = take_expired(vfs, all, &waiting));) {
        pthread_mutex_lock(&edit->lock);
        int rc = edit->complained ? 0 : draft_check(&edit->draft);
        if (rc < 0)
            refuse(vfs, edit->node, NULL, rc);
        pthread_mutex_unlock(&edit->lock);
        edit_drop(vfs, edit);
    }
    return waiting;
}
