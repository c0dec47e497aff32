/* What a writer's requests do to its feeder. view_commit.c has the closes. */
#include "vfs/view_feeder_inside.h"

#include "base/process.h"
#include "base/util.h"
#include "text/read.h"
#include "vfs/edit.h"
#include "vfs/view.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const struct view_kind *writable_kind(struct vfs *vfs, const struct node *node)
{
    struct view_name name;
    vfs_lock(vfs);
    bool is_view = view_name_parse(node->leaf->text, &name);
    vfs_unlock(vfs);
    return is_view && name.kind->parse ? name.kind : NULL;
}

static int feeder_new(struct handle *handle, const struct view_kind *kind)
{
    struct feeder *feeder = handle->feeder = calloc(1, sizeof *feeder);
    if (!feeder)
        return error_no_memory();
    pthread_mutex_init(&feeder->lock, NULL);
    feeder->kind = kind;
    feeder->view_size = VIEW_SIZE_UNKNOWN;
    feeder->buffer.fd = -1;
    return 0;
}

static void show_size(struct vfs *vfs, const struct handle *handle)
{
    vfs_lock(vfs);
    handle->node->entry.size[handle->node->view] = handle->feeder->buffer.size;
    vfs_unlock(vfs);
}

static int refuse_append(void)
{
    return error_set(EINVAL, "found an append, expected the whole tensor or slice to be written");
}

/* Makes the buffer; with `keep`, as a copy of the view. */
static int start_buffer(struct vfs *vfs, struct handle *handle, bool keep)
{
    struct feeder *feeder = handle->feeder;
    struct site site;
    struct entry entry;
    struct view *view = NULL;
    int rc = site_init(&site, vfs, handle->node, NULL);
    if (rc == 0)
        rc = view_buffer_open(&feeder->buffer, site.provider);
    if (rc == 0 && keep)
        rc = view_open(site.provider, site.path.data, site.view, &entry, &view);
    if (view) {
        feeder->stamp = entry.stamp;
        rc = view_buffer_add_view(&feeder->buffer, view);
    }
    if (rc == 0 && feeder->kind->measure &&
        view_stat(site.provider, site.path.data, site.view, &entry) == 0)
        feeder->view_size = entry.size[site.view];
    view_release(view);
    site_deinit(&site);
    feeder->state = FEEDER_FEEDING;
    return rc;
}

int feeder_open(struct vfs *vfs, struct handle *handle)
{
    struct site site;
    int rc = site_init_writable(&site, vfs, handle->node, NULL);
    site_deinit(&site);
    if (rc < 0)
        return rc;
    const struct view_kind *kind = writable_kind(vfs, handle->node);
    if (!kind)
        rc = error_set(EACCES, "found a change to a view that can only be read");
    else
        rc = handle->flags & O_APPEND ? refuse_append() : feeder_new(handle, kind);
    if (rc == 0)
        rc = start_buffer(vfs, handle, !(handle->flags & O_TRUNC));
    if (rc == 0)
        show_size(vfs, handle);
    return report_failure(vfs, handle->node, NULL, rc);
}

int feeder_attach(struct vfs *vfs, struct handle *handle)
{
    if (!handle->edit || !handle->writer || vfs->config.views.off)
        return 0;
    vfs_lock(vfs);
    bool has_arrays = handle->edit->over != 0;
    vfs_unlock(vfs);
    const struct view_kind *kind = has_arrays ? NULL : writable_kind(vfs, handle->node);
    return kind ? feeder_new(handle, kind) : 0;
}

bool feeder_takes_writes(const struct handle *handle)
{
    return handle->feeder && handle->feeder->state != FEEDER_ASIDE;
}

bool feeder_takes_all(const struct handle *handle)
{
    return handle->feeder && handle->feeder->state == FEEDER_FEEDING;
}

void vfs_note_writer(const struct caller *caller, struct handle *handle)
{
    if (feeder_takes_writes(handle) && !process_has(handle->feeder->last_writer, caller->thread))
        handle->feeder->last_writer = process_of(caller->thread);
}

/* The functions from here to the next note need feeder->lock. */

int feeder_refuse(struct vfs *vfs, struct handle *handle, int rc)
{
    handle->feeder->dirty = false;
    return handle->feeder->refusal = refuse(vfs, handle->node, NULL, rc);
}

/* Abandons the draft, unless it has arrays or bytes, or a rename has made it another name's. */
static bool take_over(struct vfs *vfs, struct handle *handle, uint64_t *out_size)
{
    struct edit *edit = handle->edit;
    pthread_mutex_lock(&edit->lock);
    vfs_lock(vfs);
    bool unused = edit->over == 0 && edit->draft.present.count == 0 && edit->held_back == 0;
    vfs_unlock(vfs);
    unused = unused && writable_kind(vfs, handle->node) == handle->feeder->kind;
    if (unused)
        edit_abandon(vfs, handle);
    *out_size = edit->draft.size;
    pthread_mutex_unlock(&edit->lock);
    return unused;
}

static int step_aside(struct vfs *vfs, struct handle *handle, enum write_mode mode)
{
    vfs_lock(vfs);
    bool abandoned = handle->edit->state == EDIT_DROPPED;
    vfs_unlock(vfs);
    if (abandoned)
        return error_set(EINVAL, "found NPY in a file that another descriptor writes text to");
    handle->feeder->state = FEEDER_ASIDE;
    return vfs_write(vfs, handle, mode, 0, NPY_MAGIC, handle->feeder->magic_held);
}

