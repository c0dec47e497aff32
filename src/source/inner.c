#include "source/inner.h"

#include "arena/arena.h"
#include "provider/name.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SNAPSHOTS ".snapshots"

struct inner_recipe {
    struct recipe recipe;
    struct recipe_store store;
    char path[];
};

/* Cuts parts off the end until the path exists, and gives the rest; NULL if none of it exists. */
static char *split_at_existing(char *path, struct stat *out_status)
{
    for (char *slash = strrchr(path, '/'), *before; slash && slash != path; slash = before) {
        *slash = '\0';
        if (stat(path, out_status) == 0)
            return slash + 1;
        before = strrchr(path, '/');
        *slash = '/';
    }
    return NULL;
}

/* Leaves single slashes between the parts and none at the ends, as providers want them. */
static void squeeze_slashes(char *path)
{
    char *out = path;
    for (const char *in = path; *in; in++) {
        if (*in != '/' || (out > path && in[1] && in[1] != '/'))
            *out++ = *in;
    }
    *out = '\0';
}

/* Other folders hold weights too, but a mistyped name in one should not be read as theirs. */
static bool is_distributed_checkpoint(const char *path)
{
    int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    bool found = folder >= 0 && (faccessat(folder, ".metadata", F_OK, 0) == 0 ||
                                 faccessat(folder, "__0.metadata", F_OK, 0) == 0);
    if (folder >= 0)
        close(folder);
    return found;
}

static int take_snapshot(struct recipe *recipe, char *inner)
{
    if (!path_within(inner, SNAPSHOTS))
        return 0;
    char *name = strchr(inner, '/');
    if (!name)
        return error_set(EINVAL, "%s/" SNAPSHOTS " needs the name of a snapshot after it",
                         recipe->stores->path);
    char *slash = strchr(++name, '/');
    if (slash)
        *slash = '\0';
    recipe->snapshot = name;
    recipe->folder = slash ? slash + 1 : NULL;
    return 0;
}

/* Returns 1 if the path leads into a source. */
static int fill(struct inner_recipe *self)
{
    struct stat status;
    char *inner = split_at_existing(self->path, &status);
    bool arena = inner && arena_probe(self->path);
    if (!inner || !(arena || S_ISREG(status.st_mode) || is_distributed_checkpoint(self->path)))
        return 0;
    squeeze_slashes(inner);
    if (!*inner || !path_is_valid(inner))
        return 0;
    self->store = (struct recipe_store){"", self->path};
    self->recipe = (struct recipe){.stores = &self->store, .store_count = 1, .folder = inner};
    int rc = arena ? take_snapshot(&self->recipe, inner) : 0;
    return rc < 0 ? rc : 1;
}

int recipe_of_inner_path(const char *path, struct recipe **out_recipe)
{
    *out_recipe = NULL;
    struct stat status;
    if (lstat(path, &status) == 0 || (errno != ENOENT && errno != ENOTDIR))
        return 0;
    size_t size = strlen(path) + 1;
    struct inner_recipe *self = malloc(sizeof *self + size);
    if (!self)
        return error_no_memory();
    memcpy(self->path, path, size);
    int found = fill(self);
    if (found > 0)
        *out_recipe = &self->recipe;
    else
        free(self);
    return found < 0 ? found : 0;
}
