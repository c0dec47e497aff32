/* Modes, owners, times and extended attributes. */
#include "vfs/edit.h"

#include "base/clock.h"
#include "base/util.h"
#include "vfs/view.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XATTR_PREFIX "user.npyfs."

static void apply_locked(struct node *node, unsigned set, const struct attributes *values)
{
    struct attributes *attributes = &node->entry.attributes;
    if (set & SET_MODE)
        attributes->mode = values->mode;
    if (set & SET_UID)
        attributes->uid = values->uid;
    if (set & SET_GID)
        attributes->gid = values->gid;
    if (set & SET_ATIME)
        attributes->atime_ns = values->atime_ns;
    if (set & SET_MTIME)
        attributes->mtime_ns = values->mtime_ns;
    node->entry.ctime_ns = clock_now(CLOCK_REALTIME);
}

int vfs_setattr(struct vfs *vfs, struct node *node, unsigned set, const struct attributes *values)
{
    if (set == 0)
        return 0;
    /* A commit that ran meanwhile would lose the attributes that a draft is given. */
    pthread_rwlock_wrlock(&vfs->names);
    vfs_lock(vfs);
    struct edit *edit = node->edit;
    bool saved =
        !edit || (!edit->makes_name && (edit->state == EDIT_CLEAN || edit->state == EDIT_DONE));
    /* `cp -p` onto a view must not fail, and leaves the attributes of its tensor alone. */
    bool deferred = node->unlinked || !saved || (node->kind == NODE_VIEW && node->readers > 0);
    if (deferred && edit)
        edit->set |= set;
    vfs_unlock(vfs);

    int rc = 0;
    if (!deferred) {
        struct site site;
        rc = site_init_writable(&site, vfs, node, NULL);
        if (rc == 0 && node->kind == NODE_VIEW)
            rc = views_locate_tensor(&site);
        struct change change = {.kind = CHANGE_SET_ATTRIBUTES,
                                .path = site.path.data,
                                .set = set,
                                .attributes = *values};
        if (rc == 0)
            rc = commit_change(vfs, node, NULL, &change);
        site_deinit(&site);
    }
    vfs_lock(vfs);
    if (rc == 0)
        apply_locked(node, set, values);
    vfs_unlock(vfs);
    pthread_rwlock_unlock(&vfs->names);
    return rc;
}

/* The node's version if that is open, else what its name holds now, which may be a later one. */
static int content_of(struct vfs *vfs, struct node *node, struct content **out_content,
                      uint64_t *out_version)
{
    char leaf[NAME_MAX + 1];
    vfs_lock(vfs);
    bool pinned = node->content && !node->entry.shared;
    *out_content = pinned ? content_retain(node->content) : NULL;
    *out_version = node->entry.version;
    struct node *parent = node_retain(node->parent);
    snprintf(leaf, sizeof leaf, "%s", node->leaf->text);
    vfs_unlock(vfs);

    int rc = pinned ? 0 : site_open(vfs, parent, leaf, provider_peek, out_content);
    vfs_forget(vfs, parent, 1);
    if (rc == 0 && !pinned)
        *out_version = (*out_content)->entry.version;
    return rc;
}

/* -ENODATA if the file has none. */
static int first_array(struct vfs *vfs, struct node *node, npyfs_tensor **out_tensor,
                       uint64_t *out_version)
{
    enum node_kind kind = node->kind;
    if (kind != NODE_VERSION && kind != NODE_DRAFT)
        return -ENODATA;
    struct content *content;
    int rc = content_of(vfs, node, &content, out_version);
    if (rc != 0)
        return rc == -ENOENT && kind == NODE_DRAFT ? -ENODATA : rc;
    rc = content->entry.array_count > 0 ? content->ops->array(content, 0, out_tensor) : -ENODATA;
    content_release(content);
    return rc;
}

static int add_recipe(struct vfs *vfs, struct node *node, struct text *out)
{
    if (!vfs->config.recipe || !node_is_folder(node) || node->kind == NODE_SNAPSHOTS)
        return -ENODATA;
    /* Whoever asks is about to open the sources itself, and expects to find what it has closed. */
    edits_await(vfs, NULL, NULL);

    struct site site;
    char *encoded = NULL;
    int rc = site_init(&site, vfs, node, NULL);
    struct recipe recipe = *vfs->config.recipe;
    recipe.snapshot = site.snapshot.data;
    recipe.folder = site.path.size > 0 ? site.path.data : NULL;
    if (rc == 0)
        rc = recipe_encode(&recipe, &encoded);
    if (rc == 0)
        text_add_string(out, encoded);
    free(encoded);
    site_deinit(&site);
    return rc < 0 ? rc : text_status(out);
}

enum xattr {
    XATTR_DTYPE,
    XATTR_SHAPE,
    XATTR_VERSION
};
static const char *const xattr_names[] = {XATTR_PREFIX "dtype", XATTR_PREFIX "shape",
                                          XATTR_PREFIX "version"};

static int add_value(struct vfs *vfs, struct node *node, enum xattr xattr, struct text *out)
{
    npyfs_tensor *tensor;
    uint64_t version;
    int rc = first_array(vfs, node, &tensor, &version);
    if (rc != 0)
        return rc;
    const struct layout *layout = &tensor->layout;
    if (xattr == XATTR_DTYPE)
        text_add_string(out, dtype_label(layout->dtype));
    for (size_t i = 0; xattr == XATTR_SHAPE && i < layout->rank; i++)
        text_add_format(out, "%s%" PRId64, i > 0 ? "," : "", layout->shape[i]);
    if (xattr == XATTR_VERSION)
        text_add_format(out, "%" PRIu64, version);
    npyfs_tensor_release(tensor);
    return text_status(out);
}

int vfs_getxattr(struct vfs *vfs, struct node *node, const char *name, struct text *out)
{
    if (strcmp(name, RECIPE_XATTR) == 0)
        return add_recipe(vfs, node, out);
    for (size_t i = 0; i < COUNT_OF(xattr_names); i++)
        if (strcmp(name, xattr_names[i]) == 0)
            return add_value(vfs, node, (enum xattr)i, out);
    /* Told that labels and ACLs are unsupported, `ls -l` stops asking for each file. */
    return strncmp(name, "user.", 5) == 0 ? -ENODATA : -EOPNOTSUPP;
}

int vfs_listxattr(struct vfs *vfs, struct node *node, struct text *out)
{
    vfs_lock(vfs);
    bool has_array = node->kind == NODE_VERSION && node->entry.array_count > 0;
    vfs_unlock(vfs);
    for (size_t i = 0; has_array && i < COUNT_OF(xattr_names); i++)
        text_add(out, xattr_names[i], strlen(xattr_names[i]) + 1);
    return text_status(out);
}

int vfs_changexattr(const char *name)
{
    /* Ours follow from the content, but `cp -a` and `rsync -X` bring them back with a dump. */
    return strncmp(name, XATTR_PREFIX, strlen(XATTR_PREFIX)) == 0 ? 0 : -EOPNOTSUPP;
}
