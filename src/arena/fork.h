/* Carries every open arena through fork(). */
#ifndef ARENA_FORK_H
#define ARENA_FORK_H

#include <npyfs/arena.h>

/* Holds off forks in other threads, around work on SQLite or on descriptors that take locks. */
void fork_exclude(void);
void fork_allow(void);

/* Both need forks excluded. */
int fork_watch(npyfs_arena *arena);
void fork_unwatch(npyfs_arena *arena);

/* Differs between a process and each of its ancestors. */
unsigned fork_generation(void);

#endif
