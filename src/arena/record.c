#include "arena/record.h"

#include "arena/objects.h"
#include "base/clock.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(struct record) == RECORD_COLUMN_COUNT * sizeof(uint64_t),
               "one member a column");

/* In every statement here, the key is the first two parameters. */
#define AT_KEY " WHERE parent = ?1 AND leaf = ?2"
#define AS_OF_VERSION " AND death > ?3 ORDER BY death LIMIT 1"
#define RECORD_VALUES "?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17"
#define NAME_PARAMETER 18

static const struct record_key root_key = {.leaf = ""};

static int start_at(struct catalog *catalog, const char *sql, struct record_key key,
                    struct sql_args more, sqlite3_stmt **out_statement)
{
    uint64_t values[2 + RECORD_COLUMN_COUNT] = {key.parent};
    for (size_t i = 0; i < more.count; i++)
        values[2 + i] = more.values[i];
    int rc = sql_start(catalog, sql, (struct sql_args){values, 2 + more.count}, out_statement);
    if (rc == 0)
        sql_bind_bytes(*out_statement, 2, key.leaf, key.leaf_size);
    return rc;
}

int record_check(const struct record *record)
{
    bool file = !record_is_folder(record);
    if (record->kind > RECORD_IMPLIED_FOLDER || record->stamp == 0 || record->mode > 07777 ||
        (record->uid | record->gid | record->tag) > UINT32_MAX ||
        (record->id | record->version | record->arrays | record->size[0] | record->size[1]) >=
            HEAP_LIMIT ||
        (file && (record->id == 0) != (record->arrays == 0)) || (!file && record->id == 0) ||
        (record->kind == RECORD_SHARED && record->arrays != 1))
        return catalog_damaged("found an impossible entry");
    return 0;
}

/* Leaves the statement on the row, if it returns 1. */
static int seek(struct lens lens, struct record_key key, struct record *out_record,
                sqlite3_stmt **out_row)
{
    const struct snapshot *snapshot = lens.snapshot;
    int rc = start_at(lens.catalog, "SELECT " RECORD_COLUMNS ", name FROM entries" AT_KEY, key,
                      NO_ARGS, out_row);
    if (rc < 0)
        return rc;
    rc = sql_step(*out_row, INTO(*out_record));
    if (rc < 0 || !snapshot->object || (rc > 0 && out_record->birth <= snapshot->version))
        return rc;
    rc = start_at(lens.catalog, "SELECT " RECORD_COLUMNS ", name FROM history" AT_KEY AS_OF_VERSION,
                  key, ARGS(snapshot->version), out_row);
    if (rc == 0)
        rc = sql_step(*out_row, INTO(*out_record));
    return rc > 0 ? out_record->birth <= snapshot->version : rc;
}

static int use_copy(struct lens lens, struct record *record)
{
    uint64_t copy[2];
    int rc =
        sql_row(lens.catalog, "SELECT object, stamp FROM copies WHERE snapshot = ? AND shared = ?",
                ARGS(lens.snapshot->object, record->stamp), INTO(copy));
    if (rc <= 0)
        return rc < 0 ? rc : catalog_damaged("a snapshot has no copy of a shared tensor");
    record->kind = RECORD_FILE;
    record->id = copy[0];
    record->stamp = copy[1];
    record->mtime = lens.snapshot->time;
    return 0;
}

int record_as_seen(struct lens lens, struct record *record)
{
    int rc = lens.snapshot->object && record->kind == RECORD_SHARED ? use_copy(lens, record) : 0;
    return rc < 0 ? rc : record_check(record);
}

int record_find(struct lens lens, struct record_key key, struct record *out_record)
{
    sqlite3_stmt *row;
    int rc = seek(lens, key, out_record, &row);
    if (rc <= 0)
        return rc;
    sqlite3_reset(row);
    rc = record_as_seen(lens, out_record);
    return rc < 0 ? rc : 1;
}

int record_name(struct lens lens, struct record_key key, char **out_name)
{
    *out_name = NULL;
    sqlite3_stmt *row;
    struct record record;
    const char *name;
    int rc = seek(lens, key, &record, &row);
    if (rc <= 0)
        return rc;
    rc = sql_string(row, RECORD_COLUMN_COUNT, &name);
    if (name && !(*out_name = strdup(name)))
        rc = error_no_memory();
    sqlite3_reset(row);
    return rc;
}

