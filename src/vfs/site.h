/* From a place in the mount to a provider and a path in it. */
#ifndef VFS_SITE_H
#define VFS_SITE_H

#include "vfs/node.h"

struct site {
    npyfs_provider *provider;
    enum npy_view view;
    struct text path;
    /* The name of the snapshot that `provider` is, if any. */
    struct text snapshot;
};

/*
 * The site of `node`, or of its child `leaf` unless that is NULL. -ENOENT if it was removed. After
 * a failure it still needs site_deinit().
 */
int site_init(struct site *site, struct vfs *vfs, const struct node *node, const char *leaf);

/* The same, for a change: -EROFS is reported to the journal. */
int site_init_writable(struct site *site, struct vfs *vfs, const struct node *node,
                       const char *leaf);

void site_deinit(struct site *site);

/* The kind of node that a reserved name in `parent` is; NODE_FOLDER if the name is not reserved. */
enum node_kind reserved_kind(const struct node *parent, const char *leaf);

/* Reports this thread's error message to the journal, about `node` or its child. Returns `rc`. */
int refuse(struct vfs *vfs, const struct node *node, const char *leaf, int rc);

/* Commits a change to a name, and reports a failure that its errno value does not explain. */
int commit_change(struct vfs *vfs, const struct node *node, const char *leaf,
                  struct change *change);

#endif
