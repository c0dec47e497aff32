/* What the parts of the vfs that make nodes share. */
#ifndef VFS_LOOKUP_H
#define VFS_LOOKUP_H

#include "vfs/site.h"

/* How long the kernel may keep a name of a store. Being replaced has to show within a second. */
#define STORE_NAME_SECONDS 0.5

/* Gives the kernel the node of a committed entry, and lets it keep the name for `seconds`. */
int lookup_give(struct vfs *vfs, pid_t thread, struct node *parent, const char *leaf,
                const struct entry *entry, double seconds, struct node_info *out_info);

/* Gives the kernel a new private node. */
int lookup_give_blank(struct vfs *vfs, struct node *parent, const char *leaf,
                      const struct entry *entry, struct node_info *out_info);

/* The user for whom this node of .errors was looked up. */
struct viewer journal_viewer(struct vfs *vfs, const struct node *node);

/* The mode and owner of something that the caller makes in `parent`. */
struct attributes attributes_for_new(struct vfs *vfs, const struct caller *caller,
                                     const struct node *parent, mode_t mode, bool folder);

#endif
