/* What a writer's requests do to its draft, and which of them commit it. */
#include "vfs/edit.h"

#include "base/clock.h"
#include "provider/name.h"
#include "vfs/process.h"

#include <fcntl.h>

/* The moments at which a draft may commit. */
enum occasion {
    AT_CLOSE,         /* of any copy of the descriptor, by anyone */
    AT_OPENERS_CLOSE, /* the same, by the process that opened it */
    AT_FSYNC,
    AT_RELEASE,
    AT_LAST_RELEASE,
};

/* The static functions all need edit->lock. */

static int complain(struct vfs *vfs, struct edit *edit, int rc)
{
    if (!edit->complained)
        refuse(vfs, edit->node, NULL, rc);
    edit->complained = true;
    return rc;
}

/* numpy.save ignores the failure of its last write and of its first close, so a refusal sticks. */
static int stick(struct vfs *vfs, struct handle *handle, int rc)
{
    handle->refusal = refuse(vfs, handle->node, NULL, rc);
    handle->edit->complained = true;
    vfs_lock(vfs);
    handle->edit->refused = true;
    vfs_unlock(vfs);
    return rc;
}

static void note_size(struct vfs *vfs, struct edit *edit, bool dirty)
{
    const struct draft *draft = &edit->draft;
    struct entry *entry = &edit->node->entry;
    vfs_lock(vfs);
    entry->size[draft->view] = draft->size;
    entry->ctime_ns = entry->attributes.mtime_ns = clock_now(CLOCK_REALTIME);
    edit->set &= ~(unsigned)SET_MTIME;
    edit->dirty = dirty;
    if (draft->size == 0)
        edit->stamp = 0;
    vfs_unlock(vfs);
}

/* Follows a write or a truncation whose result was `rc`, of a draft that had `old_size` bytes. */
static int note_change(struct vfs *vfs, struct handle *handle, uint64_t old_size, int rc)
{
    struct edit *edit = handle->edit;
    if (edit->draft.size > old_size && edit->extender != handle) {
        edit->extender = handle;
        edit->extended_from = old_size;
    } else if (edit->draft.size < old_size) {
        edit->extender = NULL;
    }
    if (rc < 0)
        return stick(vfs, handle, rc);
    edit->complained = false;
    note_size(vfs, edit, edit->draft.size > 0);
    return 0;
}

int vfs_write(struct vfs *vfs, struct handle *handle, enum write_mode mode, uint64_t offset,
              const void *bytes, size_t size)
{
    if (!handle->writer)
        return -EBADF;
    struct edit *edit = handle->edit;
    bool mapped = mode == WRITE_MAPPED;
    pthread_mutex_lock(&edit->lock);
    uint64_t old_size = edit->draft.size;
    int rc = handle->refusal;
    if (rc == 0 && size > 0) {
        handle->wrote |= !mapped;
        edit->mapped |= mapped;
        rc = draft_write(&edit->draft, mode == WRITE_APPEND ? old_size : offset, bytes, size,
                         mapped);
        rc = note_change(vfs, handle, old_size, rc);
    }
    pthread_mutex_unlock(&edit->lock);
    return rc;
}

static int resize(struct vfs *vfs, struct handle *handle, uint64_t size, bool may_shrink)
{
    struct edit *edit = handle->edit;
    pthread_mutex_lock(&edit->lock);
    uint64_t old_size = edit->draft.size;
    int rc = handle->refusal;
    if (rc == 0 && (size > old_size || (may_shrink && size < old_size))) {
        handle->wrote = true;
        rc = note_change(vfs, handle, old_size, draft_truncate(&edit->draft, size));
    }
    pthread_mutex_unlock(&edit->lock);
    return rc;
}

int edit_truncate(struct vfs *vfs, struct handle *handle, uint64_t size)
{
    return handle->writer ? resize(vfs, handle, size, true) : -EBADF;
}

int vfs_reserve(struct vfs *vfs, struct handle *handle, int mode, uint64_t end)
{
    if (!handle->writer)
        return -EBADF;
    if (mode & ~FALLOC_FL_KEEP_SIZE)
        return -EOPNOTSUPP;
    /* It is the header that reserves space. */
    return resize(vfs, handle, mode == 0 ? end : 0, false);
}

