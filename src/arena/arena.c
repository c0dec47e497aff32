/* Opening and closing an arena, its table of operations, and the simple public calls. */
#include "arena/check.h"
#include "arena/commit.h"
#include "arena/detach.h"
#include "arena/fork.h"
#include "arena/objects.h"
#include "arena/snapshot.h"
#include "offer/offers.h"
#include "offer/server.h"
#include "provider/name.h"

#include <npyfs/transaction.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_TIMEOUT_MS 10000

/* A read-only handle frees nothing, so it leaves out what the next writer will free. */
static int count_totals(npyfs_arena *arena, struct totals *out_totals)
{
    struct catalog *catalog;
    uint64_t reclaimable = 0;
    int rc = connections_read(&arena->pool, &catalog);
    if (rc < 0)
        return rc;
    rc = totals_read(catalog, out_totals);
    if (rc == 0 && arena->read_only)
        rc = objects_reclaimable(arena, catalog, &reclaimable);
    connections_give(&arena->pool, catalog);
    if (rc == 0)
        out_totals->used -= min_u64(reclaimable, out_totals->used);
    return rc;
}

static int arena_usage_as_is(npyfs_provider *provider, struct usage *out_usage)
{
    npyfs_arena *arena = view_of(provider)->arena;
    struct totals totals;
    uint64_t room, total;
    int rc = count_totals(arena, &totals);
    if (rc < 0 || (rc = heap_room(&arena->heap, &room, &total)) < 0)
        return rc;
    uint64_t spare = totals.capacity - min_u64(totals.used, totals.capacity);
    *out_usage = (struct usage){.used = totals.used,
                                .capacity = totals.capacity,
                                .available = min_u64(spare, room + totals.warm),
                                .files = totals.files};
    return 0;
}

static int arena_usage(npyfs_provider *provider, struct usage *out_usage)
{
    arena_tidy_gently(view_of(provider)->arena, TIDY_ALL);
    return arena_usage_as_is(provider, out_usage);
}

static int arena_notify(npyfs_provider *provider, npyfs_event event)
{
    npyfs_arena *arena = view_of(provider)->arena;
    if (event == NPYFS_EVENT_RESUME)
        return 0; /* whatever was let go comes back as it is touched */
    bool writes = !arena->folder.detached;
    int rc = writes ? arena_tidy(arena, true) : 0;
    if (writes && rc == 0 && event == NPYFS_EVENT_SUSPEND && (rc = heap_sync(&arena->heap)) == 0)
        rc = arena_flush(arena);
    if (event == NPYFS_EVENT_SUSPEND)
        heap_forget_pages(&arena->heap);
    connections_shrink(&arena->pool);
    return rc;
}

static int arena_scratch(npyfs_provider *provider)
{
    return folder_scratch(&view_of(provider)->arena->folder);
}

static int refuse_change(npyfs_provider *provider, const char *path)
{
    (void)provider;
    (void)path;
    return error_set(EROFS, "the arena was opened read-only");
}

static int refuse_hidden(npyfs_provider *provider, const char *path)
{
    (void)provider;
    if (path_within(path, ARENA_HIDDEN))
        return error_set(EROFS, "an arena keeps the name %s to itself", ARENA_HIDDEN);
    return 0;
}

static void destroy_arena(npyfs_provider *provider)
{
    npyfs_arena *arena = view_of(provider)->arena;
    arena_flush_at_close(arena);
    fork_exclude();
    fork_unwatch(arena);
    connections_deinit(&arena->pool);
    pins_drop(arena);
    image_free(&arena->image);
    seal_deinit(&arena->seal);
    for (size_t i = 0; i < GATE_COUNT; i++)
        gate_deinit(&arena->gates[i]);
    leases_deinit(&arena->leases);
    fork_allow();
    heap_deinit(&arena->heap);
    folder_close(&arena->folder);
    free(arena);
}

