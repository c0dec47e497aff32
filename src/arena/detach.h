/*
 * Reading an arena without writing to any of its files. A detached handle has an image of the
 * catalog and a lease file of its own, which no writer sees. So nothing keeps the heap as it is,
 * and what was read counts only if no write transaction has begun since the handle was opened.
 */
#ifndef ARENA_DETACH_H
#define ARENA_DETACH_H

#include "arena/handle.h"

/* Waits for the writer lock to be free, and gives the folder its private lease file. */
int detach_folder(struct folder *folder, int timeout_ms);

/* Replaces the image of a handle that has no connections. The flags are those of image_load(). */
int detach_load(npyfs_arena *arena, unsigned flags, struct image_findings *out_findings);

/* -EIO if the folder is detached and has been written to since it was opened. */
int detach_require_unchanged(const struct folder *folder);

#endif
