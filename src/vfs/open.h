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
    /* The kernel has repeated this open, and will not do so again. */
    bool repeated;
};

/* Opens whatever a name means to the caller now. The handle is in no list. */
int open_name(struct vfs *vfs, const struct request *request, struct handle **out_handle);

/* The part of open_name() for writers. It joins or starts an edit, and attaches the handle. */
int open_for_writing(struct vfs *vfs, const struct request *request, struct handle *handle);

/* Whether the request has a blank node that may be opened on `current`: NULL if missing. */
bool request_fits_blank_locked(const struct request *request, const struct content *current);

#endif
