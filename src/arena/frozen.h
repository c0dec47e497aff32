/*
 * A freeze that writes nothing: an image of the catalog, a lease on every file in it, and a private
 * copy of each shared tensor. It takes time in proportion to the arena's names, where a nameless
 * snapshot takes none, but it needs neither free space nor the writer lock.
 */
#ifndef ARENA_FROZEN_H
#define ARENA_FROZEN_H

#include "arena/handle.h"

int frozen_new(npyfs_arena *arena, npyfs_provider **out_frozen);

#endif
