/* Snapshots in the catalog: taking one, and forgetting it. */
#include "arena/array.h"
#include "arena/commit.h"
#include "arena/objects.h"
#include "arena/snapshot.h"
#include "base/grow.h"

#include <stdlib.h>

/* How often the copies are made again because a shared tensor was updated in part meanwhile. */
#define RECOPIES 3
/* The result of a run that lacks a good copy of some shared tensor. */
#define NEEDS_COPIES 1

#define SHARED_ENTRIES "SELECT " RECORD_COLUMNS " FROM entries WHERE kind = 1 ORDER BY id"

struct taking {
    const char *name;
    struct snapshot snapshot;
    struct commit own; /* the changes that only the snapshot shows */
    int attempts;
    /* The shared tensors as of the last run, and in the same order their copies. */
    struct record *shared;
    struct parcel *copies;
    size_t count, shared_capacity, copy_capacity;
};

static void drop_copies(struct taking *taking, bool committed)
{
    parcels_finish(taking->copies, taking->count, committed, taking->snapshot.version);
    for (size_t i = 0; i < taking->count; i++)
        npyfs_tensor_release(taking->copies[i].source);
    taking->count = 0;
}

static int open_shared(struct writer *writer, struct taking *taking)
{
    sqlite3_stmt *rows;
    struct record record;
    int rc = sql_start(writer->catalog, SHARED_ENTRIES, NO_ARGS, &rows);
    while (rc == 0 && (rc = sql_step(rows, INTO(record))) > 0 &&
           (rc = record_check(&record)) == 0) {
        struct parcel copy = {0};
        rc = grow(&taking->shared, &taking->shared_capacity, taking->count + 1);
        if (rc == 0)
            rc = grow(&taking->copies, &taking->copy_capacity, taking->count + 1);
        if (rc == 0)
            rc = array_map(writer->arena, writer->catalog, &record, 0, &copy.source);
        if (rc == 0) {
            taking->shared[taking->count] = record;
            taking->copies[taking->count++] = copy;
        }
    }
    return rc;
}

/* Returns 1 if the copies are those of the shared tensors that exist now. */
static int copies_are_current(struct writer *writer, const struct taking *taking)
{
    sqlite3_stmt *rows;
    struct record record;
    size_t seen = 0;
    int rc = sql_start(writer->catalog, SHARED_ENTRIES, NO_ARGS, &rows);
    while (rc >= 0 && (rc = sql_step(rows, INTO(record))) > 0) {
        if (seen == taking->count || !taking->copies[seen].draft)
            return 0;
        const struct record *copied = &taking->shared[seen++];
        if (copied->stamp != record.stamp ||
            (copied->version != record.version && taking->attempts < RECOPIES))
            return 0;
    }
    return rc < 0 ? rc : seen == taking->count;
}

static int store_copies(struct writer *writer, struct taking *taking)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < taking->count; i++) {
        struct record file = {0};
        rc = parcel_store(writer, &taking->copies[i], &file);
        if (rc == 0)
            rc = objects_ref(writer, file.id);
        if (rc == 0)
            rc = sql_change(writer->catalog, "INSERT INTO copies VALUES (?, ?, ?, ?)",
                            ARGS(taking->snapshot.object, taking->shared[i].stamp, file.id,
                                 writer_serial(writer)));
    }
    return rc;
}

static int store_snapshot(struct writer *writer, struct taking *taking)
{
    struct snapshot *snapshot = &taking->snapshot;
    *snapshot =
        (struct snapshot){0, writer->totals.version, writer_serial(writer), (uint64_t)writer->now};
    sqlite3_stmt *insert = NULL;
    int rc = objects_new(writer, 0, 0, false, &snapshot->object);
    if (rc == 0)
        rc = taking->name ? objects_ref(writer, snapshot->object)
                          : writer_lease(writer, snapshot->object);
    if (rc == 0)
        rc = sql_start(writer->catalog, "INSERT INTO snapshots VALUES (?, ?, ?, ?, ?)",
                       ARGS(snapshot->object, snapshot->version, snapshot->stamp, snapshot->time),
                       &insert);
    if (rc < 0)
        return rc;
    sql_bind_string(insert, 5, taking->name);
    rc = sql_finish_change(insert);
    return rc < 0 ? rc : store_copies(writer, taking);
}

