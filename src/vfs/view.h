/*
 * Views in the mount, as npyfs-views(7) describes them. A view's node is private and is opened on
 * one version, so it never needs a second attempt at the open. Writers are in view_feeder.h.
 */
#ifndef VFS_VIEW_H
#define VFS_VIEW_H

#include "vfs/handle.h"
#include "vfs/site.h"

/* Looks up a name that has no entry of its own. -ENOENT if it is no view either. */
int views_look_up(struct vfs *vfs, pid_t thread, struct node *parent, const char *leaf,
                  struct node_info *out_info);

/* Whether a file at the node's name would hide a view. */
bool views_cover(struct vfs *vfs, const struct node *node);

/* Turns the site of a view into that of the tensor whose attributes it has. -EPERM if none. */
int views_locate_tensor(struct site *site);

/* Refuses to make a file under the name of a slice, and says why that slice is missing. */
int views_check_new(struct vfs *vfs, struct node *parent, const char *leaf);

/* After a draft has refused its first bytes: if they are text, adds where to write that instead. */
void views_advise(struct vfs *vfs, const struct node *node, const void *bytes, size_t size);

/*
 * Whether views_open() is to open this node. Under a name with no index, NPY bytes still make a
 * real file, so most writers open a draft in the ordinary way.
 */
bool views_will_open(struct vfs *vfs, const struct node *node, int flags);
int views_open(struct vfs *vfs, const struct caller *caller, struct node *node, int flags,
               struct handle **out_handle);

/* These two take a handle that views_open() gave. */
enum caching views_caching(const struct handle *handle);
void views_close(struct vfs *vfs, struct handle *handle);

/* As vfs_read(), for a handle that has a `view`. */
int views_read(struct handle *handle, uint64_t offset, size_t size, void *scratch,
               deliver_fn *deliver, void *context);

/* As provider_list() of a folder's children, with the views that the mount lists, whose stamp is 0.
 */
int views_list(struct vfs *vfs, const struct site *folder, entry_fn *visit, void *context);

#endif
