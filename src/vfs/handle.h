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
    uint64_t serial; /* never reused, as its address may be */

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

    /* While it is parked: whose open it was, of which node, and the lookups that it has met. */
    pid_t thread;
    struct node *asked;
    int64_t parked_ns;
    unsigned lookups;
    uint64_t missed; /* the hash of the leaf that the last of them did not find; else 0 */
};

/* With no node yet. */
int handle_new(const struct caller *caller, int flags, struct handle **out_handle);

/* Lets go of a reference. With the last, the handle must be in no list. Accepts NULL. */
void handle_drop(struct vfs *vfs, struct handle *handle);

/* The same for an open that never reached its process, and so must leave no file behind. */
void handle_abandon(struct vfs *vfs, struct handle *handle);

#endif
