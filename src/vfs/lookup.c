/*
 * From names to nodes. The library commits without telling us, and a draft shows only to its
 * authors, so the kernel may not keep the names of an arena: it asks each time.
 */
#include "vfs/lookup.h"

#include "vfs/edit.h"
#include "vfs/mark.h"
#include "vfs/open.h"
#include "vfs/view.h"

/* Gives the shared node of a folder, a version or a user's journal. */
static int give(struct vfs *vfs, pid_t thread, struct node *parent, const char *leaf,
                enum node_kind kind, const struct entry *entry, double seconds,
                struct node_info *out_info)
{
    struct node *node;
    vfs_lock(vfs);
    int rc = node_obtain(vfs, parent, leaf, kind, kind == NODE_RAW ? NPY_RAW : parent->view, entry,
                         &node);
    if (rc == 0) {
        node->name_cached |= seconds > 0;
        node_note_lookup(node, thread, out_info);
        out_info->name_seconds = seconds;
    }
    vfs_unlock(vfs);
    return rc;
}

int lookup_give(struct vfs *vfs, pid_t thread, struct node *parent, const char *leaf,
                const struct entry *entry, double seconds, struct node_info *out_info)
{
    enum node_kind kind = entry->folder ? NODE_FOLDER : NODE_VERSION;
    return give(vfs, thread, parent, leaf, kind, entry, seconds, out_info);
}

int lookup_give_blank(struct vfs *vfs, struct node *parent, const char *leaf,
                      const struct entry *entry, struct node_info *out_info)
{
    struct node *node;
    vfs_lock(vfs);
    int rc = node_new(vfs, parent, leaf, NODE_VERSION, parent->view, entry, &node);
    if (rc == 0) {
        node->is_private = true;
        node_describe(node, out_info);
    }
    vfs_unlock(vfs);
    return rc;
}

/* Each user has a node of their own for .errors, and its stamp says whose it is. */
static uint64_t stamp_of_viewer(struct viewer viewer)
{
    return (uint64_t)viewer.uid << 32 | viewer.gid;
}

struct viewer journal_viewer(struct vfs *vfs, const struct node *node)
{
    vfs_lock(vfs);
    uint64_t stamp = node->entry.stamp;
    vfs_unlock(vfs);
    return (struct viewer){(uid_t)(stamp >> 32), (gid_t)stamp};
}

static struct entry entry_of_journal(struct vfs *vfs, struct viewer viewer)
{
    /* A release that is under way, or a process that is gone, may have something to add. */
    edits_await(vfs, NULL, NULL);
    edits_expire(vfs, false);
    int64_t changed_ns;
    uint64_t size = journal_size(vfs->config.journal, viewer, &changed_ns);
    vfs_lock(vfs);
    struct entry entry = {.attributes = vfs->root->entry.attributes,
                          .ctime_ns = changed_ns,
                          .stamp = stamp_of_viewer(viewer),
                          .size = {size, size}};
    vfs_unlock(vfs);
    entry.attributes.mode = 0444;
    entry.attributes.mtime_ns = changed_ns;
    return entry;
}

static int look_up_reserved(struct vfs *vfs, const struct caller *caller, struct node *parent,
                            const char *leaf, enum node_kind kind, struct node_info *out_info)
{
    struct entry entry;
    int rc = 0;
    if (kind == NODE_ERRORS)
        entry = entry_of_journal(vfs, (struct viewer){caller->uid, caller->gid});
    else
        rc = site_stat(vfs, parent, NULL, &entry);
    return rc < 0 ? rc : give(vfs, caller->thread, parent, leaf, kind, &entry, 0, out_info);
}

static int keep_entry(void *context, const char *path, const char *name, const struct entry *entry)
{
    (void)path;
    (void)name;
    *(struct entry *)context = *entry;
    return 1;
}

static int look_up_snapshot(struct vfs *vfs, struct node *parent, const char *leaf,
                            struct node_info *out_info)
{
    struct entry entry;
    int rc = provider_snapshot_list(vfs->config.provider, leaf, keep_entry, &entry);
    if (rc <= 0)
        return rc < 0 ? rc : -ENOENT;
    return give(vfs, 0, parent, leaf, NODE_SNAPSHOT, &entry, 0, out_info);
}

/* Gives the draft that this thread is to see, if there is one. */
static bool give_own(struct vfs *vfs, pid_t thread, struct node *parent, const char *leaf,
                     bool exists, struct node_info *out_info)
{
    vfs_lock(vfs);
    struct edit *edit = edit_seen_locked(vfs, thread, parent, leaf, exists);
    if (edit)
        node_note_lookup(node_retain(edit->node), thread, out_info);
    vfs_unlock(vfs);
    return edit;
}