#define READING_OPS                                                                                \
    .stat = arena_stat, .open = arena_open_file, .list = arena_list, .describe = arena_describe,   \
    .freeze = arena_freeze, .metadata = arena_metadata, .usage = arena_usage,                      \
    .usage_as_is = arena_usage_as_is, .check = arena_check, .notify = arena_notify,                \
    .snapshot_open = arena_snapshot_open, .snapshot_list = arena_snapshot_list,                    \
    .destroy = destroy_arena

static const struct provider_ops read_only_ops = {READING_OPS, .writable = refuse_change};

static const struct provider_ops writable_ops = {
    READING_OPS,
    .writable = refuse_hidden,
    .allocate = arena_allocate,
    .scratch = arena_scratch,
    .commit = arena_commit,
    .snapshot_make = arena_snapshot_make,
    .snapshot_with = arena_snapshot_with,
    .snapshot_drop = arena_snapshot_drop,
};

/* Whatever it returns, destroy_arena() can follow. */
static int attach(npyfs_arena *arena, bool sync)
{
    const struct folder *folder = &arena->folder;
    arena->durable = sync && !folder->in_memory;
    arena->heap.fd = folder->heap;
    arena->pool.path = folder->catalog_path;
    arena->pool.file = folder->catalog;
    arena->pool.timeout_ms = arena->timeout_ms;
    arena->pool.durability = folder->in_memory ? DURABILITY_MEMORY
                             : sync            ? DURABILITY_FULL
                                               : DURABILITY_RELAXED;
    arena->pool.seal = &arena->seal;
    arena->pool.image = folder->detached ? &arena->image : NULL;
    connections_init(&arena->pool);
    seal_init(&arena->seal, folder, &arena->leases);

    fork_exclude();
    int rc = leases_init(&arena->leases, folder->fd, folder->leases);
    for (enum gate_kind kind = 0; rc == 0 && kind < GATE_COUNT; kind++)
        rc = gate_init(&arena->gates[kind], &arena->leases, kind);
    if (rc == 0)
        rc = fork_watch(arena);
    fork_allow();
    return rc;
}

int arena_attach(const char *path, const npyfs_options *options, enum folder_access access,
                 npyfs_arena **out_arena)
{
    *out_arena = NULL;
    npyfs_arena *arena = calloc(1, sizeof *arena);
    if (!arena)
        return error_no_memory();
    arena->read_only = access != FOLDER_WRITE;
    arena->timeout_ms =
        options->timeout_ms ? (int)min_u64(options->timeout_ms, INT_MAX) : DEFAULT_TIMEOUT_MS;
    arena->present = (struct view){.arena = arena, .pool = &arena->pool};
    provider_init(&arena->present.provider, arena->read_only ? &read_only_ops : &writable_ops);

    int rc = folder_open(&arena->folder, path, options, access, arena->timeout_ms);
    if (rc < 0) {
        folder_close(&arena->folder);
        free(arena);
        return rc;
    }
    rc = attach(arena, !(options->flags & NPYFS_OPEN_NO_SYNC));
    if (rc < 0) {
        arena_release(arena);
        return error_prefix(rc, "%s", path);
    }
    *out_arena = arena;
    return 0;
}

void arena_shun_stopped(npyfs_arena *arena)
{
    for (size_t i = 0; i < GATE_COUNT; i++)
        arena->gates[i].shuns_stopped = true;
}

bool arena_writer_is_stopped(const npyfs_arena *arena)
{
    return gate_holder_is_stopped(&arena->gates[GATE_WRITE]);
}

static int run_resize(struct writer *writer, void *capacity)
{
    writer->totals.capacity = *(const uint64_t *)capacity;
    return 0;
}

int arena_resize(npyfs_arena *arena, uint64_t capacity)
{
    return arena_write(arena, &(struct write_job){run_resize, &capacity, .urgent = true});
}

