/* Opening files. An open is carried out on the name, which may lead to another node. */
#include "vfs/edit.h"

#include "base/util.h"
#include "vfs/lookup.h"
#include "vfs/parking.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

/* A file this small goes into the page cache with its open, since its cost is all round trips. */
#define SMALL_FILE (64 * KIB)

/* The readers of a node share one content, which their references keep. Returns a new one. */
static struct content *add_reader_locked(struct handle *handle, struct node *node,
                                         struct content *content)
{
    handle->node = node_retain(node);
    if (node->readers++ == 0)
        node->content = content;
    return content_retain(node->content);
}

/* Takes over the reference. */
static int start_reading(struct handle *handle, struct content *content)
{
    int rc = reader_init(&handle->reader, content, handle->node->view);
    content_release(content);
    return rc;
}

static int open_for_reading(struct vfs *vfs, const struct request *request, struct handle *handle)
{
    struct site site;
    struct content *current = NULL, *content = NULL;
    edits_await(vfs, request->parent, request->leaf);
    int rc = site_init(&site, vfs, request->parent, request->leaf);
    if (rc == 0)
        rc = provider_open(site.provider, site.path.data, &current);

    vfs_lock(vfs);
    struct edit *edit =
        edit_seen_locked(vfs, request->caller->thread, request->parent, request->leaf, current);
    if (edit) {
        rc = edit_attach_locked(edit, handle);
    } else if (rc == 0) {
        struct node *node;
        rc = node_obtain(vfs, request->parent, request->leaf, NODE_VERSION, site.view,
                         &current->entry, &node);
        if (rc == 0)
            content = add_reader_locked(handle, node, current);
        node_release(vfs, node, 1);
    }
    vfs_unlock(vfs);

    if (content)
        rc = start_reading(handle, content);
    content_release(current);
    site_deinit(&site);
    return rc == -EIO ? refuse(vfs, request->parent, request->leaf, rc) : rc;
}

int open_name(struct vfs *vfs, const struct request *request, struct handle **out_handle)
{
    int rc = handle_new(request->caller, request->flags, out_handle);
    if (rc == 0)
        rc = (*out_handle)->writer ? edit_open(vfs, request, *out_handle)
                                   : open_for_reading(vfs, request, *out_handle);
    if (rc < 0) {
        handle_drop(vfs, *out_handle);
        *out_handle = NULL;
    }
    return rc;
}

/* Opens whatever the name of `node` means to the caller now, which may be another node. */
static int open_current(struct vfs *vfs, const struct caller *caller, struct node *node, int flags,
                        struct handle **out_handle)
{
    char leaf[NAME_MAX + 1];
    vfs_lock(vfs);
    snprintf(leaf, sizeof leaf, "%s", node->leaf->text);
    struct attributes attributes = node->entry.attributes;
    /* A save must not fail because the name vanished since the lookup. */
    struct request request = {caller, node_retain(node->parent), leaf, flags,
                              flags & (O_TRUNC | O_APPEND) ? &attributes : NULL};
    vfs_unlock(vfs);
    int rc = open_name(vfs, &request, out_handle);
    vfs_forget(vfs, request.parent, 1);
    return rc;
}

/* Opens this very node, as /dev/stdout and /proc/PID/fd do. -ESTALE if nothing keeps it alive. */
static int open_node(struct vfs *vfs, const struct caller *caller, struct node *node, int flags,
                     struct handle **out_handle)
{
    struct handle *handle;
    int rc = handle_new(caller, flags, &handle);
    if (rc < 0)
        return rc;

    struct content *content = NULL;
    vfs_lock(vfs);
    if (node->edit && (!handle->writer || node->edit->writers > 0))
        rc = edit_attach_locked(node->edit, handle);
    else if (node->content && !handle->writer)
        content = add_reader_locked(handle, node, node->content);
    else if (node->kind == NODE_ERRORS && !handle->writer)
        handle->node = node_retain(node);
    else
        rc = node->kind == NODE_ERRORS ? -EACCES : -ESTALE;
    vfs_unlock(vfs);

    if (content)
        rc = start_reading(handle, content);
    if (rc == 0 && flags & O_TRUNC)
        rc = edit_truncate(vfs, handle, 0);
    if (rc < 0)
        handle_drop(vfs, handle);
    *out_handle = rc < 0 ? NULL : handle;
    return rc;
}

