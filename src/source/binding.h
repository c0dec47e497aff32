/*
 * What ties an overlay's arena to its store: a line with the store's fingerprint, then the recipe
 * that it had at first. Both are part of the disk format; see npyfs(5).
 */
#ifndef SOURCE_BINDING_H
#define SOURCE_BINDING_H

#include "source/recipe.h"

#include <npyfs/arena.h>

/*
 * Binds an empty arena, in the folder `recipe->overlay`, to the frozen `store` that the recipe's
 * stores make; or sees that it is bound to one like it. -EINVAL says what to do otherwise.
 */
int binding_confirm(npyfs_arena *arena, const struct recipe *recipe, npyfs_provider *store);

/* The stores that the arena is bound to, for free(); NULL for a plain arena. */
int binding_read(npyfs_arena *arena, struct recipe **out_recipe);

#endif
