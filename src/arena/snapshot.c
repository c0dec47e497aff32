/* Snapshots by name, and as providers. */
#include "arena/snapshot.h"

#include "arena/frozen.h"
#include "arena/objects.h"
#include "provider/name.h"

#include <stdlib.h>
#include <string.h>

#define SELECT_SNAPSHOTS "SELECT object, version, stamp, time, name FROM snapshots"
#define NAME_COLUMN 4

static int check_name(const char *name)
{
    if (!name || !*name || strchr(name, '/') || !path_is_valid(name))
        return error_set(EINVAL, "found \"%s\", expected a snapshot name that can be a file name",
                         name ? name : "NULL");
    if (strlen(name) > NAME_MAX)
        return error_set(ENAMETOOLONG, "found a snapshot name of %zu bytes, expected at most %d",
                         strlen(name), NAME_MAX);
    return 0;
}

int snapshot_find(struct catalog *catalog, const char *name, struct snapshot *out_snapshot)
{
    sqlite3_stmt *row;
    int rc = sql_start(catalog, SELECT_SNAPSHOTS " WHERE name = ?", NO_ARGS, &row);
    if (rc < 0)
        return rc;
    sql_bind_string(row, 1, name);
    rc = sql_first(row, INTO(*out_snapshot));
    if (rc > 0 && out_snapshot->object == 0)
        return catalog_damaged("the snapshot %s has no object", name);
    if (rc == 0)
        return error_set(ENOENT, "there is no snapshot %s", name ? name : "NULL");
    return rc < 0 ? rc : 0;
}

static void destroy_view(npyfs_provider *provider)
{
    struct view *view = view_of(provider);
    /* There is no telling how much it kept alive. */
    arena_unlease(view->arena, view->snapshot.object, UINT64_MAX);
    arena_release(view->arena);
    free(view);
}

int view_usage(npyfs_provider *provider, struct usage *out_usage)
{
    return provider_usage(&view_of(provider)->arena->present.provider, out_usage);
}

int view_check(npyfs_provider *provider, npyfs_visit_fn *report, void *context)
{
    return provider_check(&view_of(provider)->arena->present.provider, report, context);
}

static const struct provider_ops snapshot_ops = {VIEW_OPS, .open = arena_open_file,
                                                 .destroy = destroy_view};

/* Takes over the lease on the snapshot, also on failure. */
static int view_new(npyfs_arena *arena, const struct snapshot *snapshot, npyfs_provider **out_view)
{
    struct view *view = calloc(1, sizeof *view);
    if (!view) {
        leases_drop(&arena->leases, snapshot->object);
        return error_no_memory();
    }
    provider_init(&view->provider, &snapshot_ops);
    view->arena = arena_retain(arena);
    view->pool = &arena->pool;
    view->snapshot = *snapshot;
    *out_view = &view->provider;
    return 0;
}

int arena_freeze(npyfs_provider *provider, npyfs_provider **out_frozen)
{
    *out_frozen = NULL;
    npyfs_arena *arena = view_of(provider)->arena;
    if (arena->read_only)
        return frozen_new(arena, out_frozen);
    struct snapshot snapshot;
    int rc = snapshot_take(arena, NULL, NULL, 0, &snapshot);
    /* An arena that is full, damaged or removed takes no snapshot, but has to stay readable. */
    if (rc == -ENOSPC || rc == -EDQUOT || rc == -EIO)
        return frozen_new(arena, out_frozen);
    return rc < 0 ? rc : view_new(arena, &snapshot, out_frozen);
}

struct making {
    npyfs_arena *arena;
    const char *name;
};

static int make_with(void *context, struct change *changes, size_t count)
{
    const struct making *making = context;
    struct snapshot snapshot;
    return snapshot_take(making->arena, making->name, changes, count, &snapshot);
}

int arena_snapshot_with(npyfs_provider *provider, const char *name, struct change *changes,
                        size_t count)
{
    for (size_t i = 0; i < count; i++) {
        enum change_kind kind = changes[i].kind;
        if (kind != CHANGE_PUT && kind != CHANGE_REMOVE_FILE && kind != CHANGE_METADATA)
            return error_set(EINVAL, "a snapshot can only put and remove files, and set metadata");
    }
    struct making making = {view_of(provider)->arena, name};
    int rc = check_name(name);
    return rc < 0 ? rc : metadata_resolve(provider, changes, count, make_with, &making);
}

int arena_snapshot_make(npyfs_provider *provider, const char *name)
{
    return arena_snapshot_with(provider, name, NULL, 0);
}

struct search {
    const char *name;
    struct snapshot snapshot;
};

