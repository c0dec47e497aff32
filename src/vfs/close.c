/* Which of a writer's closes and syncs commit its draft. The static functions need edit->lock. */
#include "vfs/edit.h"

#include "base/clock.h"
#include "base/process.h"
#include "provider/name.h"
#include "vfs/tail.h"
#include "vfs/view.h"
#include "vfs/view_feeder.h"

#include <fcntl.h>

/* The moments at which a draft may commit. */
enum occasion {
    AT_CLOSE,         /* of any copy of the descriptor, by anyone */
    AT_OPENERS_CLOSE, /* the same, by the process that opened it */
    AT_FSYNC,
    AT_RELEASE, /* when no copy and no mapping is left */
    AT_LAST_RELEASE,
};

static void forget_closes_locked(struct edit *edit)
{
    for (size_t i = 0; i < edit->author_count; i++)
        edit->authors[i].closed = false;
}

static void note_commit(struct vfs *vfs, const struct handle *handle, const struct entry *result)
{
    struct edit *edit = handle->edit;
    struct entry *shown = &edit->node->entry;
    enum npy_view view = edit->draft.view;
    edit->commits++;
    edit->mapped = false;
    edit->extender = NULL;
    vfs_lock(vfs);
    /* What is stored may be shown widened, or with another header. */
    if (result->size[view] == shown->size[view])
        *shown = *result;
    shown->attributes = result->attributes;
    edit->stamp = result->stamp;
    edit->over = stamp_of_arrays(result);
    edit->set = 0;
    edit->makes_name = false;
    if (edit->kind == EDIT_FIRST_APPEND)
        edit->kind = EDIT_UPDATE;
    edit_step_locked(edit, EVENT_COMMIT);
    forget_closes_locked(edit);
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

/* Needs vfs->names as well. */
static int commit_at(struct vfs *vfs, const struct handle *handle, const struct site *site)
{
    struct edit *edit = handle->edit;
    bool empty = edit->draft.size == 0;
    vfs_lock(vfs);
    struct change change = {
        /* The library may have removed the folder meanwhile. */
        .flags = CHANGE_PARENTS | (empty ? CHANGE_EXCLUSIVE : 0),
        .path = site->path.data,
        .expected_stamp = edit->stamp,
        .set = edit->set,
        .attributes = edit->node->entry.attributes,
    };
    enum edit_kind kind = edit->kind;
    int rc = edit->state == EDIT_OUTDATED ? -ESTALE : 0;
    vfs_unlock(vfs);

    if (rc == 0 && kind == EDIT_FIRST_APPEND && !empty)
        rc = expect_no_array(site, &change);
    if (rc == 0)
        rc = draft_commit(&edit->draft, &change, kind == EDIT_SAVE);
    if (rc == 0)
        note_commit(vfs, handle, &change.result);
    if (rc == -EEXIST && empty)
        return 0;
    return rc == -EEXIST || rc == -ESTALE ? edit_error_stale() : rc;
}

/* Commits a checked draft; or an empty one, as an empty file, if its name is still free. */
static int publish(struct vfs *vfs, struct handle *handle)
{
    int rc = draft_settle(&handle->edit->draft);
    if (rc < 0)
        return edit_refuse(vfs, handle, rc);
    pthread_rwlock_rdlock(&vfs->names);
    struct site site;
    rc = site_init(&site, vfs, handle->node, NULL);
    if (rc == 0)
        rc = commit_at(vfs, handle, &site);
    else if (rc == -ENOENT)
        rc = 0; /* As on tmpfs, writing to a file that was removed is no error. */
    site_deinit(&site);
    pthread_rwlock_unlock(&vfs->names);
    return rc < 0 ? edit_refuse(vfs, handle, rc) : 0;
}

/* Lets the handle's process read back bytes that it closed, although they cannot commit yet. */
static int postpone(struct vfs *vfs, const struct handle *handle, enum occasion occasion)
{
    struct edit *edit = handle->edit;
    vfs_lock(vfs);
    for (size_t i = 0; occasion == AT_OPENERS_CLOSE && i < edit->author_count; i++)
        edit->authors[i].closed |= edit->authors[i].process == handle->process;
    vfs_unlock(vfs);
    return 0;
}

static enum edit_state state_of(struct vfs *vfs, const struct edit *edit)
{
    vfs_lock(vfs);
    enum edit_state state = edit->state;
    vfs_unlock(vfs);
    return state;
}

/* Whether there are uncommitted bytes for which this handle answers. */
static bool has_work(struct vfs *vfs, const struct handle *handle, enum occasion occasion)
{
    const struct edit *edit = handle->edit;
    enum edit_state state = state_of(vfs, edit);
    if (state == EDIT_CLEAN || !edit_state_has_writers(state) || edit->draft.size == 0)
        return false;
    if (occasion == AT_LAST_RELEASE && state == EDIT_DIRTY)
        return true;
    bool wrote = handle->awaits_commit > edit->commits;
    bool may_have_mapped = edit->mapped && !handle_is_write_only(handle);
    bool inherits = occasion == AT_LAST_RELEASE && edit->draft.size != edit->draft.saved_size;
    return handle->refusal == 0 && (wrote || may_have_mapped || inherits);
}

static int judge_incomplete(struct vfs *vfs, struct handle *handle, enum occasion occasion)
{
    struct edit *edit = handle->edit;
    bool others_fault = edit_is_extended_by_other(edit, handle);
    if (occasion == AT_LAST_RELEASE ||
        (occasion == AT_OPENERS_CLOSE && handle_is_write_only(handle) && !others_fault))
        return edit_report(vfs, edit, -EINVAL);
    return postpone(vfs, handle, occasion);
}

/* Commits the draft if it is complete and the occasion allows. */
static int judge_draft(struct vfs *vfs, struct handle *handle, enum occasion occasion)
{
    struct edit *edit = handle->edit;
    if (!has_work(vfs, handle, occasion))
        return handle->refusal;
    /* An appender is never told that its arrays are saved while another writer can spoil them. */
    bool others_wrote =
        edit->changed_by != handle->process || edit_is_extended_by_other(edit, handle);
    int rc = handle->flags & O_APPEND && others_wrote ? tail_clear_way(vfs, handle)
                                                      : draft_check(&edit->draft);
    if (rc == -EBUSY)
        return occasion == AT_CLOSE ? 0 : edit_report(vfs, edit, rc);
    if (rc == -EINVAL)
        return judge_incomplete(vfs, handle, occasion);
    if (rc < 0)
        return edit_refuse(vfs, handle, rc);
    if (draft_has_gaps(&edit->draft) && occasion != AT_FSYNC && occasion != AT_LAST_RELEASE)
        return postpone(vfs, handle, occasion);
    return publish(vfs, handle);
}

/* Admits what an appender has left in its tail. A failure counts only where no more can follow. */
static int judge_tail(struct vfs *vfs, struct handle *handle, enum occasion occasion)
{
    int rc = tail_admit(vfs, handle);
    if (rc == 0 || occasion == AT_CLOSE)
        return 0;
    bool may_go_on =
        occasion == AT_FSYNC || (occasion == AT_OPENERS_CLOSE && !handle_is_write_only(handle));
    return rc == -EINVAL && may_go_on ? 0 : tail_report(vfs, handle, rc);
}

static int lock_and_judge(struct vfs *vfs, struct handle *handle, enum occasion occasion)
{
    if (!handle->writer)
        return 0;
    pthread_mutex_lock(&handle->edit->lock);
    int tail_rc = judge_tail(vfs, handle, occasion);
    int rc = judge_draft(vfs, handle, occasion);
    pthread_mutex_unlock(&handle->edit->lock);
    return rc < 0 ? rc : tail_rc;
}

int vfs_flush(struct vfs *vfs, const struct caller *caller, struct handle *handle)
{
    int rc = feeder_takes_writes(handle) ? feeder_flush(vfs, caller, handle) : 0;
    if (rc < 0 || feeder_takes_all(handle))
        return rc;
    bool opener = handle->writer && process_has(handle->process, caller->thread);
    return lock_and_judge(vfs, handle, opener ? AT_OPENERS_CLOSE : AT_CLOSE);
}

int vfs_fsync(struct vfs *vfs, struct handle *handle)
{
    if (feeder_takes_all(handle))
        return feeder_fsync(vfs, handle);
    return lock_and_judge(vfs, handle, AT_FSYNC);
}

void vfs_announce_release(struct vfs *vfs, struct handle *handle)
{
    feeder_announce_release(vfs, handle);
    if (!handle->edit || !handle->writer || handle->announced)
        return;
    handle->announced = true;
    vfs_lock(vfs);
    handle->edit->releases++;
    vfs_unlock(vfs);
}

/* The maker of a temporary file expects to find it after a refusal, if only to remove it. */
static enum edit_event linger(struct vfs *vfs, struct edit *edit)
{
    if (draft_truncate(&edit->draft, 0) < 0)
        return EVENT_END;
    vfs_lock(vfs);
    edit->node->entry.size[edit->draft.view] = 0;
    edit_step_locked(edit, EVENT_REFUSE);
    forget_closes_locked(edit);
    vfs_unlock(vfs);
    return EVENT_SUSPEND;
}

/* Settles the fate of a draft that loses its last writer. */
static enum edit_event conclude(struct vfs *vfs, struct handle *handle)
{
    struct edit *edit = handle->edit;
    struct draft *draft = &edit->draft;
    if (state_of(vfs, edit) == EDIT_DROPPED)
        return EVENT_END;
    /* open_memmap closes the bare header, and comes back for the rest. */
    if (handle->refusal == 0 && !handle_is_write_only(handle) && draft_is_bare_header(draft) &&
        draft_check(draft) < 0)
        return EVENT_SUSPEND;

    int rc = judge_draft(vfs, handle, AT_LAST_RELEASE);
    vfs_lock(vfs);
    bool makes_name = edit->makes_name;
    bool temporary = !path_is_tensor(edit->node->leaf->text);
    vfs_unlock(vfs);
    /* Neither an empty file nor a refused one may hide a view. */
    if (!makes_name || (temporary && views_cover(vfs, handle->node)))
        return EVENT_END;
    if (rc == 0 && draft->size == 0)
        rc = publish(vfs, handle);
    return rc < 0 && temporary ? linger(vfs, edit) : EVENT_END;
}

/* Takes back what a departing writer did not finish, so that the others do not lose theirs. */
static void leave_nothing_unfinished(struct vfs *vfs, struct handle *handle, bool had_company)
{
    struct edit *edit = handle->edit;
    int rc = judge_tail(vfs, handle, AT_RELEASE);
    if (rc < 0)
        handle->refusal = rc;
    tail_drop(vfs, handle);
    if (edit->extender != handle)
        return;
    if (had_company && edit->extended_from > 0 && edit_take_back(vfs, edit))
        handle->refusal = 0; /* What it wrote elsewhere in the file still commits. */
    edit->extender = NULL;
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

    leave_nothing_unfinished(vfs, handle, had_company);
    enum edit_event ending = last ? conclude(vfs, handle) : EVENT_END;
    if (!last)
        judge_draft(vfs, handle, AT_RELEASE);

    vfs_lock(vfs);
    if (--edit->writers == 0)
        edit_step_locked(edit, ending);
    if (edit_state_waits(edit->state)) {
        edit->wait_ns = clock_now(CLOCK_MONOTONIC);
        edit->holds++;
    }
    edit->releases--;
    pthread_cond_broadcast(&vfs->released);
    vfs_unlock(vfs);
    pthread_mutex_unlock(&edit->lock);
}
