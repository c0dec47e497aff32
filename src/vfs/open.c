/* Opening files. mark.h says what happens when an open leads to another node than the kernel's. */
#include "vfs/open.h"

#include "base/util.h"
#include "vfs/edit.h"
#include "vfs/lookup.h"
#include "vfs/mark.h"
#include "vfs/view.h"
#include "vfs/view_feeder.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

/* A file this small goes into the page cache with its open, since its cost is all round trips. */
#define SMALL_FILE (64 * KIB)

/*
 * So many reads of a large file bypass the page cache. Filling it leaves a second copy in memory,
 * and takes about as long as three later reads save.
 */
#define UNCACHED_READS 2

bool request_fits_blank_locked(const struct request *request, const struct content *current)
{
    const struct node *blank = request->blank;
    if (!blank || !node_is_blank(blank))
        return false;
    if (blank->kind == NODE_VIEW)
        return !current;
    if (request->flags & O_TRUNC || (current && current->entry.stamp == blank->entry.stamp))
        return true;
    /* A reader has no attempt left. An update may fail, since its tensor was replaced meanwhile. */
    if (request->repeated && !flags_write(request->flags))
        return true;
    /*
     * For another version a second attempt is better, since that brings the kernel its size. But
     * an offer would be served anew, and a thread that we cannot identify gets no parked handle.
     */
    return blank->entry.offered || (current && current->entry.served) ||
           request->caller->thread == 0;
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

static int node_for_reading_locked(struct vfs *vfs, const struct request *request,
                                   const struct content *current, struct node **out_node)
{
    if (!request->blank || !request_fits_blank_locked(request, current))
        return node_obtain(vfs, request->parent, request->leaf, NODE_VERSION, request->parent->view,
                           &current->entry, out_node);
    *out_node = node_retain(request->blank);
    request->blank->entry = current->entry;
    return 0;
}

static int open_for_reading(struct vfs *vfs, const struct request *request, struct handle *handle)
{
    struct content *current, *content = NULL;
    edits_await(vfs, request->parent, request->leaf);
    int rc = site_open(vfs, request->parent, request->leaf, provider_open, &current);

    vfs_lock(vfs);
    struct edit *edit =
        edit_seen_locked(vfs, request->caller->thread, request->parent, request->leaf, current);
    if (edit) {
        rc = edit_attach_locked(edit, handle);
    } else if (rc == 0) {
        struct node *node;
        rc = node_for_reading_locked(vfs, request, current, &node);
        if (rc == 0)
            content = add_reader_locked(handle, node, current);
        node_release(vfs, node, 1);
    }
    vfs_unlock(vfs);

    if (content)
        rc = start_reading(handle, content);
    content_release(current);
    return report_failure(vfs, request->parent, request->leaf, rc);
}

int open_name(struct vfs *vfs, const struct request *request, struct handle **out_handle)
{
    int rc = handle_new(request->caller, request->flags, out_handle);
    if (rc == 0)
        rc = (*out_handle)->writer ? open_for_writing(vfs, request, *out_handle)
                                   : open_for_reading(vfs, request, *out_handle);
    if (rc != 0) {
        handle_drop(vfs, *out_handle);
        *out_handle = NULL;
    }
    return rc;
}

/* Opens the name of `node`. If that is private and unused, it becomes what is opened. */
static int open_name_of(struct vfs *vfs, const struct caller *caller, struct node *node, int flags,
                        bool repeated, struct handle **out_handle)
{
    char leaf[NAME_MAX + 1];
    vfs_lock(vfs);
    snprintf(leaf, sizeof leaf, "%s", node->leaf->text);
    struct attributes attributes = node->entry.attributes;
    struct request request = {
        .caller = caller,
        .parent = node_retain(node->parent),
        .leaf = leaf,
        .flags = flags,
        /* A save must not fail because the name vanished since the lookup. */
        .attributes = flags & (O_TRUNC | O_APPEND) || node->kind == NODE_VIEW ? &attributes : NULL,
        .blank = node->is_private ? node : NULL,
        .repeated = repeated,
    };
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
    if (rc != 0)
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
    if (rc != 0)
        handle_drop(vfs, handle);
    *out_handle = rc == 0 ? handle : NULL;
    return rc;
}

static int ask_for_retry(struct vfs *vfs, const struct caller *caller, struct node *node, int flags)
{
    return mark_set(vfs, caller->thread, node, flags) < 0 ? -ENOMEM : -ESTALE;
}

/* An open that nothing has prepared for. It marks the thread if `node` turns out to be wrong. */
static int open_unprepared(struct vfs *vfs, const struct caller *caller, struct node *node,
                           int flags, bool repeated, struct handle **out_handle)
{
    vfs_lock(vfs);
    if (flags_write(flags))
        node_claim_for_writer(node, caller->thread);
    bool blank = node_is_blank(node);
    bool nameless = node->unlinked || (node->is_private && !blank);
    bool name_cached = node->name_cached;
    vfs_unlock(vfs);
    if (nameless && open_node(vfs, caller, node, flags, out_handle) == 0)
        return 0;
    if (flags & O_TRUNC && !blank)
        return ask_for_retry(vfs, caller, node, flags);

    int rc = open_name_of(vfs, caller, node, flags, repeated, out_handle);
    if (rc == -ENOENT && !name_cached && open_node(vfs, caller, node, flags, out_handle) == 0)
        return 0;
    if (rc != 0 || (*out_handle)->node == node)
        return rc;
    handle_abandon(vfs, *out_handle);
    return ask_for_retry(vfs, caller, node, flags);
}

static int open_asked(struct vfs *vfs, const struct caller *caller, struct node *node, int flags,
                      struct handle **out_handle)
{
    struct mark *mark = mark_take(vfs, caller->thread, node, flags);
    bool repeated = mark && mark->flags == flags;
    bool by_link = repeated && mark->asked == node && !mark->looked_up;
    int rc = 0;
    if (repeated && mark->parked && mark->parked->node == node) {
        *out_handle = mark->parked;
        mark->parked = NULL;
    } else if (views_will_open(vfs, node, flags)) {
        rc = views_open(vfs, caller, node, flags, out_handle);
    } else if (by_link || node->kind == NODE_ERRORS) {
        rc = open_node(vfs, caller, node, flags, out_handle);
    } else {
        mark_free(vfs, mark);
        rc = open_unprepared(vfs, caller, node, flags, repeated, out_handle);
        vfs_lock(vfs);
        node_note_opened(node, caller->thread);
        vfs_unlock(vfs);
        return rc;
    }
    mark_free(vfs, mark);
    return rc;
}

static enum caching caching_of(const struct handle *handle)
{
    const struct node *node = handle->node;
    if (node->kind == NODE_ERRORS)
        return CACHE_NEVER;
    if (node->kind == NODE_VIEW)
        return views_caching(handle);
    if (handle->edit)
        return handle_is_write_only(handle) ? CACHE_NEVER : CACHE_UNSAFE;
    if (handle->reader.content->entry.shared)
        return CACHE_UNSAFE;
    /* NumPy makes several small reads for each array, so a log gains from read-ahead. */
    uint64_t size = handle->reader.size;
    if (size / max_u64(handle->reader.content->entry.array_count, 1) <= SMALL_FILE)
        return CACHE_KEEP;
    return atomic_load(&node->bytes_read) / size >= UNCACHED_READS ? CACHE_KEEP : CACHE_AVOID;
}

static void hand_out(struct vfs *vfs, struct handle *handle, struct opened *out_opened)
{
    vfs_lock(vfs);
    handle->serial = ++vfs->handles_opened;
    LIST_INSERT_HEAD(&vfs->handles, handle, link);
    uint64_t size = handle->node->entry.size[handle->node->view];
    vfs_unlock(vfs);
    *out_opened = (struct opened){
        .handle = handle, .caching = caching_of(handle), .writes = handle->writer, .size = size};
    out_opened->preload = out_opened->caching == CACHE_KEEP && size > 0 && size <= SMALL_FILE &&
                          atomic_load(&handle->node->bytes_read) == 0;
}

int vfs_open(struct vfs *vfs, const struct caller *caller, struct node *node, int flags,
             struct opened *out_opened)
{
    vfs_lock(vfs);
    bool blank = node_is_blank(node);
    uint64_t told_size = node->entry.size[node->view];
    vfs_unlock(vfs);
    struct handle *handle;
    int rc = open_asked(vfs, caller, node, flags, &handle);
    if (rc == 0 && (rc = feeder_attach(vfs, handle)) < 0)
        handle_abandon(vfs, handle);
    if (rc != 0)
        return rc;
    if (node->kind == NODE_ERRORS)
        handle->cursor = journal_start(vfs->config.journal);
    hand_out(vfs, handle, out_opened);

    /* The kernel knows what a truncation leaves, but not what else a blank node has become. */
    if (blank && !(flags & O_TRUNC)) {
        out_opened->status_changed = true;
        out_opened->grew = out_opened->size > told_size;
        out_opened->preload = false;
        if (out_opened->caching == CACHE_KEEP)
            out_opened->caching = CACHE_AVOID;
    }
    return 0;
}

int vfs_create(struct vfs *vfs, const struct caller *caller, struct node *parent, const char *leaf,
               int flags, mode_t mode, struct node_info *out_info, struct opened *out_opened)
{
    mark_free(vfs, mark_take(vfs, caller->thread, NULL, flags));
    struct attributes attributes = attributes_for_new(vfs, caller, parent, mode, false);
    struct request request = {caller, parent, leaf, flags | O_CREAT, &attributes, NULL, false};
    struct handle *handle;
    int rc = views_check_new(vfs, parent, leaf);
    if (rc == 0)
        rc = open_name(vfs, &request, &handle);
    if (rc == 0 && (rc = feeder_attach(vfs, handle)) < 0)
        handle_abandon(vfs, handle);
    if (rc != 0)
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
    if (node->kind == NODE_VIEW)
        return refuse(vfs, node, NULL, error_set(EINVAL, "found a truncation of a view"));
    int rc = open_name_of(vfs, caller, node, O_WRONLY, false, &handle);
    if (rc == 0)
        rc = edit_truncate(vfs, handle, size);
    if (rc == 0)
        rc = vfs_flush(vfs, caller, handle);
    handle_drop(vfs, handle);
    return rc;
}
