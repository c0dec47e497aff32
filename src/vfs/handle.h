/* An open file: of a version, of a draft, of a view or of the journal. */
#ifndef VFS_HANDLE_H
#define VFS_HANDLE_H

#include "vfs/node.h"
#include "vfs/reader.h"

#include <fcntl.h>

struct handle {
    LIST_ENTRY(handle) link;
    struct refs refs; /* the kernel's, and one for each reply or read-ahead that uses it */
    struct node *node;
    int flags;
    uint64_t serial; /* Unlike its address, this is never reused. */

    /* Of a version. */
    struct reader reader;

    /* Of a draft. */
    struct edit *edit;
    bool writer;
    bool announced; /* vfs_announce_release() was called. */
    pid_t process;  /* that opened it */
    /* These three need edit->lock. */
    uint64_t awaits_commit; /* Its bytes are saved once edit->commits has reached this. */
    int refusal;            /* the error that all its later calls give, or 0 */
    struct tail *tail;      /* NULL unless it is in the middle of appending an array */

    /* Of a view, to read it or to write it. A feeder may also stand in front of a draft. */
    struct view *view;
    struct feeder *feeder;

    /* Of the journal. */
    struct journal_cursor cursor;
};

static inline bool flags_write(int flags)
{
    return (flags & O_ACCMODE) != O_RDONLY || flags & (O_TRUNC | O_CREAT);
}

static inline bool handle_is_write_only(const struct handle *handle)
{
    return (handle->flags & O_ACCMODE) == O_WRONLY;
}

/* With no node yet. */
int handle_new(const struct caller *caller, int flags, struct handle **out_handle);

/* Lets go of a reference. With the last, the handle must be in no list. Accepts NULL. */
void handle_drop(struct vfs *vfs, struct handle *handle);

/* The same for an open that never reached its process, and so must leave no file behind. */
void handle_abandon(struct vfs *vfs, struct handle *handle);

#endif
