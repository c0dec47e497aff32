/* What a mount shows, as data: the mount opens it, and tells the library how to open the same. */
#ifndef SOURCE_RECIPE_H
#define SOURCE_RECIPE_H

#include "provider/provider.h"

/* Every folder of a mount answers this unlisted extended attribute with its encoded recipe. */
#define RECIPE_XATTR "user.npyfs.recipe"

struct recipe_store {
    const char *scope; /* "" for the root */
    const char *path;
};

/* Paths are absolute, with a final link unresolved. Members that do not apply are NULL. */
struct recipe {
    /* The arena at the root, made if missing. */
    const char *arena;
    const struct recipe_store *stores;
    size_t store_count;
    /* The folder of an arena that takes changes to the stores. */
    const char *overlay;
    /* Narrow the whole to one snapshot, and then to one folder of it (a path). */
    const char *snapshot;
    const char *folder;
    bool read_only;
    /* Quantized layers show as float32 weights, as with NPYFS_OPEN_DEQUANTIZE. */
    bool dequantize;
};

/*
 * -EINVAL for a recipe with no source. Stores show in their scopes, under the overlay if there is
 * one. An `arena` that is an overlay's folder opens as that overlay, on the stores it remembers.
 */
int recipe_open(const struct recipe *recipe, const npyfs_options *options,
                npyfs_provider **out_provider);

/* For free(). Text with no NUL, whatever bytes the paths hold. */
int recipe_encode(const struct recipe *recipe, char **out_text);

/* The reverse. The result is one block, for free(). */
int recipe_decode(const char *text, struct recipe **out_recipe);

/* Gives the recipe of a folder of a mount, likewise; or NULL for any other path. */
int recipe_of_folder(const char *path, struct recipe **out_recipe);

/* A path as recipes want it, for free(). */
int recipe_absolute(const char *path, char **out_path);

#endif