static void note_commit(struct vfs *vfs, const struct handle *handle, const struct entry *result)
{
    struct edit *edit = handle->edit;
    edit->mapped = false;
    edit->extender = NULL;
    vfs_lock(vfs);
    /* What is stored may be shown widened, or with another header. */
    if (result->size[edit->draft.view] == edit->draft.size)
        edit->node->entry = *result;
    edit->node->entry.attributes = result->attributes;
    edit->stamp = result->stamp;
    edit->over = stamp_of_arrays(result);
    edit->set = 0;
    edit->dirty = edit->unborn = edit->only_adds = false;
    for (size_t i = 0; i < edit->author_count; i++)
        edit->authors[i].closed = false;
    if (result->array_count > 0)
        edit_outdate_earlier_locked(vfs, edit, handle->process);
    vfs->changes++;
    vfs_unlock(vfs);
}

/* Makes a change fail rather than replace an array. */
static int expect_no_array(const struct site *site, struct change *change)
{
    struct entry entry;
    int rc = provider_stat(site->provider, change->path, &entry);
    if (rc == 0)
        change->expected_stamp = entry.stamp;
    else
        change->flags |= CHANGE_EXCLUSIVE;
    return rc == 0 && entry.array_count > 0 ? -ESTALE : 0;
}

/* Commits a settled draft; or an empty one, as an empty file, if its name is still free. */
static int publish(struct vfs *vfs, const struct handle *handle)
{
    struct edit *edit = handle->edit;
    bool empty = edit->draft.size == 0;
    pthread_rwlock_rdlock(&vfs->names);
    struct site site;
    int rc = site_init(&site, vfs, edit->node, NULL);
    bool unlinked = rc == -ENOENT;
    if (rc == 0) {
        vfs_lock(vfs);
        struct change change = {
            /* The library may have removed the folder meanwhile. */
            .flags = CHANGE_PARENTS | (empty ? CHANGE_EXCLUSIVE : 0),
            .path = site.path.data,
            .expected_stamp = edit->stamp,
            .set = edit->set,
            .attributes = edit->node->entry.attributes,
        };
        bool overwrite = !edit->communal, only_adds = edit->only_adds && !empty;
        rc = edit->outdated ? -ESTALE : 0;
        vfs_unlock(vfs);
        if (rc == 0 && only_adds)
            rc = expect_no_array(&site, &change);
        if (rc == 0)
            rc = draft_commit(&edit->draft, &change, overwrite);
        if (rc == 0)
            note_commit(vfs, handle, &change.result);
    }
    site_deinit(&site);
    pthread_rwlock_unlock(&vfs->names);

    if (rc == -ESTALE || (rc == -EEXIST && !empty))
        return error_set(ESTALE, "found that it was replaced or removed during a partial update, "
                                 "expected the version that the update began with");
    return unlinked || (empty && rc == -EEXIST) ? 0 : rc;
}

static void note_closed(struct vfs *vfs, const struct handle *handle)
{
    struct edit *edit = handle->edit;
    vfs_lock(vfs);
    for (size_t i = 0; i < edit->author_count; i++)
        edit->authors[i].closed |= edit->authors[i].process == handle->process;
    vfs_unlock(vfs);
}

static bool is_write_only(const struct handle *handle)
{
    return (handle->flags & O_ACCMODE) == O_WRONLY;
}

/* Commits the draft if it is complete and the occasion allows. */
static int judge(struct vfs *vfs, struct handle *handle, enum occasion occasion)
{
    struct edit *edit = handle->edit;
    vfs_lock(vfs);
    bool dirty = edit->dirty;
    vfs_unlock(vfs);
    bool last = occasion == AT_LAST_RELEASE;
    bool involved = handle->wrote || (edit->mapped && !is_write_only(handle)) || last;
    if (handle->refusal < 0 || !dirty || !involved)
        return handle->refusal;

    int rc = draft_check(&edit->draft);
    /* Another writer may be in the middle of an array. */
    bool to_blame = is_write_only(handle) && (!edit->extender || edit->extender == handle);
    if (rc == -EINVAL && (last || (occasion == AT_OPENERS_CLOSE && to_blame)))
        return complain(vfs, edit, rc);
    if (rc == -EINVAL ||
        (rc == 0 && draft_has_gaps(&edit->draft) && occasion != AT_FSYNC && !last)) {
        if (occasion == AT_OPENERS_CLOSE)
            note_closed(vfs, handle);
        return 0;
    }
    if (rc == 0)
        rc = draft_settle(&edit->draft);
    if (rc == 0)
        rc = publish(vfs, handle);
    return rc < 0 ? stick(vfs, handle, rc) : 0;
}

