#include "cli/mount/plan.h"

#include "arena/arena.h"
#include "provider/name.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int keep(struct mount_plan *plan, char *string, const char **out_string)
{
    *out_string = plan->strings[plan->string_count++] = string;
    return string ? 0 : error_no_memory();
}

static int keep_absolute(struct mount_plan *plan, const char *path, const char **out_path)
{
    char *absolute;
    int rc = *path ? recipe_absolute(path, &absolute) : error_set(EINVAL, "found an empty path");
    return rc < 0 ? rc : keep(plan, absolute, out_path);
}

/* A folder's whole name, or a file's without its extension. */
static char *stem_of(const char *path)
{
    struct stat status;
    const char *leaf = path_leaf(path);
    size_t size = strlen(leaf);
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return strdup(leaf);

    static const char shard_list[] = ".index.json";
    if (size > strlen(shard_list) && strcmp(leaf + size - strlen(shard_list), shard_list) == 0)
        size -= strlen(shard_list);
    const char *dot = memrchr(leaf, '.', size);
    return strndup(leaf, dot && dot != leaf ? (size_t)(dot - leaf) : size);
}

static bool exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

static int add_source(struct mount_plan *plan, const char *word)
{
    if (strcmp(word, "none") == 0 && !exists(word))
        return 0;
    const char *equals = exists(word) ? NULL : strchr(word, '=');
    struct recipe_store store = {0};
    int rc = keep_absolute(plan, equals ? equals + 1 : word, &store.path);
    if (rc == 0 && equals)
        rc = keep(plan, strndup(word, (size_t)(equals - word)), &store.scope);
    if (rc < 0)
        return rc;

    if (equals || !arena_probe(store.path))
        plan->stores[plan->recipe.store_count++] = store;
    else if (!plan->recipe.arena)
        plan->recipe.arena = store.path;
    else
        return error_set(EINVAL,
                         "found the arenas %s and %s, expected one at the root; give the "
                         "other a SCOPE=",
                         plan->recipe.arena, store.path);
    return 0;
}

int mount_plan_init(struct mount_plan *plan, const struct mount_options *options)
{
    /* Each source has a path and a scope; then there are the arena and the overlay. */
    *plan = (struct mount_plan){.stores = calloc(options->source_count + 1, sizeof *plan->stores),
                                .strings = calloc(2 * options->source_count + 2, sizeof(char *))};
    struct recipe *recipe = &plan->recipe;
    *recipe = (struct recipe){
        .stores = plan->stores, .read_only = options->read_only, .dequantize = options->dequantize};
    int rc = plan->stores && plan->strings ? 0 : error_no_memory();
    if (rc == 0 && options->arena)
        rc = keep_absolute(plan, options->arena, &recipe->arena);
    if (rc == 0 && options->overlay)
        rc = keep_absolute(plan, options->overlay, &recipe->overlay);
    for (size_t i = 0; rc == 0 && i < options->source_count; i++)
        rc = add_source(plan, options->sources[i]);
    if (rc == 0 && recipe->overlay && recipe->store_count == 0)
        rc = error_set(EINVAL, "found an overlay with no store, expected a SOURCE for it to cover");

    bool lone = recipe->store_count == 1 && !recipe->arena;
    for (size_t i = 0; rc == 0 && i < recipe->store_count; i++) {
        struct recipe_store *store = &plan->stores[i];
        if (!store->scope)
            rc = keep(plan, lone ? strdup("") : stem_of(store->path), &store->scope);
    }
    return rc;
}

void mount_plan_deinit(struct mount_plan *plan)
{
    while (plan->string_count > 0)
        free(plan->strings[--plan->string_count]);
    free(plan->strings);
    free(plan->stores);
}
