#include "compose/join_inside.h"

#include "base/clock.h"
#include "provider/name.h"
#include "provider/tree.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int member_path(const struct join_member *member, const char *path, char **out_path)
{
    *out_path = NULL;
    const char *rest = path_within(path, member->at);
    if (!rest)
        return 0;
    int rc = path_join(member->root, rest, out_path);
    return rc < 0 ? rc : 1;
}

int member_stat(const struct join_member *member, const char *path, struct entry *out_entry)
{
    char *own;
    int rc = member_path(member, path, &own);
    if (rc <= 0)
        return rc;
    rc = provider_stat(member->provider, own, out_entry);
    free(own);
    if (rc < 0)
        return rc == -ENOENT ? 0 : rc;
    return 1;
}

bool join_is_first_use(const struct join *join, size_t member)
{
    for (size_t i = 0; i < member; i++)
        if (join->members[i].provider == join->members[member].provider)
            return false;
    return true;
}

/* The answer for a path that no member has. */
static int stat_passage(const struct join *join, const char *path, struct entry *out_entry)
{
    bool leads_on = !*path;
    for (size_t i = 0; !leads_on && i < join->count; i++)
        leads_on = path_within(join->members[i].at, path) != NULL;
    if (!leads_on)
        return error_set(ENOENT, "there is no %s", path);
    *out_entry = join->passage;
    return 0;
}

static int join_stat(npyfs_provider *provider, const char *path, struct entry *out_entry)
{
    const struct join *join = join_of(provider);
    for (size_t i = 0; i < join->count; i++) {
        int rc = member_stat(&join->members[i], path, out_entry);
        if (rc != 0)
            return rc < 0 ? rc : 0;
    }
    return stat_passage(join, path, out_entry);
}

static int join_open(npyfs_provider *provider, const char *path, struct content **out_content)
{
    const struct join *join = join_of(provider);
    for (size_t i = 0; i < join->count; i++) {
        char *own;
        int rc = member_path(&join->members[i], path, &own);
        if (rc == 0)
            continue;
        if (rc > 0)
            rc = provider_open(join->members[i].provider, own, out_content);
        free(own);
        if (rc != -ENOENT)
            return rc;
    }
    struct entry entry;
    int rc = stat_passage(join, path, &entry);
    return rc < 0 ? rc : error_set(EISDIR, "%s is a folder", path);
}

static int join_await_step(npyfs_provider *provider, const char *path, uint64_t version,
                           int64_t deadline, uint64_t *out_version)
{
    const struct join *join = join_of(provider);
    for (size_t i = 0; i < join->count; i++) {
        char *own;
        int rc = member_path(&join->members[i], path, &own);
        if (rc == 0)
            continue;
        if (rc > 0)
            rc =
                provider_await_step(join->members[i].provider, own, version, deadline, out_version);
        free(own);
        if (rc != -ENOENT)
            return rc;
    }
    return error_set(ENOENT, "no job offers %s any more", path);
}

/* Gives a read-only provider for a member's, or NULL to leave the member out. */
typedef int derive_fn(npyfs_provider *provider, const void *argument, npyfs_provider **out_derived);

/* Gives NULL if every member is left out. */
static int derive_join(const struct join *join, derive_fn *derive, const void *argument,
                       npyfs_provider **out_provider)
{
    *out_provider = NULL;
    struct join_member *members = calloc(join->count + 1, sizeof *members);
    npyfs_provider **derived = calloc(join->count + 1, sizeof(npyfs_provider *));
    int rc = members && derived ? 0 : error_no_memory();
    size_t count = 0;
    for (size_t i = 0; rc == 0 && i < join->count; i++) {
        size_t first = 0;
        while (join->members[first].provider != join->members[i].provider)
            first++;
        if (first == i)
            rc = derive(join->members[i].provider, argument, &derived[i]);
        if (derived[first]) {
            members[count] = join->members[i];
            members[count++].provider = derived[first];
        }
    }
    if (rc == 0 && count > 0)
        rc = join_assemble(members, count, out_provider);
    for (size_t i = 0; derived && i < join->count; i++)
        npyfs_provider_release(derived[i]);
    free(derived);
    free(members);
    return rc;
}

static int derive_frozen(npyfs_provider *provider, const void *unused, npyfs_provider **out_derived)
{
    (void)unused;
    return npyfs_provider_freeze(provider, out_derived);
}

static int join_freeze(npyfs_provider *provider, npyfs_provider **out_frozen)
{
    int rc = derive_join(join_of(provider), derive_frozen, NULL, out_frozen);
    return rc < 0 || *out_frozen ? rc : join_assemble(NULL, 0, out_frozen);
}

/* The paths of a join, on their way to its members. */
struct part {
    const struct join *join;
    const char *const *paths;
    size_t count;
};

