/*
 * A feeder takes what one handle writes to a view, and commits it as the tensor.
 *
 * Under a name with no index, such as x.txt, NPY bytes must still make a real file. So that handle
 * has an ordinary draft too, and its first bytes decide: either the feeder steps aside for good, or
 * the draft is abandoned.
 */
#ifndef VFS_VIEW_FEEDER_H
#define VFS_VIEW_FEEDER_H

#include "vfs/handle.h"

/* For a writer on the node of a view, which has no draft. Failures are reported to the journal. */
int feeder_open(struct vfs *vfs, struct handle *handle);

/* Puts a feeder in front of the handle's draft, if that has the name of a view and no arrays. */
int feeder_attach(struct vfs *vfs, struct handle *handle);

/* Whether the handle's writes are for its feeder; and also its reads, truncations and syncs. */
bool feeder_takes_writes(const struct handle *handle);
bool feeder_takes_all(const struct handle *handle);

/* Each does what the call of that name in vfs.h does. */
int feeder_write(struct vfs *vfs, struct handle *handle, enum write_mode mode, uint64_t offset,
                 const void *bytes, size_t size);
int feeder_resize(struct vfs *vfs, struct handle *handle, uint64_t size, bool may_shrink);
int feeder_read(struct handle *handle, uint64_t offset, struct iovec *part);
int feeder_flush(struct vfs *vfs, const struct caller *caller, struct handle *handle);
int feeder_fsync(struct vfs *vfs, struct handle *handle);

/* These two accept a handle that has no feeder. The release may commit. */
void feeder_announce_release(struct vfs *vfs, struct handle *handle);
void feeder_release(struct vfs *vfs, struct handle *handle);

/* As edits_releasing_locked(). A feeder's release concerns its tensor and all views of that. */
bool feeders_releasing_locked(struct vfs *vfs, const struct node *parent, const char *leaf);

#endif
