/* Making, removing and moving names. Open drafts follow their name, as open files do on tmpfs. */
#include "vfs/edit.h"

#include "provider/name.h"
#include "vfs/lookup.h"

#include <stdio.h>
#include <string.h>

/* One side of a rename. */
struct end {
    struct node *parent;
    struct leaf *leaf;
    struct site site;
    bool exists;
    struct entry entry;
};

static int change_snapshot(struct vfs *vfs, struct node *parent, const char *leaf, bool make)
{
    edits_await(vfs, NULL, NULL);
    int rc = make ? provider_snapshot_make(vfs->config.provider, leaf)
                  : provider_snapshot_drop(vfs->config.provider, leaf);
    return report_failure(vfs, parent, leaf, rc);
}

static bool has_draft(struct vfs *vfs, const struct node *parent, const char *leaf)
{
    vfs_lock(vfs);
    struct node *node = NULL;
    while ((node = node_next(vfs, parent, leaf, node)))
        if (node->edit && edit_state_has_writers(node->edit->state))
            break;
    vfs_unlock(vfs);
    return node;
}

int vfs_mkdir(struct vfs *vfs, const struct caller *caller, struct node *parent, const char *leaf,
              mode_t mode, struct node_info *out_info)
{
    if (parent->kind == NODE_SNAPSHOTS) {
        int rc = change_snapshot(vfs, parent, leaf, true);
        return rc < 0 ? rc : vfs_lookup(vfs, caller, parent, leaf, out_info);
    }
    if (has_draft(vfs, parent, leaf))
        return -EEXIST;

    struct site site;
    pthread_rwlock_rdlock(&vfs->names);
    int rc = site_init_writable(&site, vfs, parent, leaf);
    struct change change = {.kind = CHANGE_MAKE_FOLDER,
                            .path = site.path.data,
                            .set = SET_MODE | SET_UID | SET_GID,
                            .attributes = attributes_for_new(vfs, caller, parent, mode, true)};
    if (rc == 0)
        rc = commit_change(vfs, parent, leaf, &change);
    if (rc == 0)
        rc = lookup_give(vfs, caller->thread, parent, leaf, &change.result, 0, out_info);
    site_deinit(&site);
    pthread_rwlock_unlock(&vfs->names);
    return rc;
}

/* Whether a folder holds drafts, which its provider knows nothing of. */
static bool holds_drafts(struct vfs *vfs, const struct node *parent, const char *leaf)
{
    vfs_lock(vfs);
    struct edit *edit = LIST_FIRST(&vfs->edits);
    for (; edit; edit = LIST_NEXT(edit, link))
        if (edit_state_has_writers(edit->state) && !edit->node->unlinked &&
            !edit->node->parent->unlinked && node_has_name(edit->node->parent, parent, leaf))
            break;
    vfs_unlock(vfs);
    return edit;
}

static void unlink_nodes_locked(struct vfs *vfs, const struct node *parent, const char *leaf,
                                bool drafts_too)
{
    for (struct node *node = NULL; (node = node_next(vfs, parent, leaf, node));)
        node->unlinked = drafts_too || node->kind != NODE_DRAFT;
}

static int remove_name(struct vfs *vfs, const struct caller *caller, struct node *parent,
                       const char *leaf, enum change_kind kind)
{
    struct site site;
    pthread_rwlock_wrlock(&vfs->names);
    int rc = site_init_writable(&site, vfs, parent, leaf);
    if (rc == 0 && holds_drafts(vfs, parent, leaf))
        rc = -ENOTEMPTY;
    if (rc == 0)
        rc = commit_change(vfs, parent, leaf,
                           &(struct change){.kind = kind, .path = site.path.data});

    vfs_lock(vfs);
    if (rc == 0)
        unlink_nodes_locked(vfs, parent, leaf, true);
    struct edit *edit =
        rc == -ENOENT && caller ? edit_seen_locked(vfs, caller->thread, parent, leaf, false) : NULL;
    if (edit) {
        edit->node->unlinked = true;
        rc = 0;
    }
    vfs_unlock(vfs);
    pthread_rwlock_unlock(&vfs->names);
    site_deinit(&site);
    edits_expire(vfs, false);
    return rc;
}

int vfs_rmdir(struct vfs *vfs, struct node *parent, const char *leaf)
{
    if (parent->kind == NODE_SNAPSHOTS)
        return change_snapshot(vfs, parent, leaf, false);
    edits_await(vfs, NULL, NULL);
    return remove_name(vfs, NULL, parent, leaf, CHANGE_REMOVE_FOLDER);
}

int vfs_unlink(struct vfs *vfs, const struct caller *caller, struct node *parent, const char *leaf)
{
    edits_await(vfs, parent, leaf);
    return remove_name(vfs, caller, parent, leaf, CHANGE_REMOVE_FILE);
}

static int end_init(struct end *end, struct vfs *vfs, struct node *parent, const char *leaf)
{
    *end = (struct end){.parent = parent, .leaf = leaf_new(leaf)};
    int rc = end->leaf ? site_init_writable(&end->site, vfs, parent, leaf) : error_no_memory();
    if (rc < 0)
        return rc;
    rc = provider_stat(end->site.provider, end->site.path.data, &end->entry);
    end->exists = rc == 0;
    return rc == -ENOENT ? 0 : rc;
}

static void end_deinit(struct end *end, struct vfs *vfs)
{
    site_deinit(&end->site);
    vfs_lock(vfs);
    leaf_release(end->leaf);
    vfs_unlock(vfs);
}

static bool holds_arrays(const struct end *end)
{
    return end->exists && (end->entry.folder || end->entry.array_count > 0);
}

