/* CHANGE_RENAME, with the checks of rename(2) in the kernel's order. */
#include "arena/commit.h"
#include "arena/list.h"
#include "provider/name.h"

#include <stdlib.h>
#include <string.h>

struct move {
    struct writer *writer;
    size_t depth; /* of the place that the folder moves to */
};

static int check_below(void *context, const struct listed_record *listed)
{
    const struct move *move = context;
    if (record_is_folder(&listed->record))
        return require_depth(move->depth + listed->depth);
    return require_unheld(move->writer, &listed->record, listed->path);
}

static int any_shared(struct catalog *catalog)
{
    return sql_row(catalog, "SELECT 1 FROM entries WHERE kind = 1 LIMIT 1", NO_ARGS, NULL, 0);
}

/* A job knows its shared tensors by name, so those cannot move; nor can folders sink too deep. */
static int check_move(struct writer *writer, const char *path, const struct spot *from,
                      const struct spot *to)
{
    if (!record_is_folder(&from->record))
        return require_unheld(writer, &from->record, path);
    int rc = require_depth(to->depth);
    if (rc == 0)
        rc = to->depth > from->depth ? 1 : any_shared(writer->catalog);
    if (rc <= 0)
        return rc;
    struct move move = {writer, to->depth};
    return list_records(lens_of(writer), path, from, true, check_below, &move);
}

static int check_replaceable(const struct step *step, const struct record *source,
                             const struct record *target)
{
    if (record_is_folder(source))
        return require_empty_folder(step->writer, target);
    if (record_is_folder(target))
        return error_set(EISDIR, "found a folder, expected a file");
    if (source->arrays == 0 && target->arrays > 0 && path_is_tensor(step->change->target))
        return error_set(EINVAL, "a file with no array cannot replace a tensor");
    return 0;
}

static struct record arrived(const struct step *step, const struct record *record)
{
    struct record moved = *record;
    moved.version = step->writer->version;
    return moved;
}

/* Stores the source's record at the target, along with the name that is kept beside it. */
static int arrive(const struct step *step, const struct spot *source, struct spot *target)
{
    char *kept = NULL;
    const char *name = step->change->name;
    int rc = name ? 0 : record_name(lens_of(step->writer), source->key, &kept);
    if (rc == 0)
        rc = step_finish(step, target, arrived(step, &source->record), name ? name : kept);
    free(kept);
    return rc < 0 ? rc : record_touch_parent(step->writer, target);
}

static int exchange(const struct step *step, struct spot *source, struct spot *target)
{
    struct record other = arrived(step, &target->record);
    int rc = check_move(step->writer, step->change->target, target, source);
    if (rc == 0)
        rc = arrive(step, source, target);
    if (rc == 0)
        rc = record_store(step->writer, source, &other, NULL);
    return rc < 0 ? rc : record_touch_parent(step->writer, source);
}

static int replace(const struct step *step, struct spot *source, struct spot *target)
{
    int rc = target->exists ? check_replaceable(step, &source->record, &target->record) : 0;
    if (rc == 0)
        rc = target->exists && target->record.kind == RECORD_SHARED
                 ? step_fill(step, &source->record, target)
                 : arrive(step, source, target);
    if (rc == 0)
        rc = step_unlink(step, source);
    return rc < 0 ? rc : step_prune(step);
}

static int rename_to_target(const struct step *step, struct spot *source)
{
    const struct change *change = step->change;
    bool swap = change->flags & CHANGE_EXCHANGE;
    if (!*change->path || !*change->target)
        return error_set(EBUSY, "the root cannot be moved or replaced");
    struct spot target;
    int rc = step_locate(step, change->target, !swap, &target);
    if (rc < 0)
        return rc;
    if (target.exists && (change->flags & CHANGE_EXCLUSIVE))
        return error_set(EEXIST, "it exists already");
    if (!target.exists && swap)
        return error_set(ENOENT, "there is no such file or folder");
    if (strcmp(change->path, change->target) == 0) {
        step->change->result =
            record_entry(&step->writer->arena->present, &source->record, source->moved);
        return 0;
    }
    if (path_within(change->target, change->path))
        return error_set(EINVAL, "a folder cannot move into itself");
    if (path_within(change->path, change->target))
        return error_set(swap ? EINVAL : ENOTEMPTY, "nothing can replace a folder that it is in");
    rc = check_move(step->writer, change->path, source, &target);
    if (rc < 0)
        return rc;
    return swap ? exchange(step, source, &target) : replace(step, source, &target);
}

int step_rename(const struct step *step, struct spot *source)
{
    int rc = rename_to_target(step, source);
    return rc < 0 ? error_prefix(rc, "renaming to %s", step->change->target) : 0;
}
