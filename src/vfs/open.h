/* Opening a name, which may lead to another node than the one that the kernel asked for. */
#ifndef VFS_OPEN_H
#define VFS_OPEN_H

#include "vfs/handle.h"

struct request {
    const struct caller *caller;
    struct node *parent;
    const char *leaf;
    int flags;
    /* For a name that is missing; NULL if it must exist. */
    const struct attributes *attributes;
    /* A private node of this name, which the open may make its own; or NULL. */
    struct node *blank;
};

/* Opens whatever a name means to the caller now. The handle is in no list. */
int open_name(struct vfs *vfs, const struct request *request, struct handle **out_handle);

/* The same for the name of `node`. If that is private and unused, it becomes what is opened. */
int open_name_of(struct vfs *vfs, const struct caller *caller, struct node *node, int flags,
                 struct handle **out_handle);

/* The part of open_name() for writers. It joins or starts an edit, and attaches the handle. */
int open_for_writing(struct vfs *vfs, const struct request *request, struct handle *handle);

/* Whether the request has a blank node that may be opened on `current`, which is NULL if missing.
 */
bool request_fits_blank_locked(const struct request *request, const struct content *current);

#endif
