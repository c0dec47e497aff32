/* Opening what a command is given as its SOURCE. */
#ifndef CLI_SOURCE_H
#define CLI_SOURCE_H

#include "provider/roster.h"
#include "source/recipe.h"

/* Opens a source for reading. Tensors that it leaves out are warned of on stderr, and counted. */
int source_open(const char *path, npyfs_provider **out_source);
int source_open_recipe(const struct recipe *recipe, npyfs_provider **out_source);
size_t source_warning_count(void);

/* How many of the operands make the SOURCE: the first, and with a .npy file those that follow it.
 */
size_t source_count_paths(char *const *operands, size_t count);

/*
 * Lists one source, or several .npy files under their paths from the folder that holds them all.
 * Files in a mount come from the mount's own source, in their stored types and of one commit.
 */
int source_list(char *const *paths, size_t count, struct roster *roster);

/*
 * If the paths are .npy files of a mount, gives the recipe of the folder that holds them all, for
 * free(), and adds the names that their tensors have there. Otherwise it gives NULL.
 */
int source_find_in_mount(char *const *paths, size_t count, struct recipe **out_mount,
                         struct roster *names);

#endif
