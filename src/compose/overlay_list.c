/* Listings of an overlay: the store's entries in their order, then those that are new. */
#include "base/grow.h"
#include "compose/overlay_inside.h"
#include "provider/name.h"
#include "provider/tree.h"

#include <stdlib.h>
#include <string.h>

/* One of the arena's entries. */
struct own {
    struct entry entry;
    char *name;
    bool shown;
};

struct listing {
    const struct overlay *overlay;
    entry_fn *visit;
    void *context;
    /* The arena as of one commit. Paths in `taken` have the value 1; in `paths`, their number. */
    struct tree taken, paths;
    size_t taken_count;
    struct own *owns;
    size_t count, capacity;
};

static void forget(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        free(listing->owns[i].name);
    free(listing->owns);
    tree_deinit(&listing->taken);
    tree_deinit(&listing->paths);
    *listing = (struct listing){
        .overlay = listing->overlay, .visit = listing->visit, .context = listing->context};
}

static int note_mark(void *context, const char *path, const char *name, const struct entry *entry)
{
    (void)name;
    (void)entry;
    struct listing *listing = context;
    uint32_t node;
    int rc = tree_insert(&listing->taken, path_within(path, OVERLAY_MARKS), &node);
    if (rc == 0 && listing->taken.nodes[node].value == 0) {
        listing->taken.nodes[node].value = 1;
        listing->taken_count++;
    }
    return rc;
}

static int note_own(void *context, const char *path, const char *name, const struct entry *entry)
{
    struct listing *listing = context;
    if (path_within(path, OVERLAY_MARKS))
        return 0;
    struct own own = {.entry = *entry};
    uint32_t node = 0;
    int rc = is_link(entry) ? overlay_follow(listing->overlay, path, &own.entry) : 0;
    if (rc == 0)
        rc = tree_insert(&listing->paths, path, &node);
    if (rc == 0)
        rc = grow(&listing->owns, &listing->capacity, listing->count + 1);
    if (rc < 0)
        return rc;
    if (name && !(own.name = strdup(name)))
        return error_no_memory();
    listing->owns[listing->count++] = own;
    listing->paths.nodes[node].value = (uint32_t)listing->count;
    return 0;
}

static int absence_is_fine(int rc)
{
    return rc == -ENOENT || rc == -ENOTDIR ? 0 : rc;
}

/* Marks are only ever added, so if there are no more after the entries, the two go together. */
static int read_arena(struct listing *listing, const char *folder, bool deep)
{
    npyfs_provider *arena = listing->overlay->arena;
    char *marks;
    int rc = path_join(OVERLAY_MARKS, folder, &marks);
    if (rc == 0)
        rc = absence_is_fine(provider_list(arena, marks, deep, note_mark, listing));
    size_t taken_before = listing->taken_count;
    if (rc == 0)
        rc = provider_list(arena, folder, deep, note_own, listing);
    if (rc == 0)
        rc = absence_is_fine(provider_list(arena, marks, deep, note_mark, listing));
    free(marks);
    return rc == 0 && listing->taken_count != taken_before ? -ESTALE : rc;
}

/* Freezing is a write, so it is left for the listing that a commit got in the way of. */
static int read_frozen_arena(struct listing *listing, const char *folder, bool deep)
{
    const struct overlay *live = listing->overlay;
    struct overlay frozen = {.store = live->store};
    int rc = npyfs_provider_freeze(live->arena, &frozen.arena);
    if (rc < 0)
        return rc;
    forget(listing);
    listing->overlay = &frozen;
    rc = read_arena(listing, folder, deep);
    listing->overlay = live;
    npyfs_provider_release(frozen.arena);
    return rc;
}

static int show_own(struct listing *listing, const char *path, uint32_t number, const char *name)
{
    struct own *own = number ? &listing->owns[number - 1] : NULL;
    if (!own || own->shown)
        return 0;
    own->shown = true;
    return listing->visit(listing->context, path, own->name ? own->name : name, &own->entry);
}

static int show_stored(void *context, const char *path, const char *name, const struct entry *entry)
{
    struct listing *listing = context;
    if (tree_value(&listing->taken, path))
        return show_own(listing, path, tree_value(&listing->paths, path), name);
    struct entry lifted = overlay_lift(entry);
    return listing->visit(listing->context, path, name, &lifted);
}

static int show_new(void *context, const char *path, uint32_t number)
{
    return show_own(context, path, number, NULL);
}

static int list_taken(struct listing *listing, const char *folder, bool deep)
{
    npyfs_provider *store = listing->overlay->store;
    int rc = read_arena(listing, folder, deep);
    if (rc == -ESTALE)
        rc = read_frozen_arena(listing, folder, deep);
    struct entry stored;
    if (rc == 0 && provider_stat(store, folder, &stored) == 0 && stored.folder)
        rc = provider_list(store, folder, deep, show_stored, listing);
    return rc != 0 ? rc : tree_walk(&listing->paths, TREE_ROOT, true, show_new, listing);
}

int overlay_list(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
                 void *context)
{
    if (path_within(folder, OVERLAY_MARKS))
        return error_set(ENOENT, "there is no %s", folder);
    struct listing listing = {.overlay = overlay_of(provider), .visit = visit, .context = context};
    struct entry entry;
    int rc = overlay_find_untaken(listing.overlay, folder, &entry);
    if (rc > 0)
        rc = provider_list(listing.overlay->store, folder, deep, show_stored, &listing);
    else if (rc == 0)
        rc = list_taken(&listing, folder, deep);
    forget(&listing);
    return rc;
}
