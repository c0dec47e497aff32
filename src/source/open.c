/* From a path or a recipe to a provider. */
#include "arena/arena.h"
#include "compose/join.h"
#include "compose/overlay.h"
#include "index/store.h"
#include "provider/name.h"
#include "source/anchor.h"
#include "source/binding.h"
#include "source/follow.h"
#include "source/inner.h"
#include "source/load.h"
#include "source/quantized.h"

#include <stdlib.h>
#include <string.h>

/* How many mounts a source may lead through. They could name each other. */
#define MAX_NESTING 8

struct opening {
    npyfs_options options;
    int nesting;
    /* An arena that is deleted and made again is replaced by the new one, as a mount wants. */
    bool follows;
    /* In which the stores under an overlay are read. */
    enum edition edition;
};

/* The members of a join, with the providers and paths that they point to. */
struct members {
    struct join_member *items;
    size_t count;
};

static int open_recipe(const struct recipe *recipe, struct opening opening,
                       npyfs_provider **out_provider);

static int load_path(struct index *index, const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return load_folder(index, path);
    return load_file(index, path);
}

/* What a mount or an overlay names was there once, so it is not made anew. */
static int open_named(const struct recipe *recipe, struct opening opening,
                      npyfs_provider **out_provider)
{
    opening.options.flags &= ~NPYFS_OPEN_CREATE;
    if (++opening.nesting > MAX_NESTING)
        return error_set(ELOOP, "found more than %d mounts that lead to one another", MAX_NESTING);
    return open_recipe(recipe, opening, out_provider);
}

static int open_arena(const char *path, struct opening opening, npyfs_provider **out_provider)
{
    npyfs_arena *arena;
    struct recipe *bound = NULL;
    int rc = arena_open(path, &opening.options, &arena);
    if (rc < 0)
        return rc;
    rc = binding_read(arena, &bound);
    if (rc == 0 && !bound && opening.follows)
        rc = follow_new(arena, path, &opening.options, out_provider);
    else if (rc == 0 && !bound)
        *out_provider = npyfs_provider_retain(npyfs_arena_provider(arena));
    npyfs_arena_close(arena);
    if (!bound)
        return rc;

    struct recipe overlay = {
        .stores = bound->stores, .store_count = bound->store_count, .overlay = path};
    rc = open_named(&overlay, opening, out_provider);
    free(bound);
    if (rc < 0)
        return error_prefix(rc, "%s is an overlay; mount its store with -o overlay=%s", path, path);
    return 0;
}

static int open_store(const char *path, bool under_overlay, const struct opening *opening,
                      npyfs_provider **out_provider)
{
    const npyfs_options *options = &opening->options;
    if (under_overlay)
        return store_open_edition(path, load_path, opening->edition, options, out_provider);
    int rc = store_open(path, load_path, options, out_provider);
    return rc < 0 ? rc : show_weights(path, options, out_provider);
}

static int open_inner(const char *path, const struct recipe *inner, bool under_overlay,
                      struct opening opening, npyfs_provider **out_provider)
{
    if (under_overlay)
        return error_set(EINVAL, "%s is inside a source, but an overlay goes over whole stores",
                         path);
    int rc = open_named(inner, opening, out_provider);
    return rc == -ENOENT || rc == -ENOTDIR ? error_prefix(rc, "%s", path) : rc;
}

static int open_path(const char *path, bool under_overlay, struct opening opening,
                     npyfs_provider **out_provider)
{
    struct recipe *mount, *inner;
    int rc = recipe_of_inner_path(path, &inner);
    if (inner)
        rc = open_inner(path, inner, under_overlay, opening, out_provider);
    if (rc < 0 || inner) {
        free(inner);
        return rc;
    }
    if ((rc = recipe_of_folder(path, &mount)) < 0)
        return rc;
    opening.options.flags &= ~NPYFS_OPEN_CREATE;
    if (!mount && !arena_probe(path))
        rc = open_store(path, under_overlay, &opening, out_provider);
    else if (under_overlay)
        rc = error_set(EINVAL, "%s: found %s, but an overlay goes over stores only", path,
                       mount ? "a mount" : "an arena");
    else
        rc = mount ? open_named(mount, opening, out_provider)
                   : open_arena(path, opening, out_provider);
    free(mount);
    return rc;
}

