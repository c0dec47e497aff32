/*
 * Opening, reading and releasing files.
 *
 * The kernel opens a node, but which node is right depends on the flags, which a lookup does not
 * carry. So an open is carried out on the name. If that leads to another node, the handle is parked
 * and the answer is ESTALE. The kernel then repeats the lookup and the open, and as the handle
 * exists already, no commit in between can spoil this second and last attempt.
 */
#include "vfs/edit.h"

#include "base/clock.h"
#include "base/util.h"
#include "vfs/lookup.h"
#include "vfs/process.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* The page cache fetches a file this small in one request, where numpy.load would make three. */
#define SMALL_FILE (64 * KIB)

static int handle_new(const struct caller *caller, int flags, struct handle **out_handle)
{
    struct handle *handle = *out_handle = calloc(1, sizeof *handle);
    if (!handle)
        return error_no_memory();
    refs_init(&handle->refs);
    handle->flags = flags;
    handle->thread = caller->thread;
    handle->writer = (flags & O_ACCMODE) != O_RDONLY || flags & (O_TRUNC | O_CREAT);
    if (handle->writer)
        handle->process = process_of(caller->thread);
    return 0;
}

void handle_drop(struct vfs *vfs, struct handle *handle)
{
    if (!handle || !refs_drop(&handle->refs))
        return;
    if (handle->edit && handle->writer)
        edit_release(vfs, handle);
    if (handle->edit)
        edit_drop(vfs, handle->edit);

    vfs_lock(vfs);
    if (handle->node && handle->node->kind == NODE_VERSION && --handle->node->readers == 0)
        handle->node->content = NULL;
    node_release(vfs, handle->node, 1);
    node_release(vfs, handle->asked, 1);
    vfs_unlock(vfs);
    reader_deinit(&handle->reader);
    free(handle);
}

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

static int open_name(struct vfs *vfs, const struct request *request, struct handle **out_handle)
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

static void park(struct vfs *vfs, struct handle *handle, struct node *asked)
{
    handle->parked_ns = clock_now(CLOCK_MONOTONIC);
    vfs_lock(vfs);
    handle->asked = node_retain(asked);
    LIST_INSERT_HEAD(&vfs->parked, handle, link);
    vfs_unlock(vfs);
}

/* Takes a thread's parked handle. Threads that we cannot tell apart get only one that fits. */
static struct handle *unpark(struct vfs *vfs, pid_t thread, const struct node *node, int flags)
{
    vfs_lock(vfs);
    struct handle *handle = LIST_FIRST(&vfs->parked);
    for (; handle; handle = LIST_NEXT(handle, link)) {
        bool fits = handle->flags == flags &&
                    (handle->node == node || (handle->asked == node && node->edit));
        if (handle->thread == thread && (thread != 0 || fits)) {
            LIST_REMOVE(handle, link);
            break;
        }
    }
    vfs_unlock(vfs);
    return handle;
}

struct node *parked_node_locked(struct vfs *vfs, pid_t thread, const struct node *parent,
                                const char *leaf)
{
    for (struct handle *handle = LIST_FIRST(&vfs->parked); handle; handle = LIST_NEXT(handle, link))
        if (handle->thread == thread && node_has_name(handle->node, parent, leaf))
            return handle->node;
    return NULL;
}

/* An open that never reached its process leaves no file behind. */
static void abandon(struct vfs *vfs, struct handle *handle)
{
    vfs_lock(vfs);
    if (handle && handle->edit && handle->edit->holds == 1 && !handle->edit->dirty)
        handle->node->unlinked = true;
    vfs_unlock(vfs);
    handle_drop(vfs, handle);
}

bool parked_expire(struct vfs *vfs, int64_t before_ns)
{
    for (;;) {
        vfs_lock(vfs);
        struct handle *handle = LIST_FIRST(&vfs->parked);
        while (handle && handle->parked_ns >= before_ns &&
               (handle->thread == 0 || process_exists(handle->thread)))
            handle = LIST_NEXT(handle, link);
        if (handle)
            LIST_REMOVE(handle, link);
        bool remain = !LIST_EMPTY(&vfs->parked);
        vfs_unlock(vfs);
        if (!handle)
            return remain;
        abandon(vfs, handle);
    }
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
    LIST_INSERT_HEAD(&vfs->handles, handle, link);
    vfs_unlock(vfs);
    *out_opened = (struct opened){handle, caching_of(handle), handle->writer};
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
    /* Either the node is open elsewhere, or the kernel's second attempt creates or misses it. */
    if (rc == -ENOENT && !name_cached)
        return open_node(vfs, caller, node, flags, out_handle);
    if (rc < 0 || (*out_handle)->node == node)
        return rc;
    park(vfs, *out_handle, node);
    return -ESTALE;
}

int vfs_open(struct vfs *vfs, const struct caller *caller, struct node *node, int flags,
             struct opened *out_opened)
{
    int rc = 0;
    struct handle *handle = unpark(vfs, caller->thread, node, flags);
    if (!handle || handle->node != node || handle->flags != flags) {
        /* A second attempt that finds the same node came by a link to it, not by its name. */
        bool by_link = handle && handle->asked == node;
        abandon(vfs, handle);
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
        abandon(vfs, handle);
        return -EACCES;
    }
    hand_out(vfs, handle, out_opened);
    return 0;
}

void vfs_release(struct vfs *vfs, struct handle *handle)
{
    vfs_lock(vfs);
    LIST_REMOVE(handle, link);
    vfs_unlock(vfs);
    handle_drop(vfs, handle);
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
