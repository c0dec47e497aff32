/* An open file: of a version, of a draft or of the journal. */
#ifndef VFS_HANDLE_H
#define VFS_HANDLE_H

#include "vfs/node.h"
#include "vfs/reader.h"

struct handle {
    LIST_ENTRY(handle) link;
    struct refs refs; /* the kernel's, and one for each reply that points into it */
    struct node *node;
    int flags;

    /* Of a version. */
    struct reader reader;

    /* Of a draft. */
    struct edit *edit;
    bool writer;
    bool announced; /* its release */
    pid_t process;  /* that opened it */
    /* These two need edit->lock. */
    bool wrote;
    int refusal;

    /* Of the journal. */
    uint64_t origin;

    /* While it is parked: whose open it was, and of which node. */
    pid_t thread;
    struct node *asked;
    int64_t parked_ns;
};

/* Lets go of a reference. With the last, the handle must be in no list. Accepts NULL. */
void handle_drop(struct vfs *vfs, struct handle *handle);

/* The node that a thread's lookup must give, so that it gets its parked handle; or NULL. */
struct node *parked_node_locked(struct vfs *vfs, pid_t thread, const struct node *parent,
                                const char *leaf);

/* Releases handles that were parked before `before_ns`. Returns whether any remain. */
bool parked_expire(struct vfs *vfs, int64_t before_ns);

#endif