static int store_if_copied(struct writer *writer, struct taking *taking)
{
    int rc = copies_are_current(writer, taking);
    if (rc != 0)
        return rc < 0 ? rc : store_snapshot(writer, taking);
    rc = taking->count == 0 ? open_shared(writer, taking) : 0;
    return rc < 0 ? rc : NEEDS_COPIES;
}

/* The snapshot's own changes are made, captured and undone, all within the one transaction. */
static int run_take(struct writer *writer, void *context)
{
    struct taking *taking = context;
    struct snapshot existing;
    int rc = taking->name ? snapshot_find(writer->catalog, taking->name, &existing) : -ENOENT;
    if (rc != -ENOENT)
        return rc < 0 ? rc : error_set(EEXIST, "the snapshot %s exists already", taking->name);

    struct undo undo = {0};
    writer->undo = &undo;
    rc = commit_apply(writer, &taking->own);
    if (rc == 0)
        rc = store_if_copied(writer, taking);
    if (rc == 0)
        rc = record_undo(writer);
    writer->undo = NULL;
    undo_clear(&undo);
    return rc;
}

/* Behind the fill gate, since a fill comes before its commit and no version tells of it yet. */
static int take_with_copies(npyfs_arena *arena, struct taking *taking, const struct write_job *job)
{
    drop_copies(taking, false);
    int rc = gate_enter(&arena->gates[GATE_FILL], arena->timeout_ms);
    if (rc < 0)
        return rc;
    while (rc == 0 && (rc = arena_write(arena, job)) == NEEDS_COPIES) {
        rc = 0;
        if (taking->count > 0 && !taking->copies[0].draft) {
            rc = parcels_prepare(arena, taking->copies, taking->count);
            rc = rc < 0 ? error_prefix(rc, "cannot copy the shared tensors") : 0;
        } else if (++taking->attempts < PROVIDER_MAX_ATTEMPTS) {
            drop_copies(taking, false);
        } else {
            rc = error_set(EBUSY, "shared tensors keep coming and going");
        }
    }
    gate_leave(&arena->gates[GATE_FILL]);
    return rc;
}

int snapshot_take(npyfs_arena *arena, const char *name, struct change *changes, size_t count,
                  struct snapshot *out_snapshot)
{
    struct taking taking = {.name = name, .own = {.changes = changes, .count = count}};
    const struct write_job job = {run_take, &taking, .never_sweeps = !name};
    int rc = count > 0 ? commit_prepare(arena, &taking.own) : 0;
    if (rc == 0)
        rc = arena_write(arena, &job);
    if (rc == NEEDS_COPIES)
        rc = take_with_copies(arena, &taking, &job);
    drop_copies(&taking, rc == 0);
    commit_finish(&taking.own, rc == 0);
    free(taking.shared);
    free(taking.copies);
    *out_snapshot = taking.snapshot;
    return rc;
}

/* Drops a reference on each object that `select` gives, and then runs `delete`. */
static int release_rows(struct writer *writer, const char *select, const char *delete,
                        struct sql_args args)
{
    sqlite3_stmt *rows;
    uint64_t object;
    int rc = sql_start(writer->catalog, select, args, &rows);
    while (rc == 0 && (rc = sql_step(rows, INTO(object))) > 0)
        rc = objects_unref(writer, object);
    return rc < 0 ? rc : sql_run(writer->catalog, delete, args);
}

/* Rows that died after version ?1 and by the next snapshot's, and were born after the one before.
 */
#define SEEN_BY_NO_OTHER                                                                           \
    " FROM history WHERE death > ?1 AND death <= coalesce("                                        \
    "(SELECT min(version) FROM snapshots WHERE version >= ?1), 0x7fffffffffffffff)"                \
    " AND birth > coalesce((SELECT max(version) FROM snapshots WHERE version < ?1), -1)"

int snapshot_forget(struct writer *writer, uint64_t object)
{
    uint64_t version;
    int rc = sql_row(writer->catalog, "SELECT version FROM snapshots WHERE object = ?",
                     ARGS(object), INTO(version));
    if (rc <= 0)
        return rc;
    rc = sql_change(writer->catalog, "DELETE FROM snapshots WHERE object = ?", ARGS(object));
    if (rc == 0)
        rc = release_rows(writer, "SELECT object FROM copies WHERE snapshot = ?",
                          "DELETE FROM copies WHERE snapshot = ?", ARGS(object));
    if (rc == 0)
        rc = release_rows(writer, "SELECT id" SEEN_BY_NO_OTHER " AND kind = 0 AND id > 0",
                          "DELETE" SEEN_BY_NO_OTHER, ARGS(version));
    return rc;
}