static int run_drop(struct writer *writer, void *context)
{
    struct search *search = context;
    int rc = snapshot_find(writer->catalog, search->name, &search->snapshot);
    if (rc < 0)
        return rc;
    seal_note_change(&writer->arena->seal, writer->totals.serial, 0, search->name,
                     strlen(search->name));
    rc = sql_change(writer->catalog, "UPDATE snapshots SET name = NULL WHERE object = ?",
                    ARGS(search->snapshot.object));
    return rc < 0 ? rc : objects_unref(writer, search->snapshot.object);
}

int arena_snapshot_drop(npyfs_provider *provider, const char *name)
{
    npyfs_arena *arena = view_of(provider)->arena;
    struct search search = {.name = name};
    int rc = arena_write(arena, &(struct write_job){run_drop, &search, .urgent = true});
    if (rc == 0)
        arena_tidy_gently(arena, 0);
    return rc;
}

static int find_by_name(struct catalog *catalog, void *context, uint64_t *out_object)
{
    struct search *search = context;
    int rc = snapshot_find(catalog, search->name, &search->snapshot);
    *out_object = search->snapshot.object;
    return rc;
}

int arena_snapshot_open(npyfs_provider *provider, const char *name, npyfs_provider **out_frozen)
{
    *out_frozen = NULL;
    npyfs_arena *arena = view_of(provider)->arena;
    struct search search = {.name = name};
    struct catalog *catalog;
    uint64_t object;
    int rc = view_find_and_lease(&arena->present, find_by_name, &search, &object, &catalog);
    if (rc < 0)
        return rc;
    connections_give(&arena->pool, catalog);
    return view_new(arena, &search.snapshot, out_frozen);
}

/* A snapshot shows as its root folder, with its own time, version and stamp. */
static int gather_one(npyfs_arena *arena, struct catalog *catalog, const char *name,
                      const struct snapshot *snapshot, struct gathered *gathered)
{
    struct spot root;
    int rc = check_name(name) < 0 ? catalog_damaged("%s", npyfs_last_error())
                                  : record_lookup((struct lens){catalog, snapshot}, "", &root);
    if (rc < 0)
        return rc;
    root.record.stamp = snapshot->stamp;
    root.record.mtime = root.record.ctime = snapshot->time;
    const struct view view = {.arena = arena, .snapshot = *snapshot};
    struct entry entry = record_entry(&view, &root.record, snapshot->version);
    return gathered_add(gathered, name, NULL, &entry);
}

static int gather_all(npyfs_arena *arena, struct catalog *catalog, struct gathered *gathered)
{
    sqlite3_stmt *rows;
    struct snapshot snapshot;
    const char *name;
    int rc =
        sql_start(catalog, SELECT_SNAPSHOTS " WHERE name NOT NULL ORDER BY stamp", NO_ARGS, &rows);
    while (rc == 0 && (rc = sql_step(rows, INTO(snapshot))) > 0 &&
           (rc = sql_string(rows, NAME_COLUMN, &name)) == 0)
        rc = gather_one(arena, catalog, name, &snapshot, gathered);
    return rc;
}

int arena_snapshot_list(npyfs_provider *provider, const char *name, entry_fn *visit, void *context)
{
    npyfs_arena *arena = view_of(provider)->arena;
    struct catalog *catalog;
    int rc = connections_read(&arena->pool, &catalog);
    if (rc < 0)
        return rc;
    struct gathered gathered = {0};
    struct snapshot snapshot;
    if (!name)
        rc = gather_all(arena, catalog, &gathered);
    else if ((rc = snapshot_find(catalog, name, &snapshot)) == 0)
        rc = gather_one(arena, catalog, name, &snapshot, &gathered);
    connections_give(&arena->pool, catalog);
    return gathered_finish(&gathered, rc == -ENOENT ? 0 : rc, visit, context);
}

int npyfs_arena_snapshot(npyfs_arena *arena, const char *name)
{
    return provider_snapshot_make(arena->offers, name);
}

int npyfs_arena_snapshot_drop(npyfs_arena *arena, const char *name)
{
    return provider_snapshot_drop(&arena->present.provider, name);
}

int npyfs_arena_snapshot_open(npyfs_arena *arena, const char *name, npyfs_provider **out_provider)
{
    return provider_snapshot_open(&arena->present.provider, name, out_provider);
}

int npyfs_arena_snapshot_list(npyfs_arena *arena, npyfs_visit_fn *visit, void *context)
{
    struct path_visitor visitor = {visit, context};
    return arena_snapshot_list(&arena->present.provider, NULL, visit_path_only, &visitor);
}