static int load(npyfs_arena *arena, unsigned flags, struct image_findings *out_findings,
                struct totals *out_totals)
{
    connections_forget(&arena->pool);
    int rc = arena->folder.detached ? detach_load(arena, flags, out_findings) : 0;
    return rc < 0 ? rc : arena_totals(arena, out_totals);
}

int arena_load(npyfs_arena *arena, unsigned flags, struct image_findings *out_findings,
               struct totals *out_totals)
{
    struct seal *seal = &arena->seal;
    int rc = load(arena, flags, out_findings, out_totals);
    if (rc == 0 ? !seal_is_behind(seal, out_totals->serial) : rc != -EIO)
        return rc;
    /* Outdated checksums would hide the very serial that shows them to be so. */
    seal->unheeded = true;
    if (load(arena, flags, out_findings, out_totals) == 0 &&
        seal_is_behind(seal, out_totals->serial))
        seal_break(seal);
    seal->unheeded = false;
    return load(arena, flags, out_findings, out_totals);
}

static int open_catalog(npyfs_arena *arena, struct totals *out_totals)
{
    /* In this order, since a writer notes its commit after making it. */
    uint64_t last_serial = seal_last_serial(&arena->seal);
    int rc = arena_load(arena, 0, &(struct image_findings){0}, out_totals);
    if (rc < 0)
        return rc;
    if (out_totals->serial < last_serial)
        return catalog_damaged("it has lost its last commits, with part of the file " FILE_LOG
                               "; `npyfs salvage` copies what is sound");
    return arena->folder.detached ? 0 : pins_take(arena);
}

static int start(npyfs_arena *arena, const npyfs_options *options)
{
    struct totals totals;
    int rc = open_catalog(arena, &totals);
    if (rc < 0 || (rc = leases_repair(&arena->leases, totals.objects)) < 0)
        return rc;
    uint64_t capacity = min_u64(options->capacity, INT64_MAX);
    if (capacity == 0 || capacity == totals.capacity || arena->read_only)
        return 0;
    return arena_resize(arena, capacity);
}

static int open_as(const char *path, const npyfs_options *options, enum folder_access access,
                   npyfs_arena **out_arena)
{
    int rc = arena_attach(path, options, access, out_arena);
    if (rc < 0)
        return rc;
    npyfs_arena *arena = *out_arena;
    rc = start(arena, options);
    if (rc == 0)
        rc = offers_new(&arena->present.provider, arena->folder.fd, arena->folder.in_memory,
                        options, &arena->offers);
    if (rc == 0)
        rc = server_new(arena->offers, &arena->server);
    if (rc == 0)
        return 0;
    npyfs_arena_close(arena);
    *out_arena = NULL;
    return error_prefix(rc, "%s", path);
}

int arena_open(const char *path, const npyfs_options *options, npyfs_arena **out_arena)
{
    bool read_only = options->flags & NPYFS_OPEN_READ_ONLY;
    int rc = open_as(path, options, read_only ? FOLDER_READ : FOLDER_WRITE, out_arena);
    /* A first opener rebuilds the log's index, for which a full filesystem may have no room. */
    if (read_only && (rc == -ENOSPC || rc == -EDQUOT))
        rc = open_as(path, options, FOLDER_DETACHED, out_arena);
    return rc;
}

bool arena_is_current(const npyfs_arena *arena)
{
    return folder_is_in_place(&arena->folder) && detach_require_unchanged(&arena->folder) == 0;
}

void arena_succeed(npyfs_arena *arena, npyfs_arena *earlier)
{
    /* The margin is for what a job goes on to write in an arena that was only moved away. */
    struct totals totals = {0};
    arena_totals(earlier, &totals);
    arena->stamp_base = earlier->stamp_base + totals.serial + (UINT64_C(1) << 36);
}