/* Opens the name ahead of a marked thread's open, and gives the node of that handle. */
static int give_parked(struct vfs *vfs, const struct request *request, struct node_info *out_info)
{
    struct handle *handle;
    int rc = open_name(vfs, request, &handle);
    if (rc < 0)
        return rc;
    vfs_lock(vfs);
    node_note_lookup(node_retain(handle->node), request->caller->thread, out_info);
    vfs_unlock(vfs);
    mark_park(vfs, request->caller->thread, handle);
    return 0;
}

/* Gives a marked thread a node at which its open cannot be stale. `stored` is NULL if missing. */
static int prepare_open(struct vfs *vfs, const struct request *request, const struct entry *stored,
                        struct node_info *out_info)
{
    pid_t thread = request->caller->thread;
    vfs_lock(vfs);
    const struct edit *own = edit_seen_locked(vfs, thread, request->parent, request->leaf, stored);
    struct entry entry = own ? own->node->entry : stored ? *stored : (struct entry){0};
    vfs_unlock(vfs);
    if (!own && !stored)
        return views_look_up(vfs, request->caller->thread, request->parent, request->leaf,
                             out_info);

    bool shares = flags_write(request->flags) ? !(request->flags & O_TRUNC) && !entry.read_only
                                              : thread != 0 || own;
    if (shares && !entry.offered) {
        /* Any other failure is left for the open to meet, in case this lookup is a stat(2). */
        int rc = give_parked(vfs, request, out_info);
        if (rc == 0 || rc == -ENOENT)
            return rc;
    }
    return lookup_give_blank(vfs, request->parent, request->leaf, &entry, out_info);
}

int vfs_lookup(struct vfs *vfs, const struct caller *caller, struct node *parent, const char *leaf,
               struct node_info *out_info)
{
    struct request retry = {.caller = caller, .parent = parent, .leaf = leaf};
    bool marked = mark_note_lookup(vfs, caller->thread, parent, leaf, &retry.flags);
    enum node_kind kind = reserved_kind(parent, leaf);
    if (kind != NODE_FOLDER)
        return look_up_reserved(vfs, caller, parent, leaf, kind, out_info);
    if (parent->kind == NODE_SNAPSHOTS)
        return look_up_snapshot(vfs, parent, leaf, out_info);

    edits_await(vfs, parent, leaf);
    struct entry entry;
    int rc = site_stat(vfs, parent, leaf, &entry);
    if (rc < 0 && rc != -ENOENT)
        return rc == -EIO ? refuse(vfs, parent, leaf, rc) : rc;
    bool exists = rc == 0;
    if (marked && !(exists && entry.folder))
        return prepare_open(vfs, &retry, exists ? &entry : NULL, out_info);
    if (give_own(vfs, caller->thread, parent, leaf, exists, out_info))
        return 0;
    if (!exists)
        return views_look_up(vfs, caller->thread, parent, leaf, out_info);
    /* Each open of an offer gets a version of its own, whose size is known only then. */
    if (entry.offered)
        return lookup_give_blank(vfs, parent, leaf, &entry, out_info);
    return lookup_give(vfs, caller->thread, parent, leaf, &entry,
                       entry.read_only ? STORE_NAME_SECONDS : 0, out_info);
}

void vfs_forget(struct vfs *vfs, struct node *node, uint64_t count)
{
    vfs_lock(vfs);
    node_release(vfs, node, count);
    vfs_unlock(vfs);
}

void vfs_getattr(struct vfs *vfs, struct node *node, struct node_info *out_info)
{
    /* A file's node stands for one version. A folder keeps its last status if it has no new one. */
    struct entry entry;
    bool fresh = node->kind == NODE_ERRORS;
    if (fresh)
        entry = entry_of_journal(vfs, journal_viewer(vfs, node));
    else if (node_is_folder(node) && node->kind != NODE_SNAPSHOT)
        fresh = site_stat(vfs, node, NULL, &entry) == 0 && entry.folder;

    vfs_lock(vfs);
    if (fresh)
        node->entry = entry;
    node_describe(node, out_info);
    vfs_unlock(vfs);
}

struct attributes attributes_for_new(struct vfs *vfs, const struct caller *caller,
                                     const struct node *parent, mode_t mode, bool folder)
{
    struct attributes attributes = {.mode = mode & 07777, .uid = caller->uid, .gid = caller->gid};
    vfs_lock(vfs);
    if (parent->entry.attributes.mode & S_ISGID) {
        attributes.gid = parent->entry.attributes.gid;
        attributes.mode |= folder ? S_ISGID : 0;
    }
    vfs_unlock(vfs);
    return attributes;
}
