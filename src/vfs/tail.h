/*
 * An appender's tail: the arrays that it is still writing.
 *
 * numpy.save writes a header and its data in separate calls, so the arrays of several appenders
 * would interleave. Each handle therefore collects its bytes in a draft of its own, and they move
 * to the end of the shared draft, with no copy, once they are whole arrays. The file's size counts
 * all tails, because the kernel derives an appender's position from it.
 *
 * All of these need the lock of the handle's edit.
 */
#ifndef VFS_TAIL_H
#define VFS_TAIL_H

#include "vfs/edit.h"

struct tail {
    struct draft draft;
    bool reported; /* The journal already says why these bytes are not in the file. */
};

/* Whether appended bytes belong in the handle's tail, rather than straight in the shared draft. */
bool tail_wants(struct handle *handle, const void *bytes, size_t size);

/* A failure sticks to the handle, and leaves the other writers alone. */
int tail_write(struct vfs *vfs, struct handle *handle, const void *bytes, size_t size);

/*
 * Moves the tail, if the handle has one, to the shared draft. -EINVAL if it is not whole arrays,
 * and -EBUSY while another writer is in the middle of an array.
 */
int tail_admit(struct vfs *vfs, struct handle *handle);

/* Reports the failure of tail_admit(), once for the same bytes. Returns `rc`. */
int tail_report(struct vfs *vfs, struct handle *handle, int rc);

/* Lets go of the tail, if the handle has one. */
void tail_drop(struct vfs *vfs, struct handle *handle);

/* Makes the shared draft end with a whole array for an appender, or fails with -EBUSY. */
int tail_clear_way(struct vfs *vfs, struct handle *handle);

#endif
