/* From the sources on a command line to a recipe. */
#ifndef CLI_MOUNT_PLAN_H
#define CLI_MOUNT_PLAN_H

#include "cli/mount/options.h"
#include "source/recipe.h"

/* The recipe has no source at all where the mount is to be a temporary arena. */
struct mount_plan {
    struct recipe recipe;
    struct recipe_store *stores;
    char **strings; /* all that the recipe points to */
    size_t string_count;
};

/* After a failure it still needs mount_plan_deinit(). -EINVAL is wrong usage. */
int mount_plan_init(struct mount_plan *plan, const struct mount_options *options);
void mount_plan_deinit(struct mount_plan *plan);

#endif
