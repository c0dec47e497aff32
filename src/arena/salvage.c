/*
 * The new arena goes through the states of the old one: each snapshot, oldest first, and then the
 * present. Only what differs from the state before is copied, so snapshots still share their files.
 */
#include "arena/commit.h"
#include "arena/detach.h"
#include "arena/remains.h"
#include "arena/snapshot.h"
#include "base/grow.h"
#include "provider/name.h"
#include "provider/tree.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BATCH_CHANGES 1024
#define SET_ALL (SET_MODE | SET_UID | SET_GID | SET_ATIME | SET_MTIME | SET_TAG)

struct item {
    char *path, *name;
    struct record record;
    bool copied; /* The new arena has it. */
};

/* One state of the tree, with folders before their contents. Starts as {0}. */
struct state {
    struct item *items;
    size_t count, capacity;
    struct tree paths; /* to the numbers of their items, from 1 */
};

struct copying {
    struct remains remains;
    npyfs_arena *target;
    struct state last; /* the one that the new arena is in */
    /* The next commit. It owns the tensors, and borrows the paths. */
    struct change changes[BATCH_CHANGES];
    size_t change_count;
};

static int add_item(void *context, const struct listed_record *listed)
{
    struct state *state = context;
    uint32_t node;
    int rc = grow(&state->items, &state->capacity, state->count + 1);
    if (rc < 0 || (rc = tree_insert(&state->paths, listed->path, &node)) < 0)
        return rc;
    struct item *item = &state->items[state->count++];
    *item = (struct item){strdup(listed->path), listed->name ? strdup(listed->name) : NULL,
                          .record = listed->record};
    state->paths.nodes[node].value = (uint32_t)state->count;
    return !item->path || (listed->name && !item->name) ? error_no_memory() : 0;
}

static void state_deinit(struct state *state)
{
    for (size_t i = 0; i < state->count; i++) {
        free(state->items[i].path);
        free(state->items[i].name);
    }
    free(state->items);
    tree_deinit(&state->paths);
}

static void release_tensors(const struct change *change)
{
    for (size_t i = 0; i < change->tensor_count; i++)
        npyfs_tensor_release(change->tensors[i]);
    free((void *)change->tensors);
}

/* Commits the changes so far, unless `rc` is a failure, and forgets them. */
static int flush(struct copying *copying, int rc)
{
    if (rc == 0 && copying->change_count > 0)
        rc = provider_commit(&copying->target->present.provider, copying->changes,
                             copying->change_count, NULL);
    while (copying->change_count > 0)
        release_tensors(&copying->changes[--copying->change_count]);
    return rc;
}

static int add_change(struct copying *copying, struct change change)
{
    copying->changes[copying->change_count++] = change;
    return copying->change_count == BATCH_CHANGES ? flush(copying, 0) : 0;
}

static bool is_unchanged(const struct record *was, const struct record *is)
{
    if (record_is_folder(was) || record_is_folder(is))
        return record_is_folder(was) && record_is_folder(is);
    return was->stamp == is->stamp && was->id == is->id && was->ctime == is->ctime;
}

/* Removes what the last state has and this one has not, and marks what both have as copied. */
static int remove_outdated(struct copying *copying, struct state *state)
{
    int rc = 0;
    for (size_t i = copying->last.count; rc == 0 && i-- > 0;) {
        const struct item *was = &copying->last.items[i];
        uint32_t number = tree_value(&state->paths, was->path);
        bool folder = record_is_folder(&was->record);
        if (number && is_unchanged(&was->record, &state->items[number - 1].record))
            state->items[number - 1].copied = was->copied;
        else
            rc = add_change(copying,
                            (struct change){folder ? CHANGE_REMOVE_FOLDER : CHANGE_REMOVE_FILE,
                                            CHANGE_PARENTS | CHANGE_LENIENT, .path = was->path});
    }
    return rc;
}

static struct change change_for(const struct item *item, enum change_kind kind, unsigned flags)
{
    const struct record *record = &item->record;
    return (struct change){kind,
                           CHANGE_PARENTS | flags,
                           item->path,
                           .name = item->name,
                           .set = SET_ALL,
                           .attributes = {(uint32_t)record->mode, (uint32_t)record->uid,
                                          (uint32_t)record->gid, (int64_t)record->atime,
                                          (int64_t)record->mtime, (uint32_t)record->tag}};
}

