/* Offers: tensors that are listed in an arena, and copied only when read. See npyfs_offer(3). */
#ifndef NPYFS_OFFER_H
#define NPYFS_OFFER_H

#include <npyfs/arena.h>

/*
 * Offers an array from the next npyfs_arena_serve() on, in place of any offer or stored tensor of
 * its name. Nothing is copied, so the memory must stay valid until the name is offered again or
 * withdrawn, or the arena is closed.
 */
NPYFS_API int npyfs_arena_offer(npyfs_arena *arena, const char *name, const npyfs_array *array);

/* The same for a tensor, which is retained for that long. */
NPYFS_API int npyfs_arena_offer_tensor(npyfs_arena *arena, const char *name, npyfs_tensor *tensor);

/* -ENOENT if this handle does not offer the name. It stays listed until the next safe point. */
NPYFS_API int npyfs_arena_withdraw(npyfs_arena *arena, const char *name);

/*
 * A safe point, and the end of a step: copies the offers that readers are waiting for. It never
 * waits for a reader, and makes no system call if none waits and the offers are as they were.
 */
NPYFS_API int npyfs_arena_serve(npyfs_arena *arena);

#endif
