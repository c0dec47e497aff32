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
    uint64_t moves; /* vfs->moves when the path was built */
};

/*
 * The site of `node`, or of its child `leaf` unless that is NULL. -ENOENT if it was removed. After
 * a failure it still needs site_deinit(). The path stays right only while vfs->names is held.
 */
int site_init(struct site *site, struct vfs *vfs, const struct node *node, const char *leaf);

/* The same, for a change: -EROFS is reported to the journal. */
int site_init_writable(struct site *site, struct vfs *vfs, const struct node *node,
                       const char *leaf);

void site_deinit(struct site *site);

/*
 * For a caller that does not hold vfs->names: whether a rename may have made the path wrong while
 * it was in use. If so, that rename is over by now, and the caller starts again.
 */
bool site_has_moved(struct vfs *vfs, const struct site *site, const struct node *node);

/* These ask the provider about a site, and are right under renames. They take no writer's lock. */
typedef int open_fn(npyfs_provider *provider, const char *path, struct content **out_content);
int site_stat(struct vfs *vfs, const struct node *node, const char *leaf, struct entry *out_entry);
int site_open(struct vfs *vfs, const struct node *node, const char *leaf, open_fn *open,
              struct content **out_content);

/* The kind of node that a reserved name in `parent` is; NODE_FOLDER if the name is not reserved. */
enum node_kind reserved_kind(const struct node *parent, const char *leaf);

/*
 * Reports this thread's error message to the journal, about `node` or its child, for those who can
 * list the folders on its path. Returns `rc`.
 */
int refuse(struct vfs *vfs, const struct node *node, const char *leaf, int rc);

/* The same as refuse(), unless `rc` is 0 or explains itself, as -ENOENT does. */
int report_failure(struct vfs *vfs, const struct node *node, const char *leaf, int rc);

/* Commits a change to a name, and reports its failure. */
int commit_change(struct vfs *vfs, const struct node *node, const char *leaf,
                  struct change *change);

#endif