static int judge_unlocked(struct vfs *vfs, struct handle *handle, enum occasion occasion)
{
    if (!handle->writer)
        return 0;
    pthread_mutex_lock(&handle->edit->lock);
    int rc = judge(vfs, handle, occasion);
    pthread_mutex_unlock(&handle->edit->lock);
    return rc;
}

int vfs_flush(struct vfs *vfs, const struct caller *caller, struct handle *handle)
{
    bool opener = handle->writer && process_has(handle->process, caller->thread);
    return judge_unlocked(vfs, handle, opener ? AT_OPENERS_CLOSE : AT_CLOSE);
}

int vfs_fsync(struct vfs *vfs, struct handle *handle)
{
    return judge_unlocked(vfs, handle, AT_FSYNC);
}

void vfs_announce_release(struct vfs *vfs, struct handle *handle)
{
    if (!handle->writer || handle->announced)
        return;
    handle->announced = true;
    vfs_lock(vfs);
    handle->edit->releases++;
    vfs_unlock(vfs);
}

/* Takes back an append that a departing writer did not finish, lest it cost the others theirs. */
static void remove_stump(struct vfs *vfs, struct handle *handle)
{
    struct edit *edit = handle->edit;
    int rc = draft_check(&edit->draft);
    if (rc != -EINVAL)
        return;
    complain(vfs, edit, rc);
    if (draft_truncate(&edit->draft, edit->extended_from) < 0)
        return;
    handle->refusal = 0;
    note_size(vfs, edit, edit->draft.size != edit->draft.saved_size);
    vfs_lock(vfs);
    edit->refused = false;
    vfs_unlock(vfs);
}

/* Settles the fate of a draft that has lost its last writer. Returns whether it is to wait. */
static bool conclude(struct vfs *vfs, struct handle *handle)
{
    struct edit *edit = handle->edit;
    struct draft *draft = &edit->draft;
    /* open_memmap closes the bare header, and comes back for the rest. */
    if (handle->refusal == 0 && !is_write_only(handle) && draft_is_bare_header(draft) &&
        draft_check(draft) < 0)
        return true;

    int rc = judge(vfs, handle, AT_LAST_RELEASE);
    vfs_lock(vfs);
    bool unborn = edit->unborn;
    bool temporary = !path_is_tensor(edit->node->leaf->text);
    vfs_unlock(vfs);
    if (rc == 0 && unborn && draft->size == 0 && (rc = publish(vfs, handle)) < 0)
        stick(vfs, handle, rc);
    if (rc == 0 || !unborn || !temporary || draft_truncate(draft, 0) < 0)
        return false;

    /* The maker of a temporary file expects to find it, if only to remove it. */
    vfs_lock(vfs);
    edit->node->entry.size[draft->view] = 0;
    edit->refused = true;
    for (size_t i = 0; i < edit->author_count; i++)
        edit->authors[i].closed = false;
    vfs_unlock(vfs);
    return true;
}

void edit_release(struct vfs *vfs, struct handle *handle)
{
    struct edit *edit = handle->edit;
    vfs_announce_release(vfs, handle);
    pthread_mutex_lock(&edit->lock);
    vfs_lock(vfs);
    bool last = edit->writers == 1;
    bool had_company = !last || edit->author_count > 1;
    vfs_unlock(vfs);
    if (edit->extender == handle) {
        if (had_company && edit->extended_from > 0)
            remove_stump(vfs, handle);
        edit->extender = NULL;
    }

    bool waits = last && conclude(vfs, handle);
    if (!last)
        judge(vfs, handle, AT_RELEASE);

    vfs_lock(vfs);
    if (--edit->writers == 0 && waits)
        edit_wait_locked(edit);
    edit->releases--;
    pthread_cond_broadcast(&vfs->released);
    vfs_unlock(vfs);
    pthread_mutex_unlock(&edit->lock);
}
