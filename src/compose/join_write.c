/* Changes to a join: each goes to the member that it belongs to. */
#include "compose/join_inside.h"
#include "provider/name.h"

#include <stdlib.h>
#include <string.h>

static bool takes_changes(const struct join_member *member)
{
    return provider_writable(member->provider, member->root) == 0;
}

static int refuse(const struct join_member *member)
{
    if (!member)
        return error_set(EROFS, "the source is read-only here");
    return error_set(EROFS, "%s is read-only%s", member->label,
                     member->provider->ops->commit ? "" : "; an overlay makes a store writable");
}

/* Finds the member that takes a change at `path`, and its own path for that, for free(). */
static int route(const struct join *join, const char *path, const struct join_member **out_member,
                 char **out_path)
{
    *out_path = NULL;
    const struct join_member *deepest = NULL, *owner = NULL;
    size_t covering = 0;
    for (size_t i = 0; i < join->count; i++) {
        const struct join_member *member = &join->members[i];
        if (!path_within(path, member->at))
            continue;
        covering++;
        deepest = deepest ? deepest : member;
        if (!owner && strcmp(member->at, deepest->at) == 0 && takes_changes(member))
            owner = member;
    }
    for (size_t i = 0; covering > 1 && i < join->count; i++) {
        struct entry entry;
        int rc = member_stat(&join->members[i], path, &entry);
        if (rc < 0)
            return rc;
        if (rc > 0 && !entry.folder) {
            deepest = &join->members[i];
            owner = takes_changes(deepest) ? deepest : NULL;
            break;
        }
    }
    if (!owner)
        return refuse(deepest);
    *out_member = owner;
    return path_join(owner->root, path_within(path, owner->at), out_path);
}

/* The shallowest member that takes changes, which in a mount is its arena. */
static const struct join_member *any_writable(const struct join *join)
{
    for (size_t i = join->count; i-- > 0;)
        if (takes_changes(&join->members[i]))
            return &join->members[i];
    return NULL;
}

static int refuse_all(const struct join *join)
{
    return refuse(join->count == 1 ? &join->members[0] : NULL);
}

int join_writable(npyfs_provider *provider, const char *path)
{
    const struct join *join = join_of(provider);
    if (!*path)
        return any_writable(join) ? 0 : refuse_all(join);
    const struct join_member *member;
    char *own;
    int rc = route(join, path, &member, &own);
    if (rc == 0)
        rc = provider_writable(member->provider, own);
    free(own);
    return rc;
}

int join_allocate(npyfs_provider *provider, const char *path, const struct layout *layout,
                  npyfs_tensor **out_draft)
{
    const struct join_member *member;
    char *own;
    int rc = route(join_of(provider), path, &member, &own);
    if (rc == 0)
        rc = provider_allocate(member->provider, own, layout, out_draft);
    free(own);
    return rc;
}

int join_scratch(npyfs_provider *provider)
{
    const struct join_member *member = any_writable(join_of(provider));
    return member ? provider_scratch(member->provider) : refuse_all(join_of(provider));
}

/* A member's folder, and those on the way to it, are fixed like mount points. */
static int check_movable(const struct join *join, const char *path)
{
    for (size_t i = 0; i < join->count; i++)
        if (path_within(join->members[i].at, path))
            return error_set(EBUSY, "%s is where %s shows", path, join->members[i].label);
    return 0;
}

/* Routes one of a commit's paths, and sees that they all go to one provider. */
static int route_within(const struct join *join, const char *path,
                        const struct join_member **chosen, const char **out_path)
{
    const struct join_member *member;
    char *own;
    int rc = route(join, path, &member, &own);
    *out_path = own;
    if (rc < 0)
        return rc;
    if (*chosen && (*chosen)->provider != member->provider)
        return error_set(EXDEV, "one commit cannot change both %s and %s", (*chosen)->label,
                         member->label);
    *chosen = member;
    return 0;
}

/* `out_own` gets paths of its own, for free(), also on failure. */
static int translate(const struct join *join, const struct change *change,
                     const struct join_member **chosen, struct change *out_own)
{
    *out_own = *change;
    out_own->path = out_own->target = NULL;
    int rc = route_within(join, change->path, chosen, &out_own->path);
    if (change->kind == CHANGE_RENAME) {
        /* -EXDEV would make mv copy a store's tensor, only to fail when it removes that. */
        if (rc == 0)
            rc = route_within(join, change->target, chosen, &out_own->target);
        if (rc == 0)
            rc = check_movable(join, change->target);
    }
    if (rc == 0 && (change->kind == CHANGE_RENAME || change->kind == CHANGE_REMOVE_FOLDER))
        rc = check_movable(join, change->path);
    return rc;
}

int join_commit(npyfs_provider *provider, struct change *changes, size_t count,
                uint64_t *out_version)
{
    const struct join *join = join_of(provider);
    struct change *own = calloc(count + 1, sizeof *own);
    if (!own)
        return error_no_memory();
    const struct join_member *chosen = count == 0 ? any_writable(join) : NULL;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = translate(join, &changes[i], &chosen, &own[i]);
    if (rc == 0)
        rc = chosen ? provider_commit(chosen->provider, own, count, out_version) : refuse_all(join);
    for (size_t i = 0; i < count; i++) {
        changes[i].result = own[i].result;
        free((char *)own[i].path);
        free((char *)own[i].target);
    }
    free(own);
    return rc;
}

static bool takes_snapshots(const struct join *join, size_t i)
{
    const struct join_member *member = &join->members[i];
    return member->provider->ops->snapshot_make && join_is_first_use(join, i) &&
           takes_changes(member);
}

int join_snapshot_make(npyfs_provider *provider, const char *name)
{
    const struct join *join = join_of(provider);
    bool made = false;
    for (size_t i = 0; i < join->count; i++) {
        if (!takes_snapshots(join, i))
            continue;
        int rc = provider_snapshot_make(join->members[i].provider, name);
        if (rc < 0) {
            while (i-- > 0)
                if (takes_snapshots(join, i))
                    provider_snapshot_drop(join->members[i].provider, name);
            return rc;
        }
        made = true;
    }
    return made ? 0 : refuse_all(join);
}

int join_snapshot_drop(npyfs_provider *provider, const char *name)
{
    const struct join *join = join_of(provider);
    int result = -EROFS;
    for (size_t i = 0; i < join->count; i++) {
        if (!takes_snapshots(join, i))
            continue;
        int rc = provider_snapshot_drop(join->members[i].provider, name);
        if (rc < 0 && rc != -ENOENT)
            return rc;
        result = result == 0 ? 0 : rc;
    }
    return result == -EROFS ? refuse_all(join) : result;
}