int feeder_decide(struct vfs *vfs, struct handle *handle, enum write_mode mode, bool can)
{
    struct feeder *feeder = handle->feeder;
    uint64_t size;
    if (!can || !take_over(vfs, handle, &size))
        return step_aside(vfs, handle, mode);
    int rc = start_buffer(vfs, handle, false);
    /* A file is given its size before it is mapped. */
    if (rc == 0 && mode == WRITE_MAPPED)
        rc = view_buffer_resize(&feeder->buffer, size);
    if (rc == 0 && mode == WRITE_APPEND)
        rc = refuse_append();
    if (rc == 0 && feeder->magic_held > 0)
        rc = view_buffer_write(&feeder->buffer, 0, NPY_MAGIC, feeder->magic_held);
    return rc;
}

static int judge_first_bytes(struct vfs *vfs, struct handle *handle, enum write_mode mode,
                             uint64_t offset, const void *bytes, size_t size)
{
    struct feeder *feeder = handle->feeder;
    size_t held = feeder->magic_held, compared = min_u64(size, NPY_MAGIC_SIZE - held);
    bool in_order = offset == held || mode == WRITE_APPEND;
    bool magic = in_order && memcmp(bytes, &NPY_MAGIC[held], compared) == 0;
    if (magic && held + size < NPY_MAGIC_SIZE) {
        feeder->magic_held += size;
        feeder->dirty = true;
        return 0;
    }
    /* Bare bytes need a tensor to fill. Text comes in order, but an array's data need not. */
    bool can = feeder->kind->measure ? views_cover(vfs, handle->node) : in_order;
    return feeder_decide(vfs, handle, mode, can && !magic);
}

/* A runaway writer is stopped before it fills the filesystem that the tensors are on. */
static int check_size(const struct feeder *feeder, uint64_t size)
{
    if (feeder->view_size == VIEW_SIZE_UNKNOWN)
        return text_check_size(size);
    /* An NPY file may have wider floats than its slice, and a longer header. */
    bool fits = feeder->kind == &view_npy
                    ? size / sizeof(double) <= feeder->view_size + NPY_MAX_HEADER_TEXT
                    : size <= feeder->view_size;
    return fits ? 0
                : error_set(EINVAL, "found %" PRIu64 " bytes or more, expected %" PRIu64, size,
                            feeder->view_size);
}

static int conclude_change(struct vfs *vfs, struct handle *handle, int rc)
{
    if (rc < 0)
        return feeder_refuse(vfs, handle, rc);
    handle->feeder->dirty = true;
    show_size(vfs, handle);
    return 0;
}

static int write_locked(struct vfs *vfs, struct handle *handle, enum write_mode mode,
                        uint64_t offset, const void *bytes, size_t size)
{
    struct feeder *feeder = handle->feeder;
    int rc = 0;
    if (feeder->state == FEEDER_UNDECIDED)
        rc = judge_first_bytes(vfs, handle, mode, offset, bytes, size);
    if (feeder->state == FEEDER_ASIDE) {
        feeder->dirty = false;
        return rc < 0 ? rc : vfs_write(vfs, handle, mode, offset, bytes, size);
    }
    if (rc == 0 && feeder->state == FEEDER_UNDECIDED)
        return 0;
    feeder->buffer.mapped |= mode == WRITE_MAPPED;
    if (rc == 0)
        rc = check_size(feeder, offset + size);
    if (rc == 0)
        rc = view_buffer_write(&feeder->buffer, offset, bytes, size);
    if (rc == 0 && offset + size == feeder->buffer.size && handle_is_write_only(handle))
        rc = feeder_check_lines(vfs, handle);
    return conclude_change(vfs, handle, rc);
}

/* The rest take the lock themselves. */

int feeder_write(struct vfs *vfs, struct handle *handle, enum write_mode mode, uint64_t offset,
                 const void *bytes, size_t size)
{
    struct feeder *feeder = handle->feeder;
    pthread_mutex_lock(&feeder->lock);
    int rc = feeder->refusal;
    if (rc == 0 && size > 0)
        rc = write_locked(vfs, handle, mode, offset, bytes, size);
    pthread_mutex_unlock(&feeder->lock);
    return rc;
}

int feeder_resize(struct vfs *vfs, struct handle *handle, uint64_t size, bool may_shrink)
{
    struct feeder *feeder = handle->feeder;
    pthread_mutex_lock(&feeder->lock);
    int rc = feeder->refusal;
    if (rc == 0 && (size > feeder->buffer.size || (may_shrink && size < feeder->buffer.size))) {
        if (size == 0)
            feeder->stamp = 0; /* Nothing of the old version is left, so this is a save. */
        rc = check_size(feeder, size);
        rc = conclude_change(vfs, handle, rc < 0 ? rc : view_buffer_resize(&feeder->buffer, size));
    }
    pthread_mutex_unlock(&feeder->lock);
    return rc;
}

int feeder_read(struct handle *handle, uint64_t offset, struct iovec *part)
{
    struct feeder *feeder = handle->feeder;
    pthread_mutex_lock(&feeder->lock);
    uint64_t size = feeder->buffer.size;
    part->iov_len = min_u64(part->iov_len, size - min_u64(offset, size));
    int rc = file_read_at(feeder->buffer.fd, offset, part->iov_base, part->iov_len);
    pthread_mutex_unlock(&feeder->lock);
    return rc;
}
