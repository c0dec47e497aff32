#include "arena/list.h"

#include "base/grow.h"
#include "provider/name.h"

#include <stdlib.h>
#include <string.h>

/* With many snapshots a leaf has many rows, and past this number it is quicker to look it up. */
#define ROWS_WORTH_A_LOOKUP 8

/* The columns of a listing's rows, after those of the record. */
enum {
    NAME_COLUMN = RECORD_COLUMN_COUNT,
    LEAF_COLUMN,
    DEATH_COLUMN
};

struct listing_walk {
    struct lens lens;
    bool deep;
    listed_fn *visit;
    void *context;
    struct text path;
};

/* A position in one folder. It outlasts the statement, which the folders below use as well. */
struct cursor {
    uint64_t folder;
    char leaf[NAME_MAX + 1];
    sqlite3_stmt *rows; /* NULL unless it is on the row of `leaf` */
    char *name;
};

/* Moves on to the leaf in a column of the present row. */
static int advance(struct cursor *cursor, sqlite3_stmt *row, int column)
{
    const char *leaf;
    int rc = sql_string(row, column, &leaf);
    if (rc < 0)
        return rc;
    if (!leaf || strlen(leaf) > NAME_MAX || strchr(leaf, '/') || !path_is_valid(leaf) ||
        strcmp(leaf, cursor->leaf) <= 0)
        return catalog_damaged("found an impossible file name, or names out of order");
    memcpy(cursor->leaf, leaf, strlen(leaf) + 1);
    return 0;
}

static int start_after(struct catalog *catalog, const char *sql, const struct cursor *cursor,
                       sqlite3_stmt **out_rows)
{
    int rc = sql_start(catalog, sql, ARGS(cursor->folder), out_rows);
    if (rc == 0)
        sql_bind_string(*out_rows, 2, cursor->leaf);
    return rc;
}

/* Both return 1 for a child, or 0 at the end. */
static int next_present(struct lens lens, struct cursor *cursor, struct listed_record *listed)
{
    int rc = cursor->rows ? 0
                          : start_after(lens.catalog,
                                        "SELECT " RECORD_COLUMNS ", name, leaf FROM entries"
                                        " WHERE parent = ? AND leaf > ? ORDER BY leaf",
                                        cursor, &cursor->rows);
    if (rc < 0 || (rc = sql_step(cursor->rows, INTO(listed->record))) <= 0)
        return rc;
    rc = advance(cursor, cursor->rows, LEAF_COLUMN);
    if (rc == 0)
        rc = record_check(&listed->record);
    if (rc == 0)
        rc = sql_string(cursor->rows, NAME_COLUMN, &listed->name);
    return rc < 0 ? rc : 1;
}

/* Looks the present row's leaf up, which passes over however many other rows that has. */
static int look_up_row(struct lens lens, struct cursor *cursor, struct listed_record *listed)
{
    sqlite3_stmt *row = cursor->rows;
    cursor->rows = NULL;
    const char *leaf;
    int rc = sql_string(row, LEAF_COLUMN, &leaf);
    if (rc < 0 || (leaf && strcmp(leaf, cursor->leaf) == 0))
        return rc; /* It has been listed. */
    rc = advance(cursor, row, LEAF_COLUMN);
    struct record_key key = {cursor->folder, cursor->leaf, strlen(cursor->leaf)};
    if (rc < 0 || (rc = record_find(lens, key, &listed->record)) <= 0)
        return rc;
    free(cursor->name);
    rc = record_name(lens, key, &cursor->name);
    listed->name = cursor->name;
    return rc < 0 ? rc : 1;
}

static int take_row(struct lens lens, struct cursor *cursor, struct listed_record *listed)
{
    sql_numbers(cursor->rows, INTO(listed->record));
    int rc = advance(cursor, cursor->rows, LEAF_COLUMN);
    if (rc == 0)
        rc = record_as_seen(lens, &listed->record);
    if (rc == 0)
        rc = sql_string(cursor->rows, NAME_COLUMN, &listed->name);
    return rc < 0 ? rc : 1;
}

/* Merges the folder's present rows with its old ones, and takes those that the snapshot sees. */
static int next_past(struct lens lens, struct cursor *cursor, struct listed_record *listed)
{
    sqlite3_int64 version = (sqlite3_int64)lens.snapshot->version;
    for (int unseen = 0;;) {
        int rc = cursor->rows
                     ? 0
                     : start_after(lens.catalog,
                                   "SELECT " RECORD_COLUMNS ", name, leaf, death FROM history"
                                   " WHERE parent = ?1 AND leaf > ?2 UNION ALL"
                                   " SELECT " RECORD_COLUMNS
                                   ", name, leaf, 0x7fffffffffffffff FROM entries"
                                   " WHERE parent = ?1 AND leaf > ?2 ORDER BY leaf",
                                   cursor, &cursor->rows);
        if (rc < 0 || (rc = sql_step(cursor->rows, NULL, 0)) <= 0)
            return rc;
        if (sqlite3_column_int64(cursor->rows, 0) <= version &&
            sqlite3_column_int64(cursor->rows, DEATH_COLUMN) > version)
            return take_row(lens, cursor, listed);
        if (++unseen % ROWS_WORTH_A_LOOKUP == 0 && (rc = look_up_row(lens, cursor, listed)) != 0)
            return rc;
    }
}

