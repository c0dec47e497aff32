#include "arena/commit.h"

#include "arena/array.h"
#include "arena/metadata.h"
#include "arena/space.h"
#include "base/grow.h"
#include "provider/name.h"
#include "tensor/convert.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The result of a run in which every check passed, but memory is still to be filled. */
#define REHEARSED 1

static size_t tensor_count(const struct change *change)
{
    return change->kind == CHANGE_PUT || change->kind == CHANGE_APPEND ? change->tensor_count : 0;
}

static int open_for_fill(const struct step *step, const struct record *file,
                         npyfs_tensor **out_tensor)
{
    struct commit *commit = step->commit;
    int rc = grow(&commit->opened, &commit->opened_capacity, commit->opened_count + 1);
    if (rc == 0)
        rc = array_map(step->writer->arena, step->writer->catalog, file, 0, out_tensor);
    if (rc == 0)
        commit->opened[commit->opened_count++] = *out_tensor;
    return rc;
}

/* A file that this run made vanishes with a rehearsal, so its values are read from their parcel. */
static npyfs_tensor *own_tensor(const struct step *step, const struct record *source)
{
    if (!source)
        return parcel_tensor(step->parcels);
    for (const struct parcel *parcel = step->commit->parcels; parcel < step->parcels; parcel++)
        if (parcel->file == source->id)
            return parcel_tensor(parcel);
    return NULL;
}

static int plan_fill(const struct step *step, const struct record *source,
                     const struct record *target)
{
    struct commit *commit = step->commit;
    if (!commit->fills && !(commit->fills = calloc(commit->count, sizeof *commit->fills)))
        return error_no_memory();
    struct fill *fill = &commit->fills[step->change - commit->changes];
    struct fill wanted = {own_tensor(step, source), .target_stamp = target->stamp,
                          .state = FILL_WANTED};
    wanted.source_stamp = source && !wanted.source ? source->stamp : 0;
    if (fill->state == FILL_DONE && fill->source_stamp == wanted.source_stamp &&
        fill->target_stamp == wanted.target_stamp)
        return 0;

    int rc = source && !wanted.source ? open_for_fill(step, source, &wanted.source) : 0;
    if (rc == 0)
        rc = open_for_fill(step, target, &wanted.target);
    if (rc == 0)
        rc = convert_check(&wanted.source->layout, &wanted.target->layout);
    if (rc == 0)
        *fill = wanted;
    return rc;
}

int step_fill(const struct step *step, const struct record *source, struct spot *target)
{
    uint64_t arrays = source ? source->arrays : step->change->tensor_count;
    if (arrays != 1)
        return error_set(EINVAL, "found %" PRIu64 " arrays for a shared tensor, expected one",
                         arrays);
    int rc = plan_fill(step, source, &target->record);
    if (rc < 0)
        return rc;
    struct record record = target->record;
    record.version = step->writer->version;
    return step_finish(step, target, record, step->change->name);
}

int commit_apply(struct writer *writer, struct commit *commit)
{
    commit->freed = 0;
    for (size_t i = 0; i < commit->parcel_count; i++)
        commit->parcels[i].file = 0;

    struct step step = {writer, commit, commit->changes, commit->parcels};
    bool rehearsal = false;
    for (size_t i = 0; i < commit->count; i++, step.change++) {
        if (commit->fills && commit->fills[i].state == FILL_WANTED)
            commit->fills[i].state = FILL_UNWANTED;
        step.change->result = (struct entry){0};
        int rc = step_apply(&step);
        if (rc < 0)
            return error_prefix(rc, "%s", *step.change->path ? step.change->path : "the root");
        rehearsal |= commit->fills && commit->fills[i].state == FILL_WANTED;
        step.parcels += tensor_count(step.change);
    }
    commit->version = writer->totals.version;
    return rehearsal ? REHEARSED : 0;
}

static int run_changes(struct writer *writer, void *commit)
{
    return commit_apply(writer, commit);
}

static int do_fills(npyfs_arena *arena, struct commit *commit)
{
    for (struct fill *fill = commit->fills; fill < commit->fills + commit->count; fill++) {
        if (fill->state != FILL_WANTED)
            continue;
        int rc = convert_into(fill->source, &fill->target->layout, fill->target->data);
        if (rc < 0)
            return rc;
        fill->state = FILL_DONE;
    }
    return arena->durable ? heap_sync(&arena->heap) : 0;
}

