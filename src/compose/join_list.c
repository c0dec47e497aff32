/* Listings of a join, and the search for files that two members have. */
#include "compose/join_inside.h"
#include "provider/name.h"
#include "provider/tree.h"

#include <stdlib.h>
#include <string.h>

struct listing {
    const struct join *join;
    const char *folder;
    bool deep;
    /* With neither, it searches for duplicates. */
    entry_fn *visit;
    layout_fn *describe;
    void *context;
    /* Whether several members have a share, so that `seen` is needed. */
    bool merging;
    /* Twice the number, from 1, of the member that showed a path; and 1 more for a folder. */
    struct tree seen;
    size_t member;
    struct text path;
    /* The result is the visitor's, and says nothing about the member. */
    bool ended;
};

static int duplicate(const struct listing *listing, const char *path, const char *kept,
                     uint32_t first)
{
    struct text name = {0};
    int rc = name_restore(path, kept, &name);
    if (rc == 0)
        rc = error_set(EEXIST, "found %s in both %s and %s; give them different scopes", name.data,
                       listing->join->members[first / 2 - 1].label,
                       listing->join->members[listing->member].label);
    text_deinit(&name);
    return rc;
}

static int show(struct listing *listing, const char *path, const char *name,
                const struct entry *entry, const struct layout *layout)
{
    bool searching = !listing->visit && !listing->describe;
    if (listing->merging) {
        uint32_t node;
        int rc = tree_insert(&listing->seen, path, &node);
        if (rc < 0)
            return rc;
        uint32_t first = listing->seen.nodes[node].value;
        if (first && searching && !(entry->folder && first % 2))
            return duplicate(listing, path, name, first);
        if (first)
            return 0;
        listing->seen.nodes[node].value = (uint32_t)(listing->member + 1) * 2 + entry->folder;
    }
    int rc = 0;
    if (listing->describe)
        rc = listing->describe(listing->context, path, name, entry, layout);
    else if (listing->visit)
        rc = listing->visit(listing->context, path, name, entry);
    listing->ended = rc != 0;
    return rc;
}

static int describe_from_member(void *context, const char *own, const char *name,
                                const struct entry *entry, const struct layout *layout)
{
    struct listing *listing = context;
    const struct join_member *member = &listing->join->members[listing->member];
    const char *rest = path_within(own, member->root);
    if (!*member->at)
        return show(listing, rest, name, entry, layout);
    text_truncate(&listing->path, 0);
    text_add_string(&listing->path, member->at);
    text_add(&listing->path, "/", 1);
    text_add_string(&listing->path, rest);
    return listing->path.failed ? text_status(&listing->path)
                                : show(listing, listing->path.data, name, entry, layout);
}

static int show_from_member(void *context, const char *own, const char *name,
                            const struct entry *entry)
{
    return describe_from_member(context, own, name, entry, NULL);
}

/* Shows the folders on the way from the listed one down to a member. */
static int show_way(struct listing *listing, const char *at)
{
    npyfs_provider *provider = (npyfs_provider *)&listing->join->provider;
    const char *end = path_within(at, listing->folder);
    int rc;
    do {
        end = strchrnul(end + 1, '/');
        text_truncate(&listing->path, 0);
        text_add(&listing->path, at, (size_t)(end - at));
        struct entry entry;
        rc = listing->path.failed ? error_no_memory()
                                  : provider_stat(provider, listing->path.data, &entry);
        if (rc == 0)
            rc = show(listing, listing->path.data, NULL, &entry, NULL);
    } while (rc == 0 && *end && listing->deep);
    return rc;
}

/* Returns 0 also where the member has no such folder, but then leaves `*found` alone. */
static int list_member(struct listing *listing, bool *found)
{
    const struct join_member *member = &listing->join->members[listing->member];
    const char *below = path_within(member->at, listing->folder);
    char *own = NULL;
    int rc = 0;
    if (below) {
        *found = true;
        if (*below && ((rc = show_way(listing, member->at)) != 0 || !listing->deep))
            return rc;
    } else if ((rc = member_path(member, listing->folder, &own)) <= 0) {
        return rc;
    }
    const char *path = own ? own : member->root;
    rc = listing->describe
             ? provider_describe(member->provider, path, describe_from_member, listing)
             : provider_list(member->provider, path, listing->deep, show_from_member, listing);
    free(own);
    if (!listing->ended && (rc == -ENOENT || rc == -ENOTDIR))
        return 0;
    *found = true;
    return rc;
}

/* How many members have something at or below the folder. */
static int count_shares(const struct join *join, const char *folder)
{
    int shares = 0;
    for (size_t i = 0; i < join->count; i++) {
        struct entry entry;
        int rc = path_within(join->members[i].at, folder)
                     ? 1
                     : member_stat(&join->members[i], folder, &entry);
        if (rc < 0)
            return rc;
        shares += rc;
    }
    return shares;
}

static int run_listing(struct listing *listing, bool *out_found)
{
    int rc = 0;
    *out_found = false;
    for (; rc == 0 && listing->member < listing->join->count; listing->member++)
        rc = list_member(listing, out_found);
    tree_deinit(&listing->seen);
    text_deinit(&listing->path);
    return rc;
}

int join_list(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
              void *context)
{
    const struct join *join = join_of(provider);
    int shares = join->count > 1 ? count_shares(join, folder) : 1;
    if (shares < 0)
        return shares;
    struct listing listing = {.join = join,
                              .folder = folder,
                              .deep = deep,
                              .visit = visit,
                              .context = context,
                              .merging = shares > 1};
    bool found;
    int rc = run_listing(&listing, &found);
    if (rc != 0 || found || !*folder)
        return rc;
    struct entry entry;
    rc = provider_stat(provider, folder, &entry);
    return rc < 0 || entry.folder ? rc : error_set(ENOTDIR, "%s is no folder", folder);
}

int join_describe(npyfs_provider *provider, const char *path, layout_fn *visit, void *context)
{
    const struct join *join = join_of(provider);
    int shares = join->count > 1 ? count_shares(join, path) : 1;
    if (shares < 0)
        return shares;
    struct listing listing = {.join = join,
                              .folder = path,
                              .deep = true,
                              .describe = visit,
                              .context = context,
                              .merging = shares > 1};
    bool found;
    int rc = run_listing(&listing, &found);
    return rc != 0 || found || !*path ? rc : error_set(ENOENT, "there is no %s", path);
}

/* Returns 1 if the folder of member `index` needs a search: it is shared, and not searched yet. */
static int is_contested(const struct join *join, size_t index)
{
    const struct join_member *member = &join->members[index];
    int contested = 0;
    for (size_t i = 0; i < join->count; i++) {
        const struct join_member *other = &join->members[i];
        if (i < index && strcmp(other->at, member->at) == 0)
            return 0;
        struct entry entry;
        int rc = i == index ? 0 : member_stat(other, member->at, &entry);
        if (rc < 0)
            return rc;
        if (rc > 0 && !entry.folder)
            return error_set(EEXIST, "found the file %s in %s, where %s is to show", member->at,
                             other->label, member->label);
        contested |= rc;
    }
    return contested;
}

int join_check_overlaps(const struct join *join)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < join->count; i++) {
        struct listing search = {
            .join = join, .folder = join->members[i].at, .deep = true, .merging = true};
        bool found;
        rc = is_contested(join, i);
        if (rc > 0)
            rc = run_listing(&search, &found);
    }
    return rc;
}
