#include "arena/writer.h"

#include "arena/kept_error.h"
#include "arena/objects.h"
#include "arena/space.h"
#include "base/futex.h"
#include "base/grow.h"

#include <stdlib.h>
#include <string.h>

#define USUAL_PROBES 4
#define GENTLE_TIMEOUT_MS 50
#define IMPATIENT_TIMEOUT_MS 5

int writer_lease(struct writer *writer, uint64_t object)
{
    int rc = grow(&writer->leased, &writer->leased_capacity, writer->leased_count + 1);
    if (rc == 0)
        rc = leases_take(&writer->arena->leases, object);
    if (rc == 0)
        writer->leased[writer->leased_count++] = object;
    return rc;
}

static int begin(struct writer *writer)
{
    int rc = catalog_limit_log(writer->catalog);
    if (rc == 0)
        rc = sql_run(writer->catalog, "BEGIN IMMEDIATE", NO_ARGS);
    if (rc == 0)
        rc = totals_read(writer->catalog, &writer->totals);
    if (rc == 0)
        rc = leases_verify(&writer->arena->leases, writer->totals.objects);
    writer->version = writer->totals.version + 1;
    writer->now = clock_now(CLOCK_REALTIME);
    return rc;
}

/*
 * Follows a writer that died or failed. Its commit may lie in the log unannounced, to come alive at
 * the next recovery, or be announced and not synced; one commit of ours decides both before any
 * space is reused. It may also have left pages in space that the catalog calls cold.
 */
static int settle(struct writer *writer)
{
    int rc = begin(writer);
    if (rc == 0) {
        writer_serial(writer);
        rc = totals_write(writer->catalog, &writer->totals);
    }
    if (rc == 0)
        rc = sql_run(writer->catalog, "COMMIT", NO_ARGS);
    return rc < 0 ? rc : space_punch_cold(writer);
}

static int find_horizon(struct writer *writer)
{
    int rc = sql_row(writer->catalog, "SELECT max(version) + 1 FROM snapshots", NO_ARGS,
                     INTO(writer->horizon));
    return rc < 0 ? rc : 0;
}

static int run_and_commit(struct writer *writer, const struct write_job *job)
{
    int rc = begin(writer);
    const struct totals before = writer->totals;
    if (rc == 0)
        rc = objects_sweep(writer, max_u64(job->probes, job->probes + USUAL_PROBES));
    if (rc == 0)
        rc = find_horizon(writer);
    if (rc == 0)
        rc = job->run(writer, job->context);
    if (rc == 0)
        rc = space_trim(writer);
    if (rc == 0 && memcmp(&before, &writer->totals, sizeof before) != 0)
        rc = totals_write(writer->catalog, &writer->totals);
    if (rc != 0)
        return rc;

    /* Woken now, waiters keep watch until the outcome is known, even if this process dies. */
    if (writer->totals.version != before.version)
        futex_wake(&writer->arena->leases.board->writes);
    writer->doubt = true;
    rc = sql_run(writer->catalog, "COMMIT", NO_ARGS);
    if (rc < 0)
        return rc;
    for (size_t i = 0; i < writer->hole_count; i++)
        heap_punch(&writer->arena->heap, writer->holes[i].start, writer->holes[i].size);
    writer->doubt = false;
    writer->leased_count = 0;
    return 0;
}

static int transact(struct writer *writer, const struct write_job *job)
{
    npyfs_arena *arena = writer->arena;
    _Atomic uint32_t *writes = &arena->leases.board->writes;
    uint32_t found = *writes;
    *writer = (struct writer){.arena = arena, .catalog = writer->catalog, .doubt = found & 1};
    *writes = (found + 2) | 1;

    int rc = writer->doubt ? settle(writer) : 0;
    if (rc == 0) {
        writer->doubt = false;
        rc = run_and_commit(writer, job);
    }
    if (rc != 0)
        catalog_rollback(writer->catalog);
    for (size_t i = 0; i < writer->leased_count; i++)
        leases_drop(&arena->leases, writer->leased[i]);
    free(writer->leased);
    free(writer->holes);

    *writes += writer->doubt ? 2 : 1;
    if (rc == 0 && writer->totals.version == writer->version)
        futex_wake(writes);
    return rc;
}

