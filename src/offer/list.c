/* Listings: first what is stored and not hidden by an offer, then each job's offers in its order.
 */
#include "offer/inside.h"

struct merged_listing {
    const struct census *census;
    /* One of the two is set. */
    entry_fn *visit;
    layout_fn *describe;
    void *context;
    /* The folders that are both stored and offered, and so have been visited already. */
    struct tree visited;
    const struct offerer *offerer;
    /* The result is the visitor's, and says nothing about the stored tree. */
    bool ended;
};

static int show(struct merged_listing *listing, const char *path, const char *name,
                const struct entry *entry, const struct layout *layout)
{
    int rc = 0;
    if (listing->visit)
        rc = listing->visit(listing->context, path, name, entry);
    else if (listing->describe)
        rc = listing->describe(listing->context, path, name, entry, layout);
    listing->ended = rc != 0;
    return rc;
}

static int describe_stored(void *context, const char *path, const char *name,
                           const struct entry *entry, const struct layout *layout)
{
    struct merged_listing *listing = context;
    struct offer offer = census_find(listing->census, path);
    if (offer.offerer) {
        if (offer.item || !entry->folder)
            return 0;
        uint32_t node;
        int rc = tree_insert(&listing->visited, path, &node);
        if (rc < 0)
            return rc;
        listing->visited.nodes[node].value = 1;
    }
    return show(listing, path, name, entry, layout);
}

static int show_stored(void *context, const char *path, const char *name, const struct entry *entry)
{
    return describe_stored(context, path, name, entry, NULL);
}

static int show_offered(void *context, const char *path, uint32_t number)
{
    (void)number;
    struct merged_listing *listing = context;
    struct offer offer = census_find(listing->census, path);
    const struct item *item = offer.item;
    bool hidden = item ? !item->tensor : tree_value(&listing->visited, path) != 0;
    if (hidden || offer.offerer != listing->offerer)
        return 0;
    struct entry entry = offer_entry(offer);
    return show(listing, path, item && item->cut ? item->name : NULL, &entry,
                item ? &item->tensor->layout : NULL);
}

static int list_offered(struct merged_listing *listing, const char *folder, bool deep)
{
    int rc = 0;
    for (size_t i = listing->census->count; rc == 0 && i-- > 0;) {
        listing->offerer = &listing->census->offerers[i];
        const struct tree *tree = &listing->offerer->manifest->offered;
        uint32_t node;
        if (tree_find(tree, folder, &node))
            rc = tree_walk(tree, node, deep, show_offered, listing);
    }
    return rc;
}

static int list_both(const struct offers *offers, struct merged_listing *listing, const char *path,
                     bool deep)
{
    struct offer offer = census_find(listing->census, path);
    if (offer.item && listing->visit)
        return error_set(ENOTDIR, "%s is a file, not a folder", path);
    if (offer.item) {
        struct entry entry;
        int rc = offers_stat_offer(offers, offer, path, &entry);
        listing->offerer = offer.offerer;
        return rc < 0 ? rc : show_offered(listing, path, 0);
    }
    int rc = listing->visit ? provider_list(offers->stored, path, deep, show_stored, listing)
                            : provider_describe(offers->stored, path, describe_stored, listing);
    if (offer.offerer && !listing->ended && (rc == -ENOENT || rc == -ENOTDIR))
        rc = 0;
    return rc == 0 && listing->census ? list_offered(listing, path, deep) : rc;
}

static int run_listing(struct offers *offers, struct merged_listing listing, const char *path,
                       bool deep)
{
    struct census *census;
    int rc = offers_census(offers, &census);
    if (rc < 0)
        return rc;
    listing.census = census;
    rc = list_both(offers, &listing, path, deep);
    tree_deinit(&listing.visited);
    census_release(census);
    return rc;
}

int offers_list(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
                void *context)
{
    struct merged_listing listing = {.visit = visit, .context = context};
    return run_listing(offers_of(provider), listing, folder, deep);
}

int offers_describe(npyfs_provider *provider, const char *path, layout_fn *visit, void *context)
{
    struct merged_listing listing = {.describe = visit, .context = context};
    return run_listing(offers_of(provider), listing, path, true);
}
