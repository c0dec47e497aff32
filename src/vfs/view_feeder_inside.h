/* What view_feeder.c and view_commit.c share. The functions need the feeder's lock. */
#ifndef VFS_VIEW_FEEDER_INSIDE_H
#define VFS_VIEW_FEEDER_INSIDE_H

#include "vfs/view_buffer.h"
#include "vfs/view_feeder.h"

enum feeder_state {
    FEEDER_UNDECIDED, /* What has come so far, if anything, is the start of NPY's magic. */
    FEEDER_FEEDING,
    FEEDER_ASIDE, /* The bytes are the draft's. */
};

struct feeder {
    pthread_mutex_t lock; /* It comes before an edit's lock. */
    _Atomic enum feeder_state state;
    size_t magic_held;
    const struct view_kind *kind;
    /* The view's size at the open, for a kind that knows it; else VIEW_SIZE_UNKNOWN. */
    uint64_t view_size;
    struct view_buffer buffer;
    atomic_bool dirty;         /* There are bytes that no commit has been tried with. */
    atomic_bool shared;        /* Another process than the opener has closed a copy. */
    _Atomic pid_t last_writer; /* a process, or 0 */
    int refusal;               /* the error that all later calls give, or 0 */
    /* These two are as in `struct feed`. */
    bool created;
    uint64_t stamp;

    /* These need vfs->lock. It is in vfs->feeders from the announcement of a release that commits.
     */
    LIST_ENTRY(feeder) link;
    const struct node *releasing;
};

/* Reports this thread's error, and fails every later call on the handle with it. Returns `rc`. */
int feeder_refuse(struct vfs *vfs, struct handle *handle, int rc);

/* Makes an undecided feeder feed if it `can` and the draft is unused, and else step aside. */
int feeder_decide(struct vfs *vfs, struct handle *handle, enum write_mode mode, bool can);

/* Judges the first lines of a text as they come, so that `echo` itself hears of a refusal. */
int feeder_check_lines(struct vfs *vfs, const struct handle *handle);

#endif