/* Adds the member's own path for what it has at or below `path`, if it can have anything there. */
static int add_own_path(const struct join_member *member, const char *path, char **own,
                        size_t *count)
{
    int rc = member_path(member, path_within(member->at, path) ? member->at : path, &own[*count]);
    *count += rc > 0;
    return rc < 0 ? rc : 0;
}

static int derive_part(npyfs_provider *provider, const void *argument, npyfs_provider **out_derived)
{
    const struct part *part = argument;
    const struct join *join = part->join;
    char **own = calloc(part->count + 1, join->count * sizeof *own);
    size_t count = 0;
    int rc = own ? 0 : error_no_memory();
    for (size_t i = 0; i < join->count; i++)
        for (size_t j = 0; rc == 0 && join->members[i].provider == provider && j < part->count; j++)
            rc = add_own_path(&join->members[i], part->paths[j], own, &count);
    if (rc == 0)
        rc = provider_freeze_part(provider, (const char *const *)own, count, out_derived);
    while (count > 0)
        free(own[--count]);
    free(own);
    return rc;
}

static int join_freeze_part(npyfs_provider *provider, const char *const *paths, size_t count,
                            npyfs_provider **out_frozen)
{
    struct part part = {join_of(provider), paths, count};
    int rc = derive_join(part.join, derive_part, &part, out_frozen);
    return rc < 0 || *out_frozen ? rc : join_assemble(NULL, 0, out_frozen);
}

static int derive_aspect(npyfs_provider *provider, const void *aspect, npyfs_provider **out_derived)
{
    return provider_aspect(provider, *(const enum aspect *)aspect, out_derived);
}

static int join_aspect(npyfs_provider *provider, enum aspect aspect, npyfs_provider **out_aspect)
{
    return derive_join(join_of(provider), derive_aspect, &aspect, out_aspect);
}

static int derive_snapshot(npyfs_provider *provider, const void *name, npyfs_provider **out_derived)
{
    int rc = provider_snapshot_open(provider, name, out_derived);
    return rc == -ENOENT ? 0 : rc;
}

static int join_snapshot_open(npyfs_provider *provider, const char *name,
                              npyfs_provider **out_frozen)
{
    int rc = derive_join(join_of(provider), derive_snapshot, name, out_frozen);
    return rc < 0 || *out_frozen ? rc : error_set(ENOENT, "there is no snapshot %s", name);
}

struct snapshot_listing {
    struct tree seen;
    entry_fn *visit;
    void *context;
};

static int visit_snapshot(void *context, const char *path, const char *name,
                          const struct entry *entry)
{
    struct snapshot_listing *listing = context;
    uint32_t node;
    int rc = tree_insert(&listing->seen, path, &node);
    if (rc < 0 || listing->seen.nodes[node].value++ > 0)
        return rc;
    return listing->visit(listing->context, path, name, entry);
}

static int join_snapshot_list(npyfs_provider *provider, const char *name, entry_fn *visit,
                              void *context)
{
    const struct join *join = join_of(provider);
    struct snapshot_listing listing = {.visit = visit, .context = context};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < join->count; i++)
        if (join_is_first_use(join, i))
            rc = provider_snapshot_list(join->members[i].provider, name, visit_snapshot, &listing);
    tree_deinit(&listing.seen);
    return rc;
}

/* Of two members that have one key, the first counts. */
static int join_metadata(npyfs_provider *provider, json_t **out_object)
{
    const struct join *join = join_of(provider);
    json_t *merged = json_object();
    int rc = merged ? 0 : error_no_memory();
    for (size_t i = 0; rc == 0 && i < join->count; i++) {
        json_t *object;
        rc = provider_metadata(join->members[i].provider, &object);
        if (rc == 0 && json_object_update_missing(merged, object) < 0)
            rc = error_no_memory();
        json_decref(object);
    }
    if (rc < 0)
        json_decref(merged);
    else
        *out_object = merged;
    return rc;
}

static void add_usage(struct usage *sum, const struct usage *usage)
{
    sum->used = min_u64(sum->used + usage->used, INT64_MAX);
    sum->capacity = min_u64(sum->capacity + usage->capacity, INT64_MAX);
    sum->available = min_u64(sum->available + usage->available, INT64_MAX);
    sum->files += usage->files;
}

/* Stores count only where there is no arena, whose room is what a user asks about. */
static int join_usage(npyfs_provider *provider, struct usage *out_usage)
{
    const struct join *join = join_of(provider);
    struct usage arenas = {0}, stores = {0};
    for (size_t i = 0; i < join->count; i++) {
        npyfs_provider *member = join->members[i].provider;
        struct usage usage = {0};
        int rc = join_is_first_use(join, i) ? provider_usage(member, &usage) : 0;
        if (rc < 0)
            return rc;
        add_usage(member->ops->snapshot_list ? &arenas : &stores, &usage);
    }
    *out_usage = arenas.capacity ? arenas : stores;
    out_usage->files = arenas.files + stores.files;
    return 0;
}

