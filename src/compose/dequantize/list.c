/* Listings: each quantized weight takes the place of the first of its parts. */
#include "compose/dequantize/inside.h"

#include "base/grow.h"
#include "provider/name.h"
#include "provider/tree.h"

#include <stdlib.h>
#include <string.h>

struct listed {
    char *path, *name;
    struct entry entry;
    /* It has been found to be a part of a weight. */
    bool claimed;
    /* The weight that shows in its place, if any. */
    char *weight;
    struct entry weight_entry;
};

/* The stored entries as of one commit. Parts lie in one folder, so a listing has all or none. */
struct listing {
    struct finder finder;
    struct settings_cache *settings;
    struct tree paths; /* a value is the number of an entry, from 1 */
    struct listed *entries;
    size_t count, capacity;
};

static void listing_deinit(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        free(listing->entries[i].path);
        free(listing->entries[i].name);
        free(listing->entries[i].weight);
    }
    free(listing->entries);
    tree_deinit(&listing->paths);
}

static int note_entry(void *context, const char *path, const char *name, const struct entry *entry)
{
    struct listing *listing = context;
    uint32_t node = 0;
    int rc = grow(&listing->entries, &listing->capacity, listing->count + 1);
    if (rc == 0)
        rc = tree_insert(&listing->paths, path, &node);
    if (rc < 0)
        return rc;
    struct listed *listed = &listing->entries[listing->count++];
    *listed =
        (struct listed){.path = strdup(path), .name = name ? strdup(name) : NULL, .entry = *entry};
    listing->paths.nodes[node].value = (uint32_t)listing->count;
    return listed->path && (listed->name || !name) ? 0 : error_no_memory();
}

static struct listed *find(const struct listing *listing, const char *path)
{
    uint32_t number = tree_value(&listing->paths, path);
    return number ? &listing->entries[number - 1] : NULL;
}

static int stat_listed(const struct finder *finder, const char *path, struct entry *out_entry)
{
    const struct listed *listed = find(CONTAINER_OF(finder, struct listing, finder), path);
    if (listed)
        *out_entry = listed->entry;
    return listed ? 0 : -ENOENT;
}

static int claim_parts(struct listing *listing, const struct layer *layer, struct listed *first)
{
    first->weight_entry = layer->entry;
    first->weight = strdup(layer->parts.path);
    struct text path = {0};
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (layer->used >> role & 1 && path_of_part(layer->parts.path, role, &path))
            find(listing, path.data)->claimed = true;
    int rc = first->weight ? text_status(&path) : error_no_memory();
    text_deinit(&path);
    return rc;
}

/* Tries each weight that an entry could be a part of. */
static int examine(struct listing *listing, struct listed *listed, struct text *weight)
{
    int rc = 0;
    for (enum role role = 0; rc == 0 && !listed->claimed && role < ROLE_COUNT; role++) {
        if (!path_of_weight(listed->path, role, weight))
            continue;
        struct layer layer;
        rc = layer_read(&layer, &listing->finder, listing->settings, weight->data);
        if (rc == 0 && layer.tensor && layer.used >> role & 1)
            rc = claim_parts(listing, &layer, listed);
        layer_deinit(&layer);
    }
    return rc < 0 ? rc : text_status(weight);
}

static int make_listing(struct listing *listing, const char *folder, bool deep)
{
    struct text weight = {0};
    int rc = provider_list(listing->finder.provider, folder, deep, note_entry, listing);
    for (size_t i = 0; rc == 0 && i < listing->count; i++)
        rc = examine(listing, &listing->entries[i], &weight);
    text_deinit(&weight);
    return rc;
}

int dequantize_list(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
                    void *context)
{
    const struct dequantizer *self = dequantizer_of(provider);
    struct listing listing = {.finder = {self->stored, stat_listed}, .settings = self->settings};
    npyfs_provider *frozen = NULL;
    int rc = make_listing(&listing, folder, deep);
    /* Freezing is a write, so it is left for the listing that a commit got in the way of. */
    if (rc == -ESTALE && (rc = npyfs_provider_freeze(self->stored, &frozen)) == 0) {
        listing_deinit(&listing);
        listing = (struct listing){.finder = {frozen, stat_listed}, .settings = self->settings};
        rc = make_listing(&listing, folder, deep);
    }
    npyfs_provider_release(frozen);
    for (size_t i = 0; rc == 0 && i < listing.count; i++) {
        const struct listed *listed = &listing.entries[i];
        if (listed->weight)
            rc = visit(context, listed->weight, NULL, &listed->weight_entry);
        else if (!listed->claimed)
            rc = visit(context, listed->path, listed->name, &listed->entry);
    }
    listing_deinit(&listing);
    return rc;
}

struct search {
    struct finder finder;
    struct text weight;
};

/* Every family has a scale, so only names that end like one are looked at. */
static int try_entry(void *context, const char *path, const char *name, const struct entry *entry)
{
    static const enum role scales[] = {ROLE_SCALE,        ROLE_SCALE_INV,    ROLE_LAYER_SCALE,
                                       ROLE_SCALE_WEIGHT, ROLE_BLOCK_SCALES, ROLE_DOT_SCALES,
                                       ROLE_SCALES,       ROLE_ABSMAX,       ROLE_SCB};
    (void)name;
    (void)entry;
    struct search *search = context;
    /* Every store that is opened comes through here, so most names have to be quick. */
    if (!strstr(path, "scale") && !strstr(path, "absmax") && !strstr(path, "SCB"))
        return 0;
    for (size_t i = 0; i < COUNT_OF(scales); i++) {
        int rc = path_of_weight(path, scales[i], &search->weight)
                     ? layer_is_quantized(&search->finder, search->weight.data)
                     : text_status(&search->weight);
        if (rc > 0 || rc == -ENOMEM)
            return rc;
    }
    return 0;
}

int dequantize_find_example(npyfs_provider *stored, char **out_name)
{
    *out_name = NULL;
    struct search search = {.finder = finder_of(stored)};
    struct text name = {0};
    int rc = provider_list(stored, "", true, try_entry, &search);
    if (rc > 0 && (rc = name_from_path(search.weight.data, &name)) == 0)
        rc = text_finish(&name, out_name);
    text_deinit(&name);
    text_deinit(&search.weight);
    return rc;
}