static enum caching caching_of(const struct handle *handle)
{
    const struct node *node = handle->node;
    if (node->kind == NODE_ERRORS)
        return CACHE_NEVER;
    if (handle->edit)
        return (handle->flags & O_ACCMODE) == O_WRONLY ? CACHE_NEVER : CACHE_UNSAFE;
    if (handle->reader.content->entry.shared)
        return CACHE_UNSAFE;
    /* Reading a model once must not leave a second copy of it in memory. */
    uint64_t size = handle->reader.size;
    return size <= SMALL_FILE || atomic_load(&node->bytes_read) >= size ? CACHE_KEEP : CACHE_AVOID;
}

static void hand_out(struct vfs *vfs, struct handle *handle, struct opened *out_opened)
{
    vfs_lock(vfs);
    handle->serial = ++vfs->handles_opened;
    LIST_INSERT_HEAD(&vfs->handles, handle, link);
    vfs_unlock(vfs);
    *out_opened = (struct opened){handle, caching_of(handle), handle->writer, 0};
    if (out_opened->caching == CACHE_KEEP && atomic_load(&handle->node->bytes_read) == 0)
        out_opened->preload = handle->reader.size;
}

static int open_first(struct vfs *vfs, const struct caller *caller, struct node *node, int flags,
                      struct handle **out_handle)
{
    vfs_lock(vfs);
    bool unlinked = node->unlinked, name_cached = node->name_cached;
    vfs_unlock(vfs);
    if (unlinked && open_node(vfs, caller, node, flags, out_handle) == 0)
        return 0;

    int rc = open_current(vfs, caller, node, flags, out_handle);
    if (rc == -ENOENT && !name_cached && open_node(vfs, caller, node, flags, out_handle) == 0)
        return 0;
    if (rc < 0 || (*out_handle)->node == node)
        return rc;
    parking_add(vfs, *out_handle, node);
    return -ESTALE;
}

int vfs_open(struct vfs *vfs, const struct caller *caller, struct node *node, int flags,
             struct opened *out_opened)
{
    int rc = 0;
    struct handle *handle = parking_take(vfs, caller->thread, node, flags);
    if (!handle || handle->node != node || handle->flags != flags) {
        /* A second attempt that finds the same node came by a link to it, not by its name. */
        bool by_link = handle && handle->asked == node;
        handle_abandon(vfs, handle);
        rc = by_link || node->kind == NODE_ERRORS ? open_node(vfs, caller, node, flags, &handle)
                                                  : open_first(vfs, caller, node, flags, &handle);
    }
    if (rc < 0)
        return rc;
    if (node->kind == NODE_ERRORS)
        handle->origin = journal_extent(vfs->config.journal).origin;
    hand_out(vfs, handle, out_opened);
    return 0;
}

int vfs_create(struct vfs *vfs, const struct caller *caller, struct node *parent, const char *leaf,
               int flags, mode_t mode, struct node_info *out_info, struct opened *out_opened)
{
    if (caller->thread != 0)
        handle_abandon(vfs, parking_take(vfs, caller->thread, NULL, 0));
    struct attributes attributes = attributes_for_new(vfs, caller, parent, mode, false);
    struct request request = {caller, parent, leaf, flags | O_CREAT, &attributes};
    struct handle *handle;
    int rc = open_name(vfs, &request, &handle);
    if (rc < 0)
        return rc;

    vfs_lock(vfs);
    node_describe(handle->node, out_info);
    /* The name may have appeared since the lookup, and then the kernel has checked no mode. */
    const struct stat *status = &out_info->status;
    bool allowed = caller->uid == 0 || caller->uid == status->st_uid ||
                   status->st_mode & (caller->gid == status->st_gid ? S_IWGRP : S_IWOTH);
    if (allowed)
        node_retain(handle->node);
    vfs_unlock(vfs);
    if (!allowed) {
        handle_abandon(vfs, handle);
        return -EACCES;
    }
    hand_out(vfs, handle, out_opened);
    return 0;
}

int vfs_truncate(struct vfs *vfs, const struct caller *caller, struct node *node,
                 struct handle *handle, uint64_t size)
{
    if (handle)
        return edit_truncate(vfs, handle, size);
    int rc = open_current(vfs, caller, node, O_WRONLY, &handle);
    if (rc == 0)
        rc = edit_truncate(vfs, handle, size);
    if (rc == 0)
        rc = vfs_flush(vfs, caller, handle);
    handle_drop(vfs, handle);
    return rc;
}