/* Rehearses again behind the gate, since waiting for that takes time, then fills and commits. */
static int commit_with_fills(npyfs_arena *arena, struct commit *commit, const struct write_job *job)
{
    int rc = gate_enter(&arena->gates[GATE_FILL], arena->timeout_ms);
    if (rc < 0)
        return rc;
    for (int attempt = 0; rc == 0 && (rc = arena_write(arena, job)) == REHEARSED; attempt++)
        rc = attempt < PROVIDER_MAX_ATTEMPTS
                 ? do_fills(arena, commit)
                 : error_set(EBUSY, "a shared tensor keeps being replaced");
    gate_leave(&arena->gates[GATE_FILL]);
    return rc;
}

static int check_path(const char *path)
{
    for (const char *part = path; *part; part += *part == '/') {
        size_t size = strcspn(part, "/");
        if (size > NAME_MAX)
            return error_set(ENAMETOOLONG, "%s: found a part of %zu bytes, expected at most %d",
                             path, size, NAME_MAX);
        part += size;
    }
    return path_is_valid(path) ? 0 : error_set(EINVAL, "found \"%s\", expected a path", path);
}

int commit_prepare(npyfs_arena *arena, struct commit *commit)
{
    size_t total = 0;
    bool touches = false;
    for (const struct change *change = commit->changes; change < commit->changes + commit->count;
         change++) {
        int rc = check_path(change->path);
        if (rc < 0 || (change->kind == CHANGE_RENAME && (rc = check_path(change->target)) < 0))
            return rc;
        total += tensor_count(change);
        touches |= change->kind == CHANGE_TOUCH;
    }
    commit->parcels = calloc(total + 1, sizeof *commit->parcels);
    if (!commit->parcels)
        return error_no_memory();
    for (size_t i = 0; i < commit->count; i++)
        for (size_t j = 0; j < tensor_count(&commit->changes[i]); j++)
            commit->parcels[commit->parcel_count++].source = commit->changes[i].tensors[j];

    int rc = parcels_prepare(arena, commit->parcels, commit->parcel_count);
    if (rc < 0 && commit->count == 1)
        return error_prefix(rc, "%s", commit->changes->path);
    return rc == 0 && touches && arena->durable ? heap_sync(&arena->heap) : rc;
}

void commit_finish(struct commit *commit, bool committed)
{
    parcels_finish(commit->parcels, commit->parcel_count, committed, commit->version);
    for (size_t i = 0; i < commit->opened_count; i++)
        npyfs_tensor_release(commit->opened[i]);
    free(commit->opened);
    free(commit->fills);
    free(commit->parcels);
}

static bool only_removes(const struct commit *commit)
{
    for (const struct change *change = commit->changes; change < commit->changes + commit->count;
         change++)
        if (change->kind != CHANGE_REMOVE_FILE && change->kind != CHANGE_REMOVE_FOLDER)
            return false;
    return true;
}

struct request {
    npyfs_arena *arena;
    uint64_t version;
};

static int commit_files(void *context, struct change *changes, size_t count)
{
    struct request *request = context;
    npyfs_arena *arena = request->arena;
    struct commit commit = {.changes = changes, .count = count};
    const struct write_job job = {run_changes, &commit, .urgent = only_removes(&commit),
                                  .impatient = changes->flags & CHANGE_IMPATIENT};
    int rc = commit_prepare(arena, &commit);
    if (rc == 0)
        rc = arena_write(arena, &job);
    if (rc == REHEARSED)
        rc = commit_with_fills(arena, &commit, &job);

    commit_finish(&commit, rc == 0);
    /* A replacement's old space waits for the next writer, who wants it warm; a removal's not. */
    if (rc == 0 && !job.impatient && (int64_t)commit.freed >= (int64_t)SPACE_WARM_FLOOR)
        arena_tidy_gently(arena, 0);
    request->version = rc == 0 ? commit.version : 0;
    return rc;
}

int arena_commit(npyfs_provider *provider, struct change *changes, size_t count,
                 uint64_t *out_version)
{
    struct request request = {.arena = view_of(provider)->arena};
    if (count == 0)
        return npyfs_arena_version(request.arena, NULL, out_version);
    int rc = metadata_resolve(provider, changes, count, commit_files, &request);
    *out_version = request.version;
    return rc;
}