static int run_tidy(struct writer *writer, void *cool)
{
    writer->cool_all = *(const bool *)cool;
    return 0;
}

static struct write_job tidy_job(bool *cool)
{
    return (struct write_job){run_tidy, cool, .probes = UINT64_MAX, .urgent = true};
}

static int make_room_and_retry(struct writer *writer, const struct write_job *job)
{
    const struct heap *heap = &writer->arena->heap;
    bool full = writer->crowded != CROWDED_CAPACITY;
    if (full) {
        heap_punch(heap, 0, HEAP_RESERVE);
        catalog_fold_log(writer->catalog, true);
    }
    const struct write_job tidy = tidy_job(&full);
    transact(writer, &tidy);
    if (full && !job->urgent)
        heap_restore_reserve(heap);
    int rc = transact(writer, job);
    if (full && job->urgent && rc == 0)
        heap_restore_reserve(heap);
    return rc;
}

static int write_within(npyfs_arena *arena, const struct write_job *job, int timeout_ms)
{
    int rc = gate_enter(&arena->gates[GATE_WRITE], timeout_ms);
    if (rc < 0)
        return rc;
    struct writer writer = {.arena = arena};
    rc = connections_take(&arena->pool, &writer.catalog);
    if (rc == 0) {
        rc = transact(&writer, job);
        if (rc == -ENOSPC || rc == -EDQUOT || writer.crowded)
            rc = make_room_and_retry(&writer, job);
        catalog_fold_log(writer.catalog, writer.flush);
        connections_give(&arena->pool, writer.catalog);
    }
    gate_leave(&arena->gates[GATE_WRITE]);
    return rc;
}

int arena_write(npyfs_arena *arena, const struct write_job *job)
{
    return write_within(arena, job, job->impatient ? IMPATIENT_TIMEOUT_MS : arena->timeout_ms);
}

int arena_totals(npyfs_arena *arena, struct totals *out_totals)
{
    struct catalog *catalog;
    int rc = connections_take(&arena->pool, &catalog);
    if (rc < 0)
        return rc;
    rc = totals_read(catalog, out_totals);
    connections_give(&arena->pool, catalog);
    return rc;
}

int arena_tidy(npyfs_arena *arena, bool cool)
{
    const struct write_job job = tidy_job(&cool);
    return arena_write(arena, &job);
}

static int run_collect(struct writer *writer, void *context)
{
    uint64_t object = *(const uint64_t *)context;
    return object == 0 || object == TIDY_ALL ? 0 : objects_collect(writer, object);
}

/* Asks as a reader, so that most calls never take the writer lock. */
static bool worth_tidying(npyfs_arena *arena, uint64_t object)
{
    struct catalog *catalog;
    if (object == 0)
        return true;
    if (connections_take(&arena->pool, &catalog) < 0)
        return false;
    int rc = object == TIDY_ALL ? objects_any_unused(catalog) : objects_is_unused(catalog, object);
    connections_give(&arena->pool, catalog);
    return rc > 0;
}

void arena_tidy_gently(npyfs_arena *arena, uint64_t object)
{
    struct kept_error kept = error_keep();
    const struct write_job job = {run_collect, &object,
                                  .probes = object == TIDY_ALL ? UINT64_MAX : 0, .urgent = true};
    if (worth_tidying(arena, object))
        write_within(arena, &job, GENTLE_TIMEOUT_MS);
    error_restore(&kept);
}

void arena_unlease(npyfs_arena *arena, uint64_t object, uint64_t bytes)
{
    if (leases_drop(&arena->leases, object) && bytes >= SPACE_WARM_FLOOR)
        arena_tidy_gently(arena, object);
}
