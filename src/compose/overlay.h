/*
 * An overlay: a store that never changes, under an arena that takes the changes to it.
 *
 * Each entry of the store shows at its own path until it is *taken*: the commit that first involves
 * it also copies it up into the arena, and marks it. From then on the arena alone says what is at
 * that path, so it is the arena that renames, removes and refuses, by its own rules. Nothing is
 * ever given back, and a folder is taken no later than anything in it.
 *
 * What follows is part of the arena's disk format; see npyfs(5).
 * - The marks are a tree in the arena's folder OVERLAY_MARKS: a folder for each folder that is
 *   taken, and an empty file for each file, at their paths in the store.
 * - A file is copied up as a link: a file with the tag OVERLAY_TAG_LINK, whose one array holds the
 *   bytes of its path in the store. Every other entry has the tag 0.
 */
#ifndef COMPOSE_OVERLAY_H
#define COMPOSE_OVERLAY_H

#include "provider/provider.h"

/* No name leads here: a folder with this name would be escaped. */
#define OVERLAY_MARKS "%%taken"
#define OVERLAY_TAG_LINK 1

/* Set in the stamps of the store's files, to keep them apart from the arena's. */
#define OVERLAY_STORE_STAMP (UINT64_C(1) << 63)

/*
 * Retains both. `store` keeps its paths and sizes, has one array in each file, and opens each as a
 * new tensor.
 */
int overlay_new(npyfs_provider *store, npyfs_provider *arena, npyfs_provider **out_provider);

#endif