static int load_tensors(npyfs_provider *source, struct change *put)
{
    struct content *content;
    int rc = provider_open(source, put->path, &content);
    if (rc < 0)
        return rc;
    npyfs_tensor **tensors = NULL;
    for (size_t capacity = 0; rc == 0 && put->tensor_count < content->entry.array_count;) {
        rc = grow(&tensors, &capacity, put->tensor_count + 1);
        if (rc == 0)
            rc = content->ops->array(content, put->tensor_count, &tensors[put->tensor_count]);
        put->tensor_count += rc == 0;
    }
    put->tensors = tensors;
    content_release(content);
    return rc < 0 ? error_prefix(rc, "%s", put->path) : 0;
}

static int copy_file(struct copying *copying, npyfs_provider *source, const char *prefix,
                     struct item *item)
{
    bool shared = item->record.kind == RECORD_SHARED;
    struct change put = change_for(item, CHANGE_PUT, shared ? CHANGE_SHARE : 0);
    int rc = load_tensors(source, &put);
    item->copied = rc == 0;
    if (rc == 0)
        return add_change(copying, put);
    release_tensors(&put);
    if (rc != -EIO)
        return rc;
    remains_report(&copying->remains, true, "lost %s%s", prefix, npyfs_last_error());
    return detach_require_unchanged(&copying->remains.arena->folder);
}

/* Folders come first, in their order. Files keep the order of their stamps, which listings show. */
static int compare_items(const void *a, const void *b)
{
    const struct item *first = *(const struct item *const *)a;
    const struct item *second = *(const struct item *const *)b;
    uint64_t first_stamp = record_is_folder(&first->record) ? 0 : first->record.stamp;
    uint64_t second_stamp = record_is_folder(&second->record) ? 0 : second->record.stamp;
    if (first_stamp != second_stamp)
        return first_stamp < second_stamp ? -1 : 1;
    return (first > second) - (first < second);
}

static int add_missing(struct copying *copying, npyfs_provider *source, const char *prefix,
                       struct state *state)
{
    struct item **order = calloc(state->count + 1, sizeof(struct item *));
    if (!order)
        return error_no_memory();
    for (size_t i = 0; i < state->count; i++)
        order[i] = &state->items[i];
    qsort(order, state->count, sizeof(struct item *), compare_items);

    int rc = 0;
    for (size_t i = 0; rc == 0 && i < state->count; i++) {
        const struct record *record = &order[i]->record;
        /* A folder that was only made as a parent is made so again, unless it has a mode to keep.
         */
        if (record->kind == RECORD_FOLDER || (record_is_folder(record) && record->mode != 0755))
            rc = add_change(copying, change_for(order[i], CHANGE_MAKE_FOLDER, CHANGE_LENIENT));
        else if (!record_is_folder(record) && !order[i]->copied)
            rc = copy_file(copying, source, prefix, order[i]);
    }
    free(order);
    return rc;
}

static int copy_state(struct copying *copying, npyfs_provider *source, const char *prefix)
{
    struct state state = {0};
    int rc = remains_list(&copying->remains, &view_of(source)->snapshot, prefix, add_item, &state);
    if (rc == 0)
        rc = remove_outdated(copying, &state);
    if (rc == 0)
        rc = add_missing(copying, source, prefix, &state);
    rc = flush(copying, rc);
    state_deinit(&copying->last);
    copying->last = state;
    return rc;
}

static int copy_snapshot(void *context, const char *name)
{
    struct copying *copying = context;
    const struct remains *remains = &copying->remains;
    npyfs_provider *source = NULL;
    int rc = arena_snapshot_open(&remains->arena->present.provider, name, &source);
    if (rc == 0 && remains->outdated &&
        !seal_vouches_for_name(&remains->arena->seal, remains->totals.serial, 0, name,
                               strlen(name)))
        rc = error_set(EIO, "a commit that was lost may have dropped it");
    if (rc < 0) {
        npyfs_provider_release(source);
        if (rc != -EIO && rc != -ENOENT)
            return rc;
        remains_report(remains, true, "lost the snapshot %s: %s", name, npyfs_last_error());
        return 0;
    }
    char prefix[NAME_MAX + sizeof ".snapshots//"];
    snprintf(prefix, sizeof prefix, ".snapshots/%s/", name);
    rc = copy_state(copying, source, prefix);
    npyfs_provider_release(source);
    if (rc == 0)
        rc = arena_snapshot_make(&copying->target->present.provider, name);
    remains->salvage->snapshots += rc == 0;
    return rc;
}