/* Takes the provider. With `same_root`, its own folder of that name is what shows in the scope. */
static int add_member(struct members *members, npyfs_provider *provider, const char *scope,
                      bool same_root, const char *label)
{
    struct text at = {0};
    int rc = name_to_folder(scope, &at);
    members->items[members->count++] =
        (struct join_member){provider, at.data, same_root ? at.data : "", label};
    return rc < 0 ? error_prefix(rc, "the scope of %s", label) : 0;
}

static void clear_members(struct members *members)
{
    for (; members->count > 0; members->count--) {
        npyfs_provider_release(members->items[members->count - 1].provider);
        free((char *)members->items[members->count - 1].at);
    }
}

static int join_members(const struct members *members, npyfs_provider **out_provider)
{
    if (members->count > 1 || *members->items[0].at)
        return join_new(members->items, members->count, out_provider);
    *out_provider = npyfs_provider_retain(members->items[0].provider);
    return 0;
}

static int add_stores(struct members *members, const struct recipe *recipe, struct opening opening)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < recipe->store_count; i++) {
        const struct recipe_store *store = &recipe->stores[i];
        npyfs_provider *provider = NULL;
        rc = open_path(store->path, recipe->overlay != NULL, opening, &provider);
        if (rc == 0)
            rc = add_member(members, provider, store->scope, false, store->path);
    }
    return rc;
}

static int anchor_members(const struct members *stores, uint64_t *out_fingerprint,
                          npyfs_provider **out_anchor)
{
    npyfs_provider *joined = NULL;
    int rc = join_members(stores, &joined);
    if (rc == 0)
        rc = anchor_new(joined, out_fingerprint, out_anchor);
    npyfs_provider_release(joined);
    return rc;
}

/* Reads the recipe's stores once more, without repeating their warnings. */
static int anchor_edition(const struct recipe *recipe, struct opening opening, enum edition edition,
                          uint64_t *out_fingerprint, npyfs_provider **out_anchor)
{
    struct members stores = {calloc(recipe->store_count, sizeof *stores.items), 0};
    opening.edition = edition;
    opening.options.warn = NULL;
    int rc = stores.items ? add_stores(&stores, recipe, opening) : error_no_memory();
    if (rc == 0)
        rc = anchor_members(&stores, out_fingerprint, out_anchor);
    clear_members(&stores);
    free(stores.items);
    return rc;
}

/*
 * The first release saw fewer tensors in some stores, or gave them other names. If the overlay was
 * made for what it saw, the stores show under those names, which the overlay's changes are kept by.
 */
static int confirm_store(npyfs_arena *arena, const struct recipe *recipe, struct opening opening,
                         uint64_t fingerprint, npyfs_provider **anchor)
{
    int rc = binding_confirm(arena, recipe, fingerprint);
    if (rc != -EINVAL)
        return rc;
    npyfs_provider *first = NULL;
    rc = anchor_edition(recipe, opening, EDITION_FIRST, &fingerprint, &first);
    npyfs_provider_release(first);
    /* Where that fails the fingerprint is as it was, and is refused again. */
    if (is_lack_of_resources(rc) || (rc = binding_confirm(arena, recipe, fingerprint)) < 0)
        return rc;
    npyfs_provider_release(*anchor);
    *anchor = NULL;
    return anchor_edition(recipe, opening, EDITION_FIRST_NAMES, &fingerprint, anchor);
}

static int open_overlay(const struct members *stores, const struct recipe *recipe,
                        struct opening opening, npyfs_provider **out_provider)
{
    npyfs_provider *anchor = NULL;
    uint64_t fingerprint = 0;
    npyfs_arena *arena = NULL;
    if (opening.nesting == 0)
        opening.options.flags |= NPYFS_OPEN_CREATE;
    int rc = anchor_members(stores, &fingerprint, &anchor);
    if (rc == 0)
        rc = arena_open(recipe->overlay, &opening.options, &arena);
    if (rc == 0)
        rc = confirm_store(arena, recipe, opening, fingerprint, &anchor);
    if (rc == 0)
        rc = overlay_new(anchor, npyfs_arena_provider(arena), out_provider);
    if (rc == 0)
        rc = show_weights(recipe->stores[0].path, &opening.options, out_provider);
    npyfs_arena_close(arena);
    npyfs_provider_release(anchor);
    return rc;
}

