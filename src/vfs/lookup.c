/*
 * From names to nodes. The library commits without telling us, and a draft shows only to its
 * authors, so the kernel may not keep the names of an arena: it asks each time.
 */
#include "vfs/lookup.h"

#include "vfs/edit.h"
#include "vfs/parking.h"

static int give(struct vfs *vfs, struct node *parent, const char *leaf, enum node_kind kind,
                const struct entry *entry, enum npy_view view, double seconds,
                struct node_info *out_info)
{
    struct node *node;
    vfs_lock(vfs);
    int rc = node_obtain(vfs, parent, leaf, kind, view, entry, &node);
    if (rc == 0) {
        node->name_cached |= seconds > 0;
        node_describe(node, out_info);
        out_info->name_seconds = seconds;
    }
    vfs_unlock(vfs);
    return rc;
}

int lookup_give(struct vfs *vfs, struct node *parent, const char *leaf, const struct entry *entry,
                enum npy_view view, double seconds, struct node_info *out_info)
{
    enum node_kind kind = entry->folder ? NODE_FOLDER : NODE_VERSION;
    return give(vfs, parent, leaf, kind, entry, view, seconds, out_info);
}

static int entry_of_site(struct vfs *vfs, const struct node *node, struct entry *out_entry)
{
    struct site site;
    int rc = site_init(&site, vfs, node, NULL);
    if (rc == 0)
        rc = provider_stat(site.provider, site.path.data, out_entry);
    site_deinit(&site);
    return rc;
}

static struct entry entry_of_journal(struct vfs *vfs)
{
    /* A release that is under way, or a process that is gone, may have something to add. */
    edits_await(vfs, NULL, NULL);
    edits_expire(vfs, false);
    struct journal_extent extent = journal_extent(vfs->config.journal);
    vfs_lock(vfs);
    struct entry entry = {.attributes = vfs->root->entry.attributes,
                          .ctime_ns = extent.changed_ns,
                          .size = {extent.size, extent.size}};
    vfs_unlock(vfs);
    entry.attributes.mode = 0444;
    entry.attributes.mtime_ns = extent.changed_ns;
    return entry;
}

static int look_up_reserved(struct vfs *vfs, struct node *parent, const char *leaf,
                            enum node_kind kind, struct node_info *out_info)
{
    struct entry entry;
    int rc = 0;
    if (kind == NODE_ERRORS)
        entry = entry_of_journal(vfs);
    else
        rc = entry_of_site(vfs, parent, &entry);
    enum npy_view view = kind == NODE_RAW ? NPY_RAW : parent->view;
    return rc < 0 ? rc : give(vfs, parent, leaf, kind, &entry, view, 0, out_info);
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
    return give(vfs, parent, leaf, NODE_SNAPSHOT, &entry, parent->view, 0, out_info);
}

/* Gives the draft that this thread is to see, if there is one. */
static bool give_own(struct vfs *vfs, pid_t thread, struct node *parent, const char *leaf,
                     bool exists, struct node_info *out_info)
{
    vfs_lock(vfs);
    struct edit *edit = edit_seen_locked(vfs, thread, parent, leaf, exists);
    if (edit)
        node_describe(node_retain(edit->node), out_info);
    vfs_unlock(vfs);
    return edit;
}

static int look_up_name(struct vfs *vfs, const struct caller *caller, struct node *parent,
                        const char *leaf, bool reopening, struct node_info *out_info)
{
    struct site site;
    struct entry entry;
    int rc = site_init(&site, vfs, parent, leaf);
    if (rc == 0)
        rc = provider_stat(site.provider, site.path.data, &entry);
    site_deinit(&site);
    if (reopening && (rc == -ENOENT || (rc == 0 && !entry.folder))) {
        int renewed = parking_renew(vfs, caller, parent, leaf, out_info);
        if (renewed == 0)
            return 0;
        rc = renewed == -ENOENT ? renewed : rc;
    }
    if ((rc == 0 || rc == -ENOENT) &&
        give_own(vfs, caller->thread, parent, leaf, rc == 0, out_info))
        return 0;
    if (rc != 0)
        return rc == -EIO ? refuse(vfs, parent, leaf, rc) : rc;
    return lookup_give(vfs, parent, leaf, &entry, site.view,
                       entry.read_only ? STORE_NAME_SECONDS : 0, out_info);
}

int vfs_lookup(struct vfs *vfs, const struct caller *caller, struct node *parent, const char *leaf,
               struct node_info *out_info)
{
    enum node_kind kind = reserved_kind(parent, leaf);
    if (kind != NODE_FOLDER)
        return look_up_reserved(vfs, parent, leaf, kind, out_info);
    if (parent->kind == NODE_SNAPSHOTS)
        return look_up_snapshot(vfs, parent, leaf, out_info);

    enum parked parked = parking_look(vfs, caller->thread, parent, leaf, out_info);
    if (parked == PARKED_HERE)
        return 0;
    edits_await(vfs, parent, leaf);
    return look_up_name(vfs, caller, parent, leaf, parked == PARKED_ELSEWHERE, out_info);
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
        entry = entry_of_journal(vfs);
    else if (node_is_folder(node) && node->kind != NODE_SNAPSHOT)
        fresh = entry_of_site(vfs, node, &entry) == 0 && entry.folder;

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
