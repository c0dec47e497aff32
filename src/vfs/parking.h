/*
 * Handles that wait for the second attempt at their open.
 *
 * The kernel opens a node, but which node is right depends on the flags, which a lookup does not
 * carry. So an open is carried out on the name. If that leads to another node, the handle is parked
 * and the answer is ESTALE. The kernel then repeats the lookup and the open, and as the handle
 * exists already, no commit in between can spoil this second and last attempt. Where a rename has
 * left the handle under another name, the lookup itself opens again, with the flags that it knows.
 */
#ifndef VFS_PARKING_H
#define VFS_PARKING_H

#include "vfs/handle.h"

void parking_add(struct vfs *vfs, struct handle *handle, struct node *asked);

/* Gives the node of the thread's handle if that still fits the name, which it says. */
enum parked {
    PARKED_NOTHING,
    PARKED_HERE,
    PARKED_ELSEWHERE
};
enum parked parking_look(struct vfs *vfs, pid_t thread, const struct node *parent, const char *leaf,
                         struct node_info *out_info);

/* Trades the caller's handle for one of this name, which is no folder, and gives its node. */
int parking_renew(struct vfs *vfs, const struct caller *caller, struct node *parent,
                  const char *leaf, struct node_info *out_info);

/* A thread's handle, or NULL. Threads that we cannot tell apart get only one that fits this open.
 */
struct handle *parking_take(struct vfs *vfs, pid_t thread, const struct node *node, int flags);

/* Abandons those parked before `before_ns`, or whose thread is gone. Returns whether any remain. */
bool parking_expire(struct vfs *vfs, int64_t before_ns);

#endif
