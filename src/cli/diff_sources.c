#include "cli/diff_sources.h"

#include "arena/arena.h"
#include "cli/source.h"
#include "compose/join.h"
#include "provider/name.h"
#include "source/inner.h"

#include <stdlib.h>
#include <string.h>

/* Where a path leads in a source that can change. */
struct location {
    /* The encoded recipe of that whole source; NULL if the path leads into none. */
    char *whole;
    char *folder;
    /* Empty unless the path is one file of a mount. */
    struct roster only;
};

static int locate_recipe(struct location *location, struct recipe recipe)
{
    if (recipe.snapshot || (!recipe.arena && !recipe.overlay))
        return 0;
    location->folder = strdup(recipe.folder ? recipe.folder : "");
    recipe.folder = NULL;
    recipe.read_only = true;
    return location->folder ? recipe_encode(&recipe, &location->whole) : error_no_memory();
}

static int locate_in_mount(struct location *location, char *const *path)
{
    struct recipe *mount = NULL;
    int rc = recipe_of_folder(*path, &mount);
    if (rc == 0 && !mount)
        rc = source_find_in_mount(path, 1, &mount, &location->only);
    if (rc == 0 && mount)
        rc = locate_recipe(location, *mount);
    free(mount);
    return rc;
}

static int locate_in_arena(struct location *location, const char *path)
{
    struct recipe *inner = NULL;
    int rc = recipe_of_inner_path(path, &inner);
    char *arena = realpath(inner ? inner->stores->path : path, NULL);
    if (rc == 0 && arena && arena_probe(arena)) {
        struct recipe recipe = {.arena = arena};
        recipe.snapshot = inner ? inner->snapshot : NULL;
        recipe.folder = inner ? inner->folder : NULL;
        rc = locate_recipe(location, recipe);
    }
    free(arena);
    free(inner);
    return rc;
}

static int open_folder(npyfs_provider *whole, const char *folder, npyfs_provider **out_part)
{
    return join_new(&(struct join_member){whole, "", folder, folder}, 1, out_part);
}

static int list_together(struct diff_sources *sources, struct location *locations,
                         struct pairing *pairing)
{
    struct recipe *recipe = NULL;
    npyfs_provider *live = NULL;
    int rc = recipe_decode(locations->whole, &recipe);
    if (rc == 0)
        rc = source_open_recipe(recipe, &live);
    if (rc == 0)
        rc = provider_freeze_part(live, NULL, 0, &sources->whole);
    npyfs_provider_release(live);
    free(recipe);

    for (enum side side = 0; rc == 0 && side < SIDE_COUNT; side++) {
        struct roster *roster = &pairing->rosters[side];
        const struct roster *only = locations[side].only.count > 0 ? &locations[side].only : NULL;
        npyfs_provider *part = NULL;
        sources->folders[side] = locations[side].folder;
        locations[side].folder = NULL;
        rc = open_folder(sources->whole, sources->folders[side], &part);
        if (rc == 0)
            rc = roster_list(roster, part, only);
        npyfs_provider_release(part);
        if (rc == 0 && roster->count == 0)
            rc = error_set(ENOENT, "found no tensor");
        if (rc == 0)
            sources->parts[side] = npyfs_provider_retain(roster->source);
    }
    return rc;
}

/* False leaves everything as it was. Opening each side alone then says what is wrong, if anything.
 */
static bool try_together(struct diff_sources *sources, char *const *paths, struct pairing *pairing)
{
    struct location locations[SIDE_COUNT] = {0};
    bool together = true;
    for (enum side side = 0; together && side < SIDE_COUNT; side++) {
        struct location *location = &locations[side];
        together = locate_in_mount(location, &paths[side]) == 0 &&
                   (location->whole || locate_in_arena(location, paths[side]) == 0) &&
                   location->whole;
    }
    together = together && strcmp(locations[SIDE_A].whole, locations[SIDE_B].whole) == 0 &&
               list_together(sources, locations, pairing) == 0;
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        free(locations[side].whole);
        free(locations[side].folder);
        roster_deinit(&locations[side].only);
        if (!together)
            roster_deinit(&pairing->rosters[side]);
    }
    if (!together)
        diff_sources_deinit(sources);
    return together;
}

int diff_sources_list(struct diff_sources *sources, char *const *paths, struct pairing *pairing)
{
    if (try_together(sources, paths, pairing))
        return 0;
    int rc = source_list(&paths[SIDE_A], 1, &pairing->rosters[SIDE_A]);
    return rc < 0 ? rc : source_list(&paths[SIDE_B], 1, &pairing->rosters[SIDE_B]);
}

static int path_in_whole(const char *folder, const char *name, char **out_path)
{
    struct text path = {0};
    int rc = name_to_path(name, &path);
    if (rc >= 0)
        rc = path_join(folder, path.data, out_path);
    text_deinit(&path);
    return rc;
}

static int freeze_paired(const struct diff_sources *sources, const struct pairing *pairing,
                         npyfs_provider **out_served)
{
    char **paths = calloc(SIDE_COUNT * pairing->count + 1, sizeof *paths);
    if (!paths)
        return error_no_memory();
    size_t count = 0;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < pairing->count; i++) {
        const struct pair *pair = &pairing->pairs[i];
        for (enum side side = 0; rc == 0 && pair_is_whole(pair) && side < SIDE_COUNT; side++)
            rc = path_in_whole(sources->folders[side], pair->listed[side]->name, &paths[count++]);
    }
    if (rc == 0)
        rc = provider_freeze_part(sources->whole, (const char *const *)paths, count, out_served);
    while (count > 0)
        free(paths[--count]);
    free(paths);
    return rc;
}

int diff_sources_ask(const struct diff_sources *sources, struct pairing *pairing)
{
    npyfs_provider *served = NULL;
    int rc = sources->whole ? freeze_paired(sources, pairing, &served) : 0;
    for (enum side side = 0; served && rc == 0 && side < SIDE_COUNT; side++) {
        /* A side that was listed again to dequantize it has all of its values already. */
        struct roster *roster = &pairing->rosters[side];
        if (roster->source != sources->parts[side])
            continue;
        npyfs_provider_release(roster->source);
        roster->source = NULL;
        rc = open_folder(served, sources->folders[side], &roster->source);
    }
    npyfs_provider_release(served);
    return rc < 0 ? rc : pairing_ask(pairing);
}

void diff_sources_deinit(struct diff_sources *sources)
{
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        free(sources->folders[side]);
        npyfs_provider_release(sources->parts[side]);
    }
    npyfs_provider_release(sources->whole);
    *sources = (struct diff_sources){0};
}
