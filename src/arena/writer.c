#include "arena/writer.h"

#include "arena/fork.h"
#include "arena/kept_error.h"
#include "arena/objects.h"
#include "arena/reserve.h"
#include "arena/space.h"
#include "base/futex.h"
#include "base/grow.h"

#include <stdlib.h>
#include <string.h>

#define USUAL_PROBES 4
/* On a full filesystem the log has little room, so each transaction frees only so many objects. */
#define FREES_WHEN_FULL 64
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

/* Any change gets a new serial, since that is how the loss of a commit shows. */
static int store_totals(struct writer *writer, const struct totals *before, uint64_t changes_before)
{
    if (catalog_changes(writer->catalog) == changes_before &&
        memcmp(before, &writer->totals, sizeof *before) == 0)
        return 0;
    writer->totals.serial += writer->totals.serial == before->serial;
    return totals_write(writer->catalog, &writer->totals);
}

static int commit(struct writer *writer, uint64_t serial_before)
{
    int rc = sql_run(writer->catalog, "COMMIT", NO_ARGS);
    if (rc == 0)
        seal_note_commit(&writer->arena->seal, writer->totals.serial,
                         writer->totals.serial != serial_before);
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
        rc = commit(writer, writer->totals.serial - 1);
    return rc < 0 ? rc : space_punch_cold(writer);
}

static int find_horizon(struct writer *writer)
{
    int rc = sql_row(writer->catalog, "SELECT max(version) + 1 FROM snapshots", NO_ARGS,
                     INTO(writer->horizon));
    return rc < 0 ? rc : 0;
}

static int run_job(struct writer *writer, const struct write_job *job)
{
    /* No checksums vouch for a catalog that the first release wrote, and a sweep cannot be undone.
     */
    bool unvouched = writer->is_first && !seal_is_complete(&writer->arena->seal);
    int rc = unvouched ? objects_audit(writer->catalog) : 0;
    if (rc == 0 && !job->never_sweeps)
        rc = objects_sweep(writer, max_u64(job->probes, job->probes + USUAL_PROBES));
    if (rc == 0)
        rc = find_horizon(writer);
    if (rc == 0)
        rc = job->run(writer, job->context);
    if (rc == 0 && !job->never_sweeps)
        rc = space_trim(writer);
    return rc == 0 && !job->urgent ? reserve_maintain(writer) : rc;
}

static int run_and_commit(struct writer *writer, const struct write_job *job)
{
    int rc = begin(writer);
    const struct totals before = writer->totals;
    uint64_t changes_before = catalog_changes(writer->catalog);
    if (rc == 0)
        rc = run_job(writer, job);
    if (rc == 0)
        rc = store_totals(writer, &before, changes_before);
    if (rc != 0)
        return rc;

    /* Woken now, waiters keep watch until the outcome is known, even if this process dies. */
    if (writer->totals.version != before.version)
        futex_wake(&writer->arena->leases.board->writes);
    writer->doubt = true;
    rc = commit(writer, before.serial);
    if (rc < 0)
        return rc;
    for (size_t i = 0; i < writer->hole_count; i++)
        heap_punch(&writer->arena->heap, writer->holes[i].start, writer->holes[i].size);
    writer->doubt = false;
    writer->leased_count = 0;
    return 0;
}

static int transact(struct writer *writer, const struct write_job *job, uint64_t most_frees)
{
    npyfs_arena *arena = writer->arena;
    _Atomic uint32_t *writes = &arena->leases.board->writes;
    uint32_t found = *writes;
    *writer = (struct writer){.arena = arena,
                              .catalog = writer->catalog,
                              .frees_left = most_frees,
                              .is_first = writer->is_first,
                              .doubt = found & 1};
    seal_set_writes(&arena->seal, (found + 2) | 1);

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

    seal_set_writes(&arena->seal, *writes + (writer->doubt ? 2 : 1));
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

static void fold_log(struct writer *writer, bool now)
{
    seal_note_folded(&writer->arena->seal, catalog_fold_log(writer->catalog, now));
}

/* The job may then run with no sweep before it, so that what could not be freed is not in its way.
 */
static int retry_on_full_filesystem(struct writer *writer, const struct write_job *job)
{
    bool cool = true;
    const struct write_job tidy = tidy_job(&cool);
    reserve_spend(writer);
    fold_log(writer, true);
    for (bool more = true; more;) {
        more = transact(writer, &tidy, FREES_WHEN_FULL) == 0 && writer->frees_left == 0;
        fold_log(writer, true);
    }
    if (!job->urgent)
        reserve_restore(writer);
    int rc = transact(writer, job, 0);
    if (job->urgent) {
        struct kept_error kept = error_keep();
        fold_log(writer, true);
        reserve_restore(writer);
        error_restore(&kept);
    }
    return rc;
}

static int transact_with_room(struct writer *writer, const struct write_job *job)
{
    int rc = transact(writer, job, UINT64_MAX);
    if (job->never_sweeps)
        return rc;
    if (writer->crowded == CROWDED_CAPACITY) {
        bool cool = false;
        const struct write_job tidy = tidy_job(&cool);
        transact(writer, &tidy, UINT64_MAX);
        rc = transact(writer, job, UINT64_MAX);
    }
    bool full = (rc == -ENOSPC || rc == -EDQUOT) && writer->crowded != CROWDED_CAPACITY;
    return full || writer->crowded == CROWDED_HEAP ? retry_on_full_filesystem(writer, job) : rc;
}

static int write_locked(npyfs_arena *arena, struct catalog *catalog, const struct write_job *job)
{
    unsigned process = fork_generation() + 1;
    struct writer writer = {
        .arena = arena, .catalog = catalog, .is_first = arena->wrote_in != process};
    seal_renew(&arena->seal, writer.is_first);
    int rc = transact_with_room(&writer, job);
    fold_log(&writer, writer.flush);
    if (rc == 0 && (writer.is_first || writer.flush) && !seal_is_complete(&arena->seal))
        pages_sum_all(&catalog->pages);
    if (rc == 0)
        arena->wrote_in = process;
    return rc;
}

static int write_within(npyfs_arena *arena, const struct write_job *job, int timeout_ms)
{
    int rc = folder_require_writable(&arena->folder);
    if (rc < 0 || (rc = gate_enter(&arena->gates[GATE_WRITE], timeout_ms)) < 0)
        return rc;
    struct catalog *catalog;
    rc = connections_take(&arena->pool, &catalog);
    if (rc == 0) {
        rc = write_locked(arena, catalog, job);
        connections_give(&arena->pool, catalog);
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

static int run_flush(struct writer *writer, void *context)
{
    (void)context;
    writer->flush = true;
    return 0;
}

static const struct write_job flush_job = {run_flush, .urgent = true, .never_sweeps = true};

int arena_flush(npyfs_arena *arena)
{
    return arena_write(arena, &flush_job);
}

/* An empty log cannot be damaged. But folding it syncs, which a relaxed handle was told not to. */
void arena_flush_at_close(npyfs_arena *arena)
{
    if (arena->wrote_in != fork_generation() + 1 || arena->pool.durability == DURABILITY_RELAXED)
        return;
    struct kept_error kept = error_keep();
    write_within(arena, &flush_job, IMPATIENT_TIMEOUT_MS);
    error_restore(&kept);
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
    if (arena->read_only)
        return;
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