/* Unlike a listing of snapshots, this needs nothing of the tree, and keeps what it gets. */
static int gather_snapshots(const struct remains *remains, struct gathered *names)
{
    struct catalog *catalog;
    sqlite3_stmt *rows;
    const char *name;
    int rc = connections_read(&remains->arena->pool, &catalog);
    if (rc < 0)
        return rc;
    rc = sql_start(catalog, "SELECT name FROM snapshots WHERE name NOT NULL ORDER BY stamp",
                   NO_ARGS, &rows);
    while (rc == 0 && (rc = sql_step(rows, NULL, 0)) > 0 && (rc = sql_string(rows, 0, &name)) == 0)
        rc = name && *name && !strchr(name, '/') && path_is_valid(name)
                 ? gathered_add(names, name, NULL, &(struct entry){0})
                 : catalog_damaged("found an impossible name");
    connections_give(&remains->arena->pool, catalog);
    if (rc == -EIO)
        remains_report(remains, true, "lost any other snapshots: %s", npyfs_last_error());
    return rc == -EIO ? 0 : rc;
}

static int copy_binding(struct copying *copying)
{
    char *binding, *stored = NULL;
    int rc = arena_bind(copying->remains.arena, NULL, &binding);
    if (rc == -EIO) {
        remains_report(&copying->remains, true,
                       "lost the name of its store, if it was an overlay: %s", npyfs_last_error());
        return 0;
    }
    if (binding)
        rc = arena_bind(copying->target, binding, &stored);
    free(stored);
    free(binding);
    return rc;
}

static int copy_everything(struct copying *copying)
{
    const struct remains *remains = &copying->remains;
    struct gathered names = {0};
    int rc = copy_binding(copying);
    if (rc == 0)
        rc = gather_snapshots(remains, &names);
    rc = gathered_finish(&names, rc, visit_path_only,
                         &(struct path_visitor){copy_snapshot, copying});
    if (rc == 0)
        rc = copy_state(copying, &remains->arena->present.provider, "");
    for (size_t i = 0; rc == 0 && i < copying->last.count; i++) {
        const struct item *item = &copying->last.items[i];
        remains->salvage->tensors +=
            item->copied && path_is_tensor(item->path) ? item->record.arrays : 0;
    }
    return rc;
}

static int open_target(const struct remains *remains, const char *path, uint64_t capacity,
                       npyfs_arena **out_target)
{
    npyfs_options options = {sizeof options, NPYFS_OPEN_CREATE, .capacity = capacity,
                             .warn = remains->salvage->report,
                             .warn_context = remains->salvage->context};
    return arena_open(path, &options, out_target);
}

static int require_new(const struct folder *old, const char *path)
{
    struct stat inside, parent;
    char *copy = strdup(path);
    if (!copy)
        return error_no_memory();
    bool nested = fstat(old->fd, &inside) == 0 && stat(dirname(copy), &parent) == 0 &&
                  inside.st_dev == parent.st_dev && inside.st_ino == parent.st_ino;
    free(copy);
    if (nested)
        return error_set(EINVAL, "%s is inside the damaged arena, expected it elsewhere", path);
    return arena_probe(path)
               ? error_set(EEXIST, "%s is an arena already, expected a new folder", path)
               : 0;
}

int arena_salvage(const char *path, const char *new_path, struct salvage *salvage)
{
    struct copying *copying = calloc(1, sizeof *copying);
    if (!copying)
        return error_no_memory();
    const struct remains *remains = &copying->remains;
    int rc = remains_open(&copying->remains, path, salvage);
    if (rc == 0)
        rc = require_new(&remains->arena->folder, new_path);
    /* A file that was renamed between two snapshots is copied twice, so the limit comes last. */
    if (rc == 0)
        rc = open_target(remains, new_path, INT64_MAX, &copying->target);
    if (rc == 0)
        rc = copy_everything(copying);
    if (rc == 0)
        rc = arena_resize(copying->target, remains->totals.capacity);
    npyfs_arena_close(copying->target);
    state_deinit(&copying->last);
    remains_close(&copying->remains);
    free(copying);
    return rc;
}