static int walk_folder(struct listing_walk *walk, const struct listed_record *folder)
{
    /* This also ends the walk of a tree that damage has made into a ring. */
    if (folder->depth > NAME_MAX_DEPTH)
        return catalog_damaged("its folders are more than %d deep", NAME_MAX_DEPTH);
    int (*next)(struct lens, struct cursor *, struct listed_record *) =
        walk->lens.snapshot->object ? next_past : next_present;
    struct cursor cursor = {.folder = folder->record.id};
    struct listed_record child = {.depth = folder->depth + 1,
                                  .moved = max_u64(folder->moved, folder->record.version)};
    size_t folder_size = walk->path.size;
    int rc;
    while ((rc = next(walk->lens, &cursor, &child)) > 0) {
        text_truncate(&walk->path, folder_size);
        text_add_string(&walk->path, folder_size ? "/" : "");
        text_add_string(&walk->path, cursor.leaf);
        child.path = walk->path.data;
        rc = walk->path.failed ? error_no_memory() : walk->visit(walk->context, &child);
        if (rc == 0 && walk->deep && record_is_folder(&child.record)) {
            cursor.rows = NULL;
            rc = walk_folder(walk, &child);
        }
        if (rc != 0)
            break;
    }
    free(cursor.name);
    return rc;
}

int list_records(struct lens lens, const char *path, const struct spot *spot, bool deep,
                 listed_fn *visit, void *context)
{
    struct listing_walk walk = {lens, deep, visit, context, {0}};
    text_add_string(&walk.path, path);
    int rc =
        walk_folder(&walk, &(struct listed_record){.moved = spot->moved, .record = spot->record});
    text_deinit(&walk.path);
    return rc;
}

int gathered_add(struct gathered *gathered, const char *path, const char *name,
                 const struct entry *entry)
{
    int rc = grow(&gathered->entries, &gathered->capacity, gathered->count + 1);
    if (rc < 0)
        return rc;
    gathered->entries[gathered->count++] = (struct gathered_entry){*entry, name != NULL};
    text_add(&gathered->strings, path, strlen(path) + 1);
    if (name)
        text_add(&gathered->strings, name, strlen(name) + 1);
    return text_status(&gathered->strings);
}

int gathered_finish(struct gathered *gathered, int rc, entry_fn *visit, void *context)
{
    const char *path = gathered->strings.data;
    for (size_t i = 0; rc == 0 && i < gathered->count; i++) {
        const char *name = gathered->entries[i].named ? path + strlen(path) + 1 : NULL;
        rc = visit(context, path, name, &gathered->entries[i].entry);
        path = name ? name + strlen(name) + 1 : path + strlen(path) + 1;
    }
    free(gathered->entries);
    text_deinit(&gathered->strings);
    return rc;
}

int visit_path_only(void *context, const char *path, const char *name, const struct entry *entry)
{
    (void)name;
    (void)entry;
    const struct path_visitor *visitor = context;
    return visitor->visit(visitor->context, path);
}

struct listing {
    const struct view *view;
    bool of_root;
    struct gathered gathered;
};

static int gather(void *context, const struct listed_record *listed)
{
    struct listing *listing = context;
    if (listing->of_root && path_within(listed->path, ARENA_HIDDEN))
        return 0;
    struct entry entry = record_entry(listing->view, &listed->record, listed->moved);
    return gathered_add(&listing->gathered, listed->path, listed->name, &entry);
}

int arena_list(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
               void *context)
{
    struct view *view = view_of(provider);
    struct lens lens = {.snapshot = &view->snapshot};
    struct listing listing = {.view = view, .of_root = !*folder};
    int rc = connections_read(view->pool, &lens.catalog);
    if (rc < 0)
        return rc;
    struct spot spot;
    rc = record_lookup(lens, folder, &spot);
    if (rc == 0 && !record_is_folder(&spot.record))
        rc = error_set(ENOTDIR, "%s is a file, not a folder", folder);
    if (rc == 0)
        rc = list_records(lens, folder, &spot, deep, gather, &listing);
    connections_give(view->pool, lens.catalog);
    return gathered_finish(&listing.gathered, rc, visit, context);
}