static bool scope_is_covered(const struct recipe *recipe, size_t index)
{
    const char *scope = recipe->stores[index].scope;
    for (size_t i = 0; i < recipe->store_count; i++) {
        const char *rest = path_within(scope, recipe->stores[i].scope);
        if (rest && (*rest || i < index))
            return true;
    }
    return false;
}

/* Replaces the stores with their overlay: all of it, or beside an arena, each of its scopes. */
static int cover_stores(struct members *members, const struct recipe *recipe,
                        struct opening opening)
{
    npyfs_provider *overlay = NULL;
    int rc = open_overlay(members, recipe, opening, &overlay);
    clear_members(members);
    if (rc < 0 || !recipe->arena)
        return rc < 0 ? rc : add_member(members, overlay, "", false, recipe->overlay);
    for (size_t i = 0; rc == 0 && i < recipe->store_count; i++)
        if (!scope_is_covered(recipe, i))
            rc = add_member(members, npyfs_provider_retain(overlay), recipe->stores[i].scope, true,
                            recipe->stores[i].path);
    npyfs_provider_release(overlay);
    return rc;
}

static int open_whole(const struct recipe *recipe, struct opening opening,
                      npyfs_provider **out_provider)
{
    if (recipe->store_count == 0 && recipe->overlay)
        return error_set(EINVAL, "an overlay needs a store to go over");
    if (recipe->store_count == 0 && !recipe->arena)
        return error_set(EINVAL, "found no source, expected an arena or a store");
    struct members members = {calloc(recipe->store_count + 1, sizeof *members.items), 0};
    if (!members.items)
        return error_no_memory();

    /* The arena comes last, so that it is not made for stores that do not open. */
    npyfs_provider *arena = NULL;
    opening.edition = EDITION_STRICT;
    int rc = add_stores(&members, recipe, opening);
    if (rc == 0 && recipe->overlay)
        rc = cover_stores(&members, recipe, opening);
    if (rc == 0 && recipe->arena && (rc = open_arena(recipe->arena, opening, &arena)) == 0)
        rc = add_member(&members, arena, "", false, recipe->arena);
    if (rc == 0)
        rc = join_members(&members, out_provider);
    clear_members(&members);
    free(members.items);
    return rc;
}

static int narrow(npyfs_provider *whole, const char *folder, npyfs_provider **out_provider)
{
    struct entry entry;
    int rc = provider_stat(whole, folder, &entry);
    if (rc == 0 && !entry.folder)
        rc = error_set(ENOTDIR, "%s is no folder", folder);
    struct join_member member = {whole, "", folder, folder};
    return rc < 0 ? rc : join_new(&member, 1, out_provider);
}

static int open_recipe(const struct recipe *recipe, struct opening opening,
                       npyfs_provider **out_provider)
{
    if (recipe->read_only)
        opening.options.flags |= NPYFS_OPEN_READ_ONLY;
    if (recipe->dequantize)
        opening.options.flags |= NPYFS_OPEN_DEQUANTIZE;
    int rc = open_whole(recipe, opening, out_provider);
    if (rc == 0 && recipe->snapshot) {
        npyfs_provider *whole = *out_provider;
        rc = provider_snapshot_open(whole, recipe->snapshot, out_provider);
        npyfs_provider_release(whole);
    }
    if (rc == 0 && recipe->folder && *recipe->folder) {
        npyfs_provider *whole = *out_provider;
        *out_provider = NULL;
        rc = narrow(whole, recipe->folder, out_provider);
        npyfs_provider_release(whole);
    }
    return rc;
}

int recipe_open(const struct recipe *recipe, const npyfs_options *options,
                npyfs_provider **out_provider)
{
    *out_provider = NULL;
    struct opening opening = {.follows = true};
    int rc = options_read(options, &opening.options);
    opening.options.flags |= NPYFS_OPEN_CREATE;
    return rc < 0 ? rc : open_recipe(recipe, opening, out_provider);
}

int npyfs_provider_open(const char *path, const npyfs_options *options,
                        npyfs_provider **out_provider)
{
    *out_provider = NULL;
    struct opening opening = {0};
    char *absolute = NULL;
    int rc = options_read(options, &opening.options);
    if (rc == 0)
        rc = recipe_absolute(path, &absolute);
    struct recipe_store store = {"", absolute};
    struct recipe recipe = {.stores = &store, .store_count = 1, .overlay = opening.options.overlay};
    if (rc == 0)
        rc = open_recipe(&recipe, opening, out_provider);
    free(absolute);
    return rc;
}