static int read_binding(struct catalog *catalog, char **out_stored)
{
    sqlite3_stmt *row;
    const char *stored = NULL;
    int rc = sql_start(catalog, "SELECT store FROM binding", NO_ARGS, &row);
    if (rc == 0 && (rc = sql_step(row, NULL, 0)) > 0)
        rc = sql_string(row, 0, &stored);
    if (stored && !(*out_stored = strdup(stored)))
        rc = error_no_memory();
    return rc;
}

static int run_bind(struct writer *writer, void *context)
{
    const char *const *value = context;
    sqlite3_stmt *insert;
    int rc = sql_start(writer->catalog,
                       "INSERT INTO binding SELECT ? WHERE NOT EXISTS (SELECT 1 FROM binding)",
                       NO_ARGS, &insert);
    if (rc < 0)
        return rc;
    sql_bind_string(insert, 1, *value);
    return sql_first(insert, NULL, 0);
}

int arena_bind(npyfs_arena *arena, const char *value, char **out_stored)
{
    *out_stored = NULL;
    struct catalog *catalog;
    int rc = connections_take(&arena->pool, &catalog);
    if (rc < 0)
        return rc;
    rc = read_binding(catalog, out_stored);
    connections_give(&arena->pool, catalog);
    if (rc < 0 || *out_stored || !value)
        return rc;
    rc = arena_write(arena, &(struct write_job){.run = run_bind, .context = &value});
    if (rc == 0 && (rc = arena_bind(arena, NULL, out_stored)) == 0 && !*out_stored)
        return catalog_damaged("it lost the name of its store");
    return rc;
}

void npyfs_arena_close(npyfs_arena *arena)
{
    if (!arena)
        return;
    server_close(arena->server);
    npyfs_provider_release(arena->offers);
    arena_release(arena);
}

npyfs_provider *npyfs_arena_provider(npyfs_arena *arena)
{
    return arena->offers;
}

/* Puts the tensor, or with NULL removes the name, as a commit of its own. */
static int commit_one(npyfs_arena *arena, const char *name, npyfs_tensor *tensor,
                      uint64_t *out_version)
{
    npyfs_txn *txn;
    int rc = npyfs_txn_begin(arena->offers, &txn);
    if (rc == 0)
        rc = tensor ? npyfs_txn_put_tensor(txn, name, tensor) : npyfs_txn_remove(txn, name);
    if (rc == 0)
        return npyfs_txn_commit(txn, out_version);
    npyfs_txn_abort(txn);
    return rc;
}

int npyfs_arena_put(npyfs_arena *arena, const char *name, const npyfs_array *array,
                    uint64_t *out_version)
{
    if (out_version)
        *out_version = 0;
    npyfs_tensor *tensor;
    int rc = npyfs_tensor_wrap(array, 0, NULL, NULL, &tensor);
    if (rc < 0)
        return error_prefix(rc, "tensor %s", name ? name : "NULL");
    rc = commit_one(arena, name, tensor, out_version);
    npyfs_tensor_release(tensor);
    return rc;
}

int npyfs_arena_get(npyfs_arena *arena, const char *name, npyfs_tensor **out_tensor)
{
    return npyfs_provider_load(arena->offers, NULL, name, out_tensor);
}

int npyfs_arena_remove(npyfs_arena *arena, const char *name)
{
    uint64_t version;
    int rc = provider_writable(&arena->present.provider, "");
    if (rc == 0 && (rc = npyfs_arena_version(arena, name, &version)) == 0 && version == 0)
        return error_set(ENOENT, "there is no tensor %s", name ? name : "NULL");
    return rc < 0 ? rc : commit_one(arena, name, NULL, NULL);
}

int npyfs_arena_usage(npyfs_arena *arena, uint64_t *out_used, uint64_t *out_capacity)
{
    struct usage usage = {0};
    int rc = provider_usage(arena->offers, &usage);
    if (out_used)
        *out_used = usage.used;
    if (out_capacity)
        *out_capacity = usage.capacity;
    return rc;
}
