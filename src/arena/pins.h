/*
 * SQLite's locks are POSIX locks, which a process loses when it closes any descriptor of their
 * file, as it does when it copies the arena's folder. The next opener would think itself the first,
 * and truncate `catalog-shm` under this process's mapping. A pin is a second lock on the same byte
 * that belongs to a descriptor of its own, and so stays.
 */
#ifndef ARENA_PINS_H
#define ARENA_PINS_H

#include <npyfs/arena.h>
#include <stdbool.h>

enum {
    PIN_CATALOG,
    PIN_LOG_INDEX,
    PIN_COUNT
};

/* A process has one set for each arena, which one of its handles holds. Starts as {0}. */
struct pins {
    bool held;
    int fds[PIN_COUNT];
};

/* Call it once the handle has read the catalog, since a first opener needs these bytes to itself.
 */
int pins_take(npyfs_arena *arena);

/* Call it with forks excluded, once the handle has no connections and is no longer watched. */
void pins_drop(npyfs_arena *arena);

/* Whether any process has the catalog open, given a descriptor of it. In doubt, yes. */
bool pins_show_users(int catalog);

#endif
