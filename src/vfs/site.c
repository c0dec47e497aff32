#include "vfs/site.h"

#include "base/util.h"

#include <limits.h>
#include <string.h>

static void add_leaf(struct text *path, const char *leaf)
{
    text_add_string(path, leaf && path->size > 0 ? "/" : "");
    text_add_string(path, leaf ? leaf : "");
}

static int locate_locked(struct site *site, const struct node *node)
{
    const struct node *top = node;
    for (; top->kind <= NODE_FOLDER; top = top->parent)
        if (top->unlinked)
            return error_set(ENOENT, "it was removed");

    site->view = top->view;
    node_path(node, top, &site->path);
    if (top->kind == NODE_RAW)
        top = top->parent;
    if (top->kind == NODE_SNAPSHOT)
        text_add_string(&site->snapshot, top->leaf->text);
    return text_status(&site->snapshot);
}

int site_init(struct site *site, struct vfs *vfs, const struct node *node, const char *leaf)
{
    *site = (struct site){0};
    if (leaf && strlen(leaf) > NAME_MAX)
        return error_set(ENAMETOOLONG, "found a name of over %d bytes", NAME_MAX);
    vfs_lock(vfs);
    site->moves = vfs->moves;
    int rc = locate_locked(site, node);
    vfs_unlock(vfs);
    if (rc < 0)
        return rc;
    add_leaf(&site->path, leaf);
    rc = text_status(&site->path);
    if (rc < 0)
        return rc;

    /* If a node kept its snapshot open, that would go on taking space after it was dropped. */
    if (site->snapshot.data)
        return provider_snapshot_open(vfs->config.provider, site->snapshot.data, &site->provider);
    site->provider = npyfs_provider_retain(vfs->config.provider);
    return 0;
}

int site_init_writable(struct site *site, struct vfs *vfs, const struct node *node,
                       const char *leaf)
{
    int rc = site_init(site, vfs, node, leaf);
    if (rc < 0)
        return rc;
    if (site->snapshot.data || node->kind == NODE_SNAPSHOTS)
        rc = error_set(EROFS, "found a change to a snapshot, expected only reads");
    else if (reserved_kind(vfs->root, site->path.data) != NODE_FOLDER)
        rc = error_set(EPERM, "found a change to a reserved name, expected only reads");
    else
        rc = provider_writable(site->provider, site->path.data);
    return rc < 0 ? refuse(vfs, node, leaf, rc) : 0;
}

void site_deinit(struct site *site)
{
    npyfs_provider_release(site->provider);
    text_deinit(&site->path);
    text_deinit(&site->snapshot);
}

static bool is_being_renamed_locked(const struct vfs *vfs, const struct node *node)
{
    for (size_t i = 0; i < COUNT_OF(vfs->renaming); i++)
        if (vfs->renaming[i].parent &&
            node_has_name(node, vfs->renaming[i].parent, vfs->renaming[i].leaf))
            return true;
    return false;
}

bool site_has_moved(struct vfs *vfs, const struct site *site, const struct node *node)
{
    bool moved = false, moving = false;
    vfs_lock(vfs);
    for (; node->kind <= NODE_FOLDER; node = node->parent) {
        moved |= node->moved_at > site->moves || node->unlinked;
        moving |= is_being_renamed_locked(vfs, node);
    }
    vfs_unlock(vfs);
    if (moving) {
        pthread_rwlock_rdlock(&vfs->names);
        pthread_rwlock_unlock(&vfs->names);
    }
    return moved || moving;
}

int site_stat(struct vfs *vfs, const struct node *node, const char *leaf, struct entry *out_entry)
{
    for (;;) {
        struct site site;
        bool again = false;
        int rc = site_init(&site, vfs, node, leaf);
        if (rc == 0) {
            rc = provider_stat(site.provider, site.path.data, out_entry);
            again = site_has_moved(vfs, &site, node);
        }
        site_deinit(&site);
        if (!again)
            return rc;
    }
}

int site_open(struct vfs *vfs, const struct node *node, const char *leaf, open_fn *open,
              struct content **out_content)
{
    for (;;) {
        struct site site;
        bool again = false;
        *out_content = NULL;
        int rc = site_init(&site, vfs, node, leaf);
        if (rc == 0) {
            rc = open(site.provider, site.path.data, out_content);
            again = site_has_moved(vfs, &site, node);
        }
        site_deinit(&site);
        if (!again)
            return rc;
        content_release(*out_content);
    }
}

enum node_kind reserved_kind(const struct node *parent, const char *leaf)
{
    bool in_root = parent->kind == NODE_ROOT;
    if ((in_root || parent->kind == NODE_SNAPSHOT) && strcmp(leaf, ".raw") == 0)
        return NODE_RAW;
    if (in_root && strcmp(leaf, ".snapshots") == 0)
        return NODE_SNAPSHOTS;
    if (in_root && strcmp(leaf, ".errors") == 0)
        return NODE_ERRORS;
    return NODE_FOLDER;
}

int refuse(struct vfs *vfs, const struct node *node, const char *leaf, int rc)
{
    struct text path = {0};
    vfs_lock(vfs);
    node_path(node, NULL, &path);
    struct audience audience = {0};
    for (const struct node *folder = leaf ? node : node->parent; folder; folder = folder->parent) {
        const struct attributes *attributes = &folder->entry.attributes;
        audience_narrow(&audience, attributes->mode, attributes->uid, attributes->gid);
    }
    vfs_unlock(vfs);
    add_leaf(&path, leaf);
    journal_add(vfs->config.journal, audience, path.size > 0 ? path.data : ".", npyfs_last_error());
    text_deinit(&path);
    return rc;
}

int report_failure(struct vfs *vfs, const struct node *node, const char *leaf, int rc)
{
    static const int ordinary[] = {0,        -ENOENT, -EEXIST, -ENOTEMPTY,
                                   -ENOTDIR, -EISDIR, -EXDEV,  -EINTR};
    for (size_t i = 0; i < COUNT_OF(ordinary); i++)
        if (rc == ordinary[i])
            return rc;
    return refuse(vfs, node, leaf, rc);
}

int commit_change(struct vfs *vfs, const struct node *node, const char *leaf, struct change *change)
{
    int rc = provider_commit(vfs->config.provider, change, 1, NULL);
    vfs_lock(vfs);
    vfs->changes++;
    vfs_unlock(vfs);
    return report_failure(vfs, node, leaf, rc);
}
