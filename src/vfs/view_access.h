/*
 * The kernel checks only the mode of a view itself. For a view that holds all the tensors below a
 * folder, such as model.safetensors, that is the folder's, and tells nothing about theirs.
 */
#ifndef VFS_VIEW_ACCESS_H
#define VFS_VIEW_ACCESS_H

#include "vfs/site.h"

/* -EACCES if the view at `site` holds a tensor that the caller could not find and read itself. */
int view_check_access(const struct site *site, const struct caller *caller);

#endif
