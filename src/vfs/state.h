/*
 * The state that the parts of the vfs share. Locks are taken in this order:
 *
 *   edit->lock   a draft's bytes; held across copies and commits
 *   vfs->names   shared by commits and saves; exclusive to move or remove a name, or join a draft
 *   vfs->lock    nodes, lists and states; never held across a call into the provider
 *
 * Lookups and reads take only the last, so no writer holds them up, unless it is renaming one of
 * their own folders.
 */
#ifndef VFS_STATE_H
#define VFS_STATE_H

#include "base/table.h"
#include "vfs/vfs.h"

#include <sys/queue.h>

/* A place in the tree, which need not exist. */
struct name {
    const struct node *parent;
    const char *leaf;
};

struct vfs {
    struct vfs_config config;
    pthread_rwlock_t names;

    pthread_mutex_t lock;
    pthread_cond_t released; /* an announced release has ended */
    struct table nodes;
    struct node *root;
    LIST_HEAD(, edit) edits;
    LIST_HEAD(, listing) listings;
    LIST_HEAD(, handle) handles;
    LIST_HEAD(, mark) marks;
    LIST_HEAD(, feeder) feeders; /* only those whose release is announced and will commit */
    /* The two names of the rename that is committing now; else their parents are NULL. */
    struct name renaming[2];
    uint64_t moves; /* counts the calls of node_move() */
    /* Counts changes made through the mount, so that a listing knows when it is out of date. */
    uint64_t changes;
    uint64_t edits_started;
    uint64_t handles_opened;
};

static inline void vfs_lock(struct vfs *vfs)
{
    pthread_mutex_lock(&vfs->lock);
}

static inline void vfs_unlock(struct vfs *vfs)
{
    pthread_mutex_unlock(&vfs->lock);
}

#endif
