/*
 * An edit is a draft in use: who holds it, who sees it, and when it commits. The draft itself is
 * only bytes.
 */
#ifndef VFS_EDIT_H
#define VFS_EDIT_H

#include "vfs/draft.h"
#include "vfs/edit_state.h"
#include "vfs/handle.h"
#include "vfs/site.h"

/* What a commit does about a version that someone else committed meanwhile. */
enum edit_kind {
    EDIT_SAVE,         /* It replaces that version. All its writers truncated. */
    EDIT_UPDATE,       /* It fails, if it continues a version. Other writers may join it. */
    EDIT_FIRST_APPEND, /* The same on a name that had no array, so it may replace none. */
};

/* A process that has opened the draft for writing. */
struct author {
    pid_t process;
    /* It closed the file with success on bytes that are not committed, and must read them back. */
    bool closed;
};

struct edit {
    pthread_mutex_t lock;
    struct draft draft;
    uint64_t commits;
    uint64_t held_back; /* the bytes in its appenders' tails */
    bool reported;      /* The journal already says what is wrong with the present bytes. */
    bool mapped;        /* Some of the uncommitted bytes came through a mapping. */
    pid_t changed_by;   /* the process whose handle wrote last */
    /* The handle that alone has lengthened the draft since it had `extended_from` bytes. */
    struct handle *extender;
    uint64_t extended_from;

    /* The rest needs vfs->lock. */
    LIST_ENTRY(edit) link;
    enum edit_state state; /* Only edit_step_locked() changes it. */
    enum edit_kind kind;
    bool makes_name;   /* Its name was missing, and it has not committed yet. */
    struct node *node; /* Its entry has the draft's size and attributes. */
    unsigned holds;    /* its handles, and one while it waits */
    unsigned writers;
    unsigned releases; /* announced, and not yet ended */
    struct author *authors;
    size_t author_count;
    size_t author_capacity;

    uint64_t serial; /* A later edit has a higher one. */
    uint64_t over;   /* stamp_of_arrays() of its name when it began, or last committed */
    uint64_t stamp;  /* of the file that it continues; 0 if it replaces whatever is there */
    unsigned set;    /* the attributes that the next commit sets */
    int64_t wait_ns; /* when it began to wait */
};

/* 0 for a file that is missing or empty. */
static inline uint64_t stamp_of_arrays(const struct entry *entry)
{
    return entry && entry->array_count > 0 ? entry->stamp : 0;
}

static inline void edit_step_locked(struct edit *edit, enum edit_event event)
{
    edit->state = edit_state_after(edit->state, event);
}

/* Whether the draft's last bytes came from another handle. It needs edit->lock. */
static inline bool edit_is_extended_by_other(const struct edit *edit, const struct handle *handle)
{
    return edit->extender && edit->extender != handle;
}

static inline int edit_error_stale(void)
{
    return error_set(ESTALE, "found that it was replaced or removed during a partial update, "
                             "expected the version that the update began with");
}

/* edit.c: holding and finding edits. */

/* Takes vfs->lock for one step. */
void edit_step(struct vfs *vfs, struct edit *edit, enum edit_event event);

/* Gives a handle, whose `writer` and `process` are set, this edit and its node. */
int edit_attach_locked(struct edit *edit, struct handle *handle);

/* Lets go of a hold, and frees the edit with the last. */
void edit_drop(struct vfs *vfs, struct edit *edit);

/* Frees an edit that nothing holds. */
void edit_destroy(struct edit *edit);

/* Hides a handle's draft from everyone and keeps it from committing, even as an empty file. */
void edit_abandon(struct vfs *vfs, struct handle *handle);

/* Whether it still has a name, and a writer or the prospect of one. */
bool edit_is_live_locked(const struct edit *edit);

/* The latest edit that a thread sees in place of the file, which `exists` or not; or NULL. */
struct edit *edit_seen_locked(struct vfs *vfs, pid_t thread, const struct node *parent,
                              const char *leaf, bool exists);

/* After a commit by `process`, what that process closed in earlier edits no longer counts. */
void edit_outdate_earlier_locked(struct vfs *vfs, const struct edit *edit, pid_t process);

/* Whether a release is announced: of a name, of any in `parent`, or of any if that is NULL too. */
bool edits_releasing_locked(struct vfs *vfs, const struct node *parent, const char *leaf);

/* Waits until none is. */
void edits_await(struct vfs *vfs, const struct node *parent, const char *leaf);

/* Ends the waits of authors that are gone, or with `all` every wait. Returns whether any remain. */
bool edits_expire(struct vfs *vfs, bool all);

/* write.c: changing the bytes. All but the first need edit->lock. */

int edit_truncate(struct vfs *vfs, struct handle *handle, uint64_t size);

/* Takes a step after the bytes have changed, and shows their new size and time in the node. */
void edit_note_change(struct vfs *vfs, struct edit *edit, enum edit_event event);

/* Reports this thread's error, and fails every later call on the handle with it. Returns `rc`. */
int edit_refuse(struct vfs *vfs, struct handle *handle, int rc);

/* Reports this thread's error, unless the present bytes were reported before. Returns `rc`. */
int edit_report(struct vfs *vfs, struct edit *edit, int rc);

/* If the draft is incomplete, takes back what its extender added. Returns whether it did. */
bool edit_take_back(struct vfs *vfs, struct edit *edit);

/* close.c */

/* Ends a handle's writing, which may commit. */
void edit_release(struct vfs *vfs, struct handle *handle);

#endif
