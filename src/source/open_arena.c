/* From a path to an arena: its own folder, or the mount point that shows it. */
#include "arena/arena.h"
#include "source/binding.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>

static int check_is_arena(const struct recipe *mount, const char *path)
{
    if (!mount->arena)
        return error_set(EINVAL, "%s is a mount of stores, with no arena; open it as a source%s",
                         path, mount->overlay ? ", whose changes go to its overlay" : "");
    if (mount->snapshot || (mount->folder && *mount->folder))
        return error_set(EINVAL,
                         "%s is a folder inside a mount; open it as a source, or open the mount "
                         "point as the arena",
                         path);
    return 0;
}

static int open_plain_arena(const char *path, const npyfs_options *options, npyfs_arena **out_arena)
{
    struct recipe *bound = NULL;
    int rc = arena_open(path, options, out_arena);
    if (rc == 0)
        rc = binding_read(*out_arena, &bound);
    if (bound)
        rc = error_set(EINVAL,
                       "%s is the overlay of %s, not a plain arena; open it as a source instead",
                       path, bound->stores[0].path);
    free(bound);
    if (rc < 0) {
        npyfs_arena_close(*out_arena);
        *out_arena = NULL;
    }
    return rc;
}

/* A mount takes only NPY, so making an arena there would fail half way. */
static int check_outside_mounts(const char *path)
{
    char *copy = strdup(path);
    struct recipe *mount = NULL;
    int rc = copy ? recipe_of_folder(dirname(copy), &mount) : error_no_memory();
    if (mount)
        rc = error_set(EINVAL,
                       "%s is inside a mount; open the mount point, and put the folder in "
                       "the tensors' names",
                       path);
    free(mount);
    free(copy);
    return rc;
}

int npyfs_arena_open(const char *path, const npyfs_options *options, npyfs_arena **out_arena)
{
    *out_arena = NULL;
    npyfs_options known;
    struct recipe *mount = NULL;
    int rc = options_read(options, &known);
    if (rc == 0 && (!path || !*path))
        rc = error_set(EINVAL, "found no path");
    if (rc == 0 && known.overlay)
        rc = error_set(EINVAL, "an overlay goes over stores only");
    if (rc == 0)
        rc = recipe_of_folder(path, &mount);
    if (mount) {
        known.flags &= ~NPYFS_OPEN_CREATE;
        known.flags |= mount->read_only ? NPYFS_OPEN_READ_ONLY : 0;
        rc = check_is_arena(mount, path);
    } else if (rc == 0) {
        rc = check_outside_mounts(path);
    }
    if (rc == 0)
        rc = open_plain_arena(mount ? mount->arena : path, &known, out_arena);
    free(mount);
    return rc;
}
