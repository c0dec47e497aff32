/*
 * Handles that wait for the second attempt at their open.
 *
 * The kernel opens a node, but which node is right depends on the flags, which a lookup does not
 * carry. So an open is carried out on the name. If that leads to another node, the handle is parked
 * and the answer is ESTALE. The kernel then repeats the lookup and the open, and as the handle
 * exists already, no commit in between can spoil this second and last attempt.
 */
#ifndef VFS_PARKING_H
#define VFS_PARKING_H

#include "vfs/handle.h"

void parking_add(struct vfs *vfs, struct handle *handle, struct node *asked);

/* The node that a thread's lookup must give, so that it gets its handle; or NULL. */
struct node *parking_node_locked(struct vfs *vfs, pid_t thread, const struct node *parent,
                                 const char *leaf);

/* A thread's handle, or NULL. Threads that we cannot tell apart get only one that fits this open.
 */
struct handle *parking_take(struct vfs *vfs, pid_t thread, const struct node *node, int flags);

/* Abandons those parked before `before_ns`, or whose thread is gone. Returns whether any remain. */
bool parking_expire(struct vfs *vfs, int64_t before_ns);

#endif
