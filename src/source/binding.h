/*
 * What ties an overlay's arena to its store: a line with the store's fingerprint, then the recipe
 * that it had at first. Both are part of the disk format; see npyfs(5).
 */
#ifndef SOURCE_BINDING_H
#define SOURCE_BINDING_H

#include "source/recipe.h"

#include <npyfs/arena.h>

/* Tells a frozen store from others, by its index and a sample of its bytes. */
int binding_fingerprint(npyfs_provider *store, uint64_t *out_fingerprint);

/*
 * Binds an empty arena, in the folder `recipe->overlay`, to the recipe's stores, which have that
 * fingerprint; or sees that it is bound to their like. -EINVAL says what to do otherwise.
 */
int binding_confirm(npyfs_arena *arena, const struct recipe *recipe, uint64_t fingerprint);

/* The stores that the arena is bound to, for free(); NULL for a plain arena. */
int binding_read(npyfs_arena *arena, struct recipe **out_recipe);

#endif