/* The draft to move when a name holds no array yet, since it is missing or an empty file. */
static struct edit *sole_draft_locked(struct vfs *vfs, pid_t thread, const struct end *from)
{
    if (!from->exists)
        return edit_seen_locked(vfs, thread, from->parent, from->leaf->text, false);
    if (holds_arrays(from))
        return NULL;
    for (struct node *node = NULL; (node = node_next(vfs, from->parent, from->leaf->text, node));)
        if (node->edit && edit_is_live_locked(node->edit) &&
            !edit_state_is_refused(node->edit->state))
            return node->edit;
    return NULL;
}

/* Gives a draft another name. What that name holds stays as it is until the draft commits. */
static int rename_draft(struct vfs *vfs, struct edit *edit, struct end *from, struct end *to)
{
    vfs_lock(vfs);
    bool refused = edit_state_is_refused(edit->state);
    vfs_unlock(vfs);
    if (refused && holds_arrays(to))
        return refuse(vfs, to->parent, to->leaf->text,
                      error_set(EINVAL, "found a refused file renamed onto it, expected an array"));
    if (from->exists) {
        struct change change = {.kind = CHANGE_REMOVE_FILE, .path = from->site.path.data};
        int rc = commit_change(vfs, from->parent, from->leaf->text, &change);
        if (rc < 0)
            return rc;
    }
    vfs_lock(vfs);
    node_move(vfs, edit->node, to->parent, to->leaf);
    if (from->exists)
        unlink_nodes_locked(vfs, from->parent, from->leaf->text, false);
    edit->makes_name = true;
    edit->stamp = 0;
    edit->over = stamp_of_arrays(to->exists ? &to->entry : NULL);
    if (edit->kind == EDIT_FIRST_APPEND)
        edit->kind = EDIT_UPDATE;
    edit->set |= SET_MODE | SET_UID | SET_GID;
    vfs_unlock(vfs);
    return 0;
}

static void move_nodes_locked(struct vfs *vfs, const struct node *parent, const char *leaf,
                              struct node *new_parent, struct leaf *new_leaf)
{
    for (struct node *node; (node = node_next(vfs, parent, leaf, NULL));)
        node_move(vfs, node, new_parent, new_leaf);
}

static int rename_entry(struct vfs *vfs, struct end *from, struct end *to, unsigned flags)
{
    bool exchange = flags & RENAME_EXCHANGE;
    if (!exchange && holds_drafts(vfs, to->parent, to->leaf->text))
        return -ENOTEMPTY;
    struct leaf *aside = leaf_new("/");
    if (!aside)
        return error_no_memory();
    struct change change = {
        .kind = CHANGE_RENAME,
        .flags =
            (exchange ? CHANGE_EXCHANGE : 0) | (flags & RENAME_NOREPLACE ? CHANGE_EXCLUSIVE : 0),
        .path = from->site.path.data,
        .target = to->site.path.data,
    };
    /* From the commit until the nodes have moved, their paths are wrong: see site_has_moved(). */
    vfs_lock(vfs);
    vfs->renaming[0] = (struct name){from->parent, from->leaf->text};
    vfs->renaming[1] = (struct name){to->parent, to->leaf->text};
    vfs_unlock(vfs);
    int rc = commit_change(vfs, to->parent, to->leaf->text, &change);

    vfs_lock(vfs);
    vfs->renaming[0] = vfs->renaming[1] = (struct name){0};
    if (rc == 0) {
        if (exchange)
            move_nodes_locked(vfs, to->parent, to->leaf->text, to->parent, aside);
        else
            unlink_nodes_locked(vfs, to->parent, to->leaf->text, false);
        move_nodes_locked(vfs, from->parent, from->leaf->text, to->parent, to->leaf);
        move_nodes_locked(vfs, to->parent, aside->text, from->parent, from->leaf);
    }
    leaf_release(aside);
    vfs_unlock(vfs);
    return rc;
}

static int rename_ends(struct vfs *vfs, pid_t thread, struct end *from, struct end *to,
                       unsigned flags)
{
    if (strcmp(from->site.path.data, to->site.path.data) == 0)
        return 0; /* the same name, seen through .raw */
    if (flags & RENAME_NOREPLACE && to->exists)
        return -EEXIST;

    vfs_lock(vfs);
    struct edit *edit = flags & RENAME_EXCHANGE ? NULL : sole_draft_locked(vfs, thread, from);
    if (edit)
        edit->holds++;
    vfs_unlock(vfs);
    if (!edit)
        return rename_entry(vfs, from, to, flags);
    int rc = rename_draft(vfs, edit, from, to);
    edit_drop(vfs, edit);
    return rc;
}

int vfs_rename(struct vfs *vfs, const struct caller *caller, struct node *parent, const char *leaf,
               struct node *new_parent, const char *new_leaf, unsigned flags)
{
    if (flags & ~(unsigned)(RENAME_NOREPLACE | RENAME_EXCHANGE))
        return -EINVAL;
    edits_await(vfs, parent, leaf);
    edits_await(vfs, new_parent, new_leaf);

    struct end from, to = {0};
    pthread_rwlock_wrlock(&vfs->names);
    int rc = end_init(&from, vfs, parent, leaf);
    if (rc == 0)
        rc = end_init(&to, vfs, new_parent, new_leaf);
    if (rc == 0)
        rc = rename_ends(vfs, caller->thread, &from, &to, flags);
    pthread_rwlock_unlock(&vfs->names);
    end_deinit(&from, vfs);
    end_deinit(&to, vfs);
    return rc;
}
