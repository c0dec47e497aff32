/* Tensors on their way into an arena. */
#ifndef EXPORT_DRAFT_H
#define EXPORT_DRAFT_H

#include "export/export.h"

/* Whether `path` is a folder of an npyfs mount. */
bool is_mount_folder(const char *path);

/*
 * Gives a tensor to commit at `path` in place of `tensor`. A large one is copied into a draft
 * now, where `advance` can follow and stop it; a small one is left for the commit to copy.
 */
int draft_prepare(npyfs_provider *target, const char *path, npyfs_tensor *tensor,
                  advance_fn *advance, npyfs_tensor **out_tensor);

#endif