int record_locate(struct lens lens, const char *path, size_t size, struct spot *out_spot)
{
    struct spot *spot = out_spot;
    *spot = (struct spot){.key = root_key, .record = {.kind = RECORD_FOLDER, .id = ROOT_FOLDER}};
    int rc = size == 0 ? record_find(lens, root_key, &spot->record) : 1;
    if (rc == 0 || (rc > 0 && !record_is_folder(&spot->record)))
        return catalog_damaged("it has no root");
    for (size_t at = 0; rc >= 0 && at < size; at += spot->key.leaf_size + 1) {
        if (rc == 0)
            return error_set(ENOENT, "there is no folder %.*s", (int)at - 1, path);
        if (!record_is_folder(&spot->record))
            return error_set(ENOTDIR, "%.*s is a file, not a folder", (int)at - 1, path);
        const char *slash = memchr(path + at, '/', size - at);
        spot->moved = max_u64(spot->moved, spot->record.version);
        spot->parent_key = spot->key;
        spot->key = (struct record_key){spot->record.id, path + at,
                                        slash ? (size_t)(slash - path) - at : size - at};
        spot->depth++;
        rc = record_find(lens, spot->key, &spot->record);
    }
    spot->exists = rc > 0;
    return rc < 0 ? rc : 0;
}

int record_lookup(struct lens lens, const char *path, struct spot *out_spot)
{
    int rc = record_locate(lens, path, strlen(path), out_spot);
    if (rc == 0 && !out_spot->exists)
        return error_set(ENOENT, "there is no %s", path);
    return rc == -ENOTDIR ? -ENOENT : rc;
}

static struct attributes attributes_of(const struct folder *folder, const struct record *record)
{
    struct attributes attributes = {.mode = (uint32_t)record->mode,
                                    .uid = (uint32_t)record->uid,
                                    .gid = (uint32_t)record->gid,
                                    .atime_ns = (int64_t)record->atime,
                                    .mtime_ns = (int64_t)record->mtime,
                                    .tag = (uint32_t)record->tag};
    /* A group that may write the arena may change all that is in it, so its mounts say as much. */
    if (folder->mode & S_IWGRP) {
        attributes.gid = folder->gid;
        attributes.mode |= (attributes.mode & S_IRWXU) >> 3;
    }
    return attributes;
}

struct entry record_entry(const struct view *view, const struct record *record, uint64_t moved)
{
    struct entry entry = {
        .folder = record_is_folder(record),
        .read_only = view->snapshot.object != 0 || view->copy_stamps != 0,
        .attributes = attributes_of(&view->arena->folder, record),
        .ctime_ns = (int64_t)record->ctime,
        .version = max_u64(record->version, moved),
        .stamp = record->stamp + view->arena->stamp_base,
        .array_count = record->arrays,
        .size = {record->size[0], record->size[1]},
    };
    if (record->kind == RECORD_SHARED) {
        entry.shared = view->copy_stamps == 0;
        entry.stamp += view->copy_stamps;
        entry.attributes.mtime_ns =
            entry.shared ? clock_now(CLOCK_REALTIME) : (int64_t)view->snapshot.time;
    }
    return entry;
}

static uint64_t object_of(const struct record *record)
{
    return record && !record_is_folder(record) ? record->id : 0;
}

/* Returns 1 if the old row went into history with its reference. */
static int preserve(struct writer *writer, const struct spot *spot)
{
    if (!spot->exists || spot->record.birth >= writer->horizon)
        return 0;
    sqlite3_stmt *copy;
    int rc = start_at(writer->catalog,
                      "INSERT INTO history SELECT parent, leaf, ?3, " RECORD_COLUMNS
                      ", name FROM entries" AT_KEY,
                      spot->key, ARGS(writer->version), &copy);
    if (rc == 0)
        rc = sql_finish_change(copy);
    /* Snapshots have their own copies of shared tensors, and do not keep the memory. */
    return rc < 0 ? rc : spot->record.kind == RECORD_FILE;
}

