/* Carries every open arena through fork(). */
#ifndef ARENA_FORK_H
#define ARENA_FORK_H

#include "arena/connections.h"

#include <npyfs/arena.h>

/* Holds off forks in other threads, around work on SQLite or on descriptors that take locks. */
void fork_exclude(void);
void fork_allow(void);

/* These need forks excluded. The watched handles are linked by `next`. */
int fork_watch(npyfs_arena *arena);
void fork_unwatch(npyfs_arena *arena);
npyfs_arena *fork_watched(void);

/* A further pool of a watched handle, with connections to an image. */
void fork_open_pool(npyfs_arena *arena, struct connections *pool, const struct image *image);
void fork_close_pool(npyfs_arena *arena, struct connections *pool);

/* Differs between a process and each of its ancestors. */
unsigned fork_generation(void);

#endif