static int join_check(npyfs_provider *provider, npyfs_visit_fn *report, void *context)
{
    const struct join *join = join_of(provider);
    int faults = 0;
    for (size_t i = 0; i < join->count; i++) {
        npyfs_provider *member = join->members[i].provider;
        int rc = join_is_first_use(join, i) ? provider_check(member, report, context) : 0;
        if (rc < 0)
            return rc;
        faults += rc;
    }
    return faults;
}

/* Every member hears, even after one has failed. */
static int join_notify(npyfs_provider *provider, npyfs_event event)
{
    const struct join *join = join_of(provider);
    int result = 0;
    for (size_t i = 0; i < join->count; i++) {
        npyfs_provider *member = join->members[i].provider;
        int rc = join_is_first_use(join, i) ? npyfs_provider_notify(member, event) : 0;
        result = rc < 0 ? rc : result;
    }
    return result;
}

static void join_destroy(npyfs_provider *provider)
{
    struct join *join = join_of(provider);
    for (size_t i = 0; i < join->count; i++) {
        npyfs_provider_release(join->members[i].provider);
        free((char *)join->members[i].at);
        free((char *)join->members[i].root);
        free((char *)join->members[i].label);
    }
    free(join);
}

static const struct provider_ops join_ops = {
    .stat = join_stat,
    .open = join_open,
    .list = join_list,
    .describe = join_describe,
    .freeze = join_freeze,
    .freeze_part = join_freeze_part,
    .await_step = join_await_step,
    .metadata = join_metadata,
    .usage = join_usage,
    .check = join_check,
    .notify = join_notify,
    .aspect = join_aspect,
    .writable = join_writable,
    .allocate = join_allocate,
    .scratch = join_scratch,
    .commit = join_commit,
    .snapshot_make = join_snapshot_make,
    .snapshot_drop = join_snapshot_drop,
    .snapshot_open = join_snapshot_open,
    .snapshot_list = join_snapshot_list,
    .destroy = join_destroy,
};

static size_t depth_of(const char *path)
{
    size_t depth = *path != '\0';
    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

static int insert_member(struct join *join, const struct join_member *given)
{
    struct join_member member = {npyfs_provider_retain(given->provider), strdup(given->at),
                                 strdup(given->root), strdup(given->label)};
    size_t at = join->count++;
    for (; at > 0 && depth_of(join->members[at - 1].at) < depth_of(given->at); at--)
        join->members[at] = join->members[at - 1];
    join->members[at] = member;
    return member.at && member.root && member.label ? 0 : error_no_memory();
}

int join_assemble(const struct join_member *members, size_t count, npyfs_provider **out_provider)
{
    *out_provider = NULL;
    struct join *join = calloc(1, sizeof *join + count * sizeof *members);
    if (!join)
        return error_no_memory();
    provider_init(&join->provider, &join_ops);
    int64_t now = clock_now(CLOCK_REALTIME);
    join->passage = (struct entry){.folder = true,
                                   .read_only = true,
                                   .attributes = {0755, geteuid(), getegid(), now, now, 0},
                                   .ctime_ns = now,
                                   .version = 1,
                                   .stamp = 1};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = insert_member(join, &members[i]);
    if (rc < 0)
        join_destroy(&join->provider);
    else
        *out_provider = &join->provider;
    return rc;
}

int join_new(const struct join_member *members, size_t count, npyfs_provider **out_provider)
{
    int rc = join_assemble(members, count, out_provider);
    if (rc == 0 && (rc = join_check_overlaps(join_of(*out_provider))) < 0) {
        npyfs_provider_release(*out_provider);
        *out_provider = NULL;
    }
    return rc;
}

struct member_strings {
    struct text at;
    char label[32];
};

int npyfs_provider_join(const npyfs_member *members, size_t count, npyfs_provider **out_provider)
{
    *out_provider = NULL;
    struct join_member *joined = calloc(count + 1, sizeof *joined);
    struct member_strings *strings = calloc(count + 1, sizeof *strings);
    int rc = joined && strings ? 0 : error_no_memory();
    for (size_t i = 0; rc >= 0 && i < count; i++) {
        snprintf(strings[i].label, sizeof strings[i].label, "member %zu", i);
        rc = members[i].provider ? name_to_folder(members[i].scope, &strings[i].at)
                                 : error_set(EINVAL, "member %zu has no provider", i);
        joined[i] =
            (struct join_member){members[i].provider, strings[i].at.data, "", strings[i].label};
    }
    if (rc >= 0)
        rc = join_new(joined, count, out_provider);
    for (size_t i = 0; strings && i < count; i++)
        text_deinit(&strings[i].at);
    free(strings);
    free(joined);
    return rc;
}