static int write_row(struct writer *writer, const struct spot *spot, const struct record *record,
                     const char *name)
{
    sqlite3_stmt *statement;
    if (!record) {
        int rc =
            start_at(writer->catalog, "DELETE FROM entries" AT_KEY, spot->key, NO_ARGS, &statement);
        return rc < 0 ? rc : sql_finish_change(statement);
    }
    uint64_t values[RECORD_COLUMN_COUNT];
    memcpy(values, record, sizeof values);
    const char *sql = spot->exists ? "UPDATE entries SET (" RECORD_COLUMNS
                                     ", name) = (" RECORD_VALUES ", coalesce(?18, name))" AT_KEY
                                   : "INSERT INTO entries VALUES (?1, ?2, " RECORD_VALUES ", ?18)";
    int rc = start_at(writer->catalog, sql, spot->key, (struct sql_args){values, COUNT_OF(values)},
                      &statement);
    if (rc < 0)
        return rc;
    sql_bind_string(statement, NAME_PARAMETER, name);
    return sql_finish_change(statement);
}

struct undo_step {
    struct undo_step *earlier;
    uint64_t parent;
    bool existed;
    struct record record;
    char *name;
    char leaf[];
};

static int note_for_undo(struct writer *writer, const struct spot *spot)
{
    struct undo_step *step = calloc(1, sizeof *step + spot->key.leaf_size + 1);
    if (!step)
        return error_no_memory();
    step->earlier = writer->undo->last;
    step->parent = spot->key.parent;
    step->existed = spot->exists;
    step->record = spot->record;
    memcpy(step->leaf, spot->key.leaf, spot->key.leaf_size);
    writer->undo->last = step;
    return record_name(lens_of(writer), spot->key, &step->name);
}

static int replace_at(struct writer *writer, struct spot *spot, const struct record *record,
                      const char *name, uint64_t ctime)
{
    int preserved = preserve(writer, spot);
    if (preserved < 0)
        return preserved;
    if (spot->exists && (!record || record->stamp != spot->record.stamp))
        seal_note_change(&writer->arena->seal, writer->totals.serial, spot->key.parent,
                         spot->key.leaf, spot->key.leaf_size);
    uint64_t gained = object_of(record);
    uint64_t lost = spot->exists && !preserved ? object_of(&spot->record) : 0;
    int rc = gained && gained != lost ? objects_ref(writer, gained) : 0;
    if (rc == 0 && lost && gained != lost)
        rc = objects_unref(writer, lost);

    writer->totals.version = writer->version;
    writer->totals.files += record && !record_is_folder(record);
    writer->totals.files -= spot->exists && !record_is_folder(&spot->record);
    if (record) {
        spot->record = *record;
        spot->record.birth = writer->version;
        spot->record.ctime = ctime;
    }
    if (rc == 0)
        rc = write_row(writer, spot, record ? &spot->record : NULL, name);
    spot->exists = record != NULL;
    return rc;
}

static int replace(struct writer *writer, struct spot *spot, const struct record *record,
                   const char *name)
{
    int rc = writer->undo ? note_for_undo(writer, spot) : 0;
    return rc < 0 ? rc : replace_at(writer, spot, record, name, (uint64_t)writer->now);
}

int record_undo(struct writer *writer)
{
    writer->horizon = ++writer->version;
    int rc = 0;
    for (const struct undo_step *step = writer->undo->last; rc == 0 && step; step = step->earlier) {
        struct spot spot = {.key = {step->parent, step->leaf, strlen(step->leaf)}};
        rc = record_find(lens_of(writer), spot.key, &spot.record);
        spot.exists = rc > 0;
        if (rc >= 0)
            rc = replace_at(writer, &spot, step->existed ? &step->record : NULL, step->name,
                            step->record.ctime);
    }
    return rc;
}

void undo_clear(struct undo *undo)
{
    while (undo->last) {
        struct undo_step *step = undo->last;
        undo->last = step->earlier;
        free(step->name);
        free(step);
    }
}

int record_touch_parent(struct writer *writer, const struct spot *spot)
{
    if (writer->touched_folder == spot->key.parent)
        return 0;
    writer->touched_folder = spot->key.parent;
    struct spot parent = {.key = spot->parent_key, .exists = true};
    int rc = record_find(lens_of(writer), parent.key, &parent.record);
    if (rc <= 0)
        return rc < 0 ? rc : catalog_damaged("it lost a folder");
    struct record touched = parent.record;
    touched.mtime = record_next_mtime(writer, touched.mtime);
    return replace(writer, &parent, &touched, NULL);
}

int record_store(struct writer *writer, struct spot *spot, const struct record *record,
                 const char *name)
{
    bool existed = spot->exists;
    int rc = replace(writer, spot, record, name);
    return rc < 0 || existed == spot->exists ? rc : record_touch_parent(writer, spot);
}
