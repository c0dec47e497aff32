/* Paths that go on inside a source: "a.ckpt/state_dict", or "ARENA/.snapshots/s". */
#ifndef SOURCE_INNER_H
#define SOURCE_INNER_H

#include "source/recipe.h"

/*
 * For a path that does not exist but begins with that of a checkpoint or an arena, gives the recipe
 * of that source narrowed to the rest, as one block for free(). Gives NULL for any other path.
 */
int recipe_of_inner_path(const char *path, struct recipe **out_recipe);

#endif
