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
};

int recipe_open(const struct recipe *recipe, const npyfs_options *options,
                npyfs_provider **out_provider);

/* For free(). Text with no NUL, whatever bytes the paths hold. */
int recipe_encode(const struct recipe *recipe, char **out_text);

#endif
