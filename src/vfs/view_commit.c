/* Which closes and syncs commit what a feeder has taken. The static functions need its lock. */
#include "vfs/view_feeder_inside.h"

#include "base/process.h"
#include "base/util.h"
#include "vfs/edit.h"
#include "vfs/site.h"
#include "vfs/view_holder.h"

#include <stdlib.h>
#include <string.h>

/* np.savetxt makes an empty file before it writes, and that would hide the view. */
static void remove_empty_file(const struct site *site)
{
    struct entry entry;
    if (provider_stat(site->provider, site->path.data, &entry) < 0 || entry.folder ||
        entry.array_count > 0)
        return;
    struct change change = {
        .kind = CHANGE_REMOVE_FILE, .path = site->path.data, .expected_stamp = entry.stamp};
    (void)provider_commit(site->provider, &change, 1, NULL);
}

/* The feed for the handle's site. Its path is for free(). */
static int feed_init(struct feed *feed, const struct handle *handle, const struct site *site)
{
    struct view_name name;
    *feed = (struct feed){.provider = site->provider,
                          .kind = handle->feeder->kind,
                          .form = site->view,
                          .created = handle->feeder->created,
                          .stamp = handle->feeder->stamp};
    if (!view_name_parse(site->path.data, &name))
        return error_set(EINVAL, "found text or bytes in a file that was renamed, expected NPY");
    feed->index = name.index;
    return view_name_tensor_path(site->path.data, &name, &feed->path);
}

int feeder_check_lines(struct vfs *vfs, const struct handle *handle)
{
    const struct view_buffer *buffer = &handle->feeder->buffer;
    char lines[4 * KIB];
    if (handle->feeder->kind->measure || buffer->size > sizeof lines ||
        file_read_at(buffer->fd, 0, lines, buffer->size) < 0 || lines[buffer->size - 1] != '\n')
        return 0;
    struct site site;
    struct feed feed = {0};
    bool found =
        site_init(&site, vfs, handle->node, NULL) == 0 && feed_init(&feed, handle, &site) == 0;
    int rc = found ? feed_check_lines(&feed, lines, buffer->size) : 0;
    free(feed.path);
    site_deinit(&site);
    return rc;
}

static int commit_at(struct vfs *vfs, struct handle *handle, const struct site *site)
{
    struct feed feed;
    int rc = feed_init(&feed, handle, site);
    if (rc < 0)
        return rc;
    vfs_lock(vfs);
    struct attributes attributes = handle->node->entry.attributes;
    vfs_unlock(vfs);
    feed.attributes = &attributes;
    rc = view_buffer_commit(&handle->feeder->buffer, &feed);
    handle->feeder->created = feed.created;
    handle->feeder->stamp = feed.stamp;
    free(feed.path);
    if (rc == -ESTALE && !feed.index)
        return edit_error_stale();
    return rc;
}

static int commit(struct vfs *vfs, struct handle *handle)
{
    struct feeder *feeder = handle->feeder;
    int rc = feeder->state == FEEDER_UNDECIDED ? feeder_decide(vfs, handle, WRITE_AT, true) : 0;
    feeder->dirty = false;
    if (rc < 0)
        return feeder_refuse(vfs, handle, rc);
    if (feeder->buffer.size == 0)
        return 0;

    struct site site;
    pthread_rwlock_rdlock(&vfs->names);
    rc = site_init(&site, vfs, handle->node, NULL);
    if (rc == 0) {
        rc = commit_at(vfs, handle, &site);
        if (rc < 0)
            refuse(vfs, handle->node, NULL, rc);
        remove_empty_file(&site);
    } else {
        /* As on tmpfs, writing to a file that was removed is no error. */
        rc = rc == -ENOENT ? 0 : refuse(vfs, handle->node, NULL, rc);
    }
    pthread_rwlock_unlock(&vfs->names);
    site_deinit(&site);
    vfs_lock(vfs);
    vfs->changes++;
    vfs_unlock(vfs);
    return rc;
}

int feeder_flush(struct vfs *vfs, const struct caller *caller, struct handle *handle)
{
    struct feeder *feeder = handle->feeder;
    enum holder_state holder = HOLDER_ACTIVE;
    if (caller->thread == 0 || !process_has(handle->process, caller->thread)) {
        feeder->shared = true;
        /* For `a > x.txt`, bash lets the child open the file, but dash opens it itself. */
        if (process_has(feeder->last_writer, caller->thread) && holder_is_killed(caller->thread))
            holder = HOLDER_KILLED;
    } else if (feeder->dirty) {
        vfs_lock(vfs);
        uint64_t inode = node_number(handle->node);
        vfs_unlock(vfs);
        holder = holder_state(caller->thread, inode, feeder->shared);
    }
    pthread_mutex_lock(&feeder->lock);
    int rc = feeder->refusal;
    /* With EINTR, a writer that lives on would repeat its write for ever. */
    if (feeder->dirty && holder == HOLDER_KILLED)
        rc = feeder_refuse(vfs, handle,
                           error_set(ECANCELED, "its writer was killed, so it may be incomplete"));
    else if (feeder->dirty && holder == HOLDER_DONE)
        rc = commit(vfs, handle);
    pthread_mutex_unlock(&feeder->lock);
    return rc;
}

/* Only its size can tell that a view is complete before its writer is done. */
int feeder_fsync(struct vfs *vfs, struct handle *handle)
{
    struct feeder *feeder = handle->feeder;
    pthread_mutex_lock(&feeder->lock);
    const struct view_buffer *buffer = &feeder->buffer;
    int rc = feeder->refusal;
    if (feeder->dirty && buffer->size == feeder->view_size &&
        (buffer->mapped || ranges_cover(&buffer->written, 0, buffer->size)))
        rc = commit(vfs, handle);
    pthread_mutex_unlock(&feeder->lock);
    return rc;
}

void feeder_announce_release(struct vfs *vfs, struct handle *handle)
{
    struct feeder *feeder = handle->feeder;
    if (!feeder || !feeder->dirty)
        return;
    vfs_lock(vfs);
    if (!feeder->releasing)
        LIST_INSERT_HEAD(&vfs->feeders, feeder, link);
    feeder->releasing = handle->node;
    vfs_unlock(vfs);
}

void feeder_release(struct vfs *vfs, struct handle *handle)
{
    struct feeder *feeder = handle->feeder;
    if (!feeder)
        return;
    pthread_mutex_lock(&feeder->lock);
    if (feeder->dirty)
        commit(vfs, handle);
    pthread_mutex_unlock(&feeder->lock);

    vfs_lock(vfs);
    if (feeder->releasing) {
        LIST_REMOVE(feeder, link);
        pthread_cond_broadcast(&vfs->released);
    }
    vfs_unlock(vfs);
    view_buffer_deinit(&feeder->buffer);
    pthread_mutex_destroy(&feeder->lock);
    free(feeder);
    handle->feeder = NULL;
}

bool feeders_releasing_locked(struct vfs *vfs, const struct node *parent, const char *leaf)
{
    for (struct feeder *feeder = LIST_FIRST(&vfs->feeders); feeder;
         feeder = LIST_NEXT(feeder, link)) {
        const struct node *node = feeder->releasing;
        struct view_name name = {0};
        view_name_parse(node->leaf->text, &name);
        if (!parent || (node->parent == parent &&
                        (!leaf || strncmp(leaf, node->leaf->text, name.stem_size + 1) == 0)))
            return true;
    }
    return false;
}
