#include "arena/check.h"

#include "arena/array.h"
#include "arena/fork.h"
#include "arena/list.h"
#include "arena/objects.h"
#include "arena/space.h"

#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct checker {
    npyfs_arena *arena;
    struct catalog *catalog;
    struct totals totals;
    uint64_t reached; /* entries, from the root */
    struct gathered faults;
};

PRINTF_LIKE(2) static int fault(struct checker *checker, const char *format, ...)
{
    char message[2 * ERROR_MESSAGE_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    return gathered_add(&checker->faults, message, NULL, &(struct entry){0});
}

/* Damage that stops one part of the check is a fault, and the other parts go on. */
static int absorb(struct checker *checker, const char *where, int rc)
{
    return rc == -EIO ? fault(checker, "%s: %s", where, npyfs_last_error()) : rc;
}

/* Each row that one of these gives is a fault, in words. */
static const char *const rules[] = {
    "SELECT integrity_check FROM pragma_integrity_check(20) WHERE integrity_check != 'ok'",

    "SELECT printf('object %d counts %d references, but has %d', id, sum(refs), sum(found))"
    " FROM (SELECT id, refs, 0 AS found FROM objects UNION ALL SELECT id, 0, 1 FROM "
    "(" OBJECT_REFERENCES ")) GROUP BY id HAVING sum(refs) != sum(found)",

    "SELECT printf('object %d is in state %d with %d references and %d bytes', id, state, refs,"
    " bytes) FROM objects WHERE state NOT IN (0, 1, 2, 3) OR (state = 0) != (refs > 0)"
    " OR (bytes != 0 AND state != 2)",

    "SELECT printf('found %d objects up to number %d, expected %d', n, last, objects) FROM totals,"
    " (SELECT count(*) AS n, coalesce(max(id), 0) AS last FROM objects)"
    " WHERE n != objects OR last != objects",

    "SELECT printf('found arrays of object %d, which is free', object) FROM arrays WHERE NOT EXISTS"
    " (SELECT 1 FROM objects WHERE id = object AND state < 3) GROUP BY object",

    "SELECT printf('found %d files, expected %d', n, files) FROM totals,"
    " (SELECT count(*) AS n FROM entries WHERE kind < 2) WHERE n != files",

    "SELECT printf('%s is newer than the last commit or stamp', leaf) FROM entries AS e, totals"
    " AS t WHERE max(e.birth, e.version) > t.version OR e.stamp > t.serial",

    "SELECT printf('the shared tensor %s has no hold', leaf) FROM entries WHERE kind = 1"
    " AND NOT EXISTS (SELECT 1 FROM objects WHERE objects.id = entries.id AND hold > 0)",

    "SELECT printf('no snapshot sees the old version of %s', leaf) FROM history WHERE NOT EXISTS"
    " (SELECT 1 FROM snapshots WHERE snapshots.version >= birth AND snapshots.version < death)",

    "SELECT printf('the snapshot %s is impossible', name) FROM snapshots AS s, totals AS t"
    " WHERE s.version > t.version OR NOT EXISTS"
    " (SELECT 1 FROM objects WHERE id = object AND state < 3)",

    "SELECT printf('the snapshot %s has no copy of %s', s.name, leaf) FROM snapshots AS s,"
    " (SELECT leaf, stamp, birth, 0x7fffffffffffffff AS death FROM entries WHERE kind = 1"
    " UNION ALL SELECT leaf, stamp, birth, death FROM history WHERE kind = 1) AS e"
    " WHERE s.version >= birth AND s.version < death AND NOT EXISTS"
    " (SELECT 1 FROM copies WHERE snapshot = s.object AND shared = e.stamp)",

    "SELECT printf('object %d is a copy for a snapshot that is gone', object) FROM copies"
    " WHERE NOT EXISTS (SELECT 1 FROM snapshots WHERE snapshots.object = snapshot)",
};

static int check_rule(struct checker *checker, const char *sql)
{
    sqlite3_stmt *rows;
    const char *message;
    int rc = sql_start(checker->catalog, sql, NO_ARGS, &rows);
    while (rc == 0 && (rc = sql_step(rows, NULL, 0)) > 0 &&
           (rc = sql_string(rows, 0, &message)) == 0)
        rc = fault(checker, "catalog: %s", message ? message : "NULL");
    return rc;
}

static int check_file(struct checker *checker, const struct record *file)
{
    int rc = 0;
    for (uint64_t position = 0; rc == 0 && position < file->arrays; position++) {
        struct array_row row;
        struct layout layout;
        void *data;
        rc = array_read(checker->catalog, file, position, &row, &layout);
        if (rc < 0)
            break;
        dtype_release(layout.dtype);
        rc = heap_map(&checker->arena->heap, row.start, row.bytes, false, &data);
    }
    return rc;
}

static int check_entry(void *context, const struct listed_record *listed)
{
    struct checker *checker = context;
    checker->reached++;
    return absorb(checker, listed->path, check_file(checker, &listed->record));
}

static int check_tree(struct checker *checker)
{
    struct lens lens = {checker->catalog, &checker->arena->present.snapshot};
    struct spot root;
    uint64_t count = 0;
    checker->reached = 1;
    int rc = record_lookup(lens, "", &root);
    if (rc == 0)
        rc = list_records(lens, "", &root, true, check_entry, checker);
    if (rc == 0)
        rc = sql_row(checker->catalog, "SELECT count(*) FROM entries", NO_ARGS, INTO(count));
    if (rc < 0 || count == checker->reached)
        return rc < 0 ? rc : 0;
    return fault(checker, "tree: found %" PRIu64 " entries from the root, expected %" PRIu64,
                 checker->reached, count);
}

/* Old versions, and the copies of shared tensors, which have those tensors' sizes. */
static int check_history(struct checker *checker)
{
    struct {
        struct record record;
        uint64_t object;
    } row;
    sqlite3_stmt *rows;
    const char *leaf;
    int rc = sql_start(checker->catalog,
                       "SELECT " RECORD_COLUMNS ", id, leaf FROM history WHERE kind != 1 UNION ALL"
                       " SELECT " RECORD_COLUMNS ", object, leaf FROM"
                       " (SELECT shared, object FROM copies) JOIN"
                       " (SELECT " RECORD_COLUMNS ", leaf FROM entries WHERE kind = 1 UNION"
                       " SELECT " RECORD_COLUMNS ", leaf FROM history WHERE kind = 1)"
                       " ON stamp = shared GROUP BY object",
                       NO_ARGS, &rows);
    while (rc == 0 && (rc = sql_step(rows, INTO(row))) > 0 &&
           (rc = sql_string(rows, RECORD_COLUMN_COUNT + 1, &leaf)) == 0) {
        char where[NAME_MAX + 32];
        snprintf(where, sizeof where, "%s in a snapshot", leaf ? leaf : "NULL");
        row.record.id = row.object;
        rc = record_check(&row.record);
        rc = absorb(checker, where, rc < 0 ? rc : check_file(checker, &row.record));
    }
    return rc;
}

struct tile {
    uint64_t start;
    uint64_t size;
    uint64_t use;
};

enum {
    TILE_COLD,
    TILE_WARM,
    TILE_USED
};

static int check_joint(struct checker *checker, const struct tile *last, const struct tile *next)
{
    uint64_t end = last->start + last->size;
    if (next->start > end)
        return fault(checker, "heap: %" PRIu64 " bytes at %" PRIu64 " are neither used nor free",
                     next->start - end, end);
    if (next->start < end)
        return fault(checker, "heap: the extents at %" PRIu64 " and %" PRIu64 " overlap",
                     last->start, next->start);
    if (next->use == last->use && next->use != TILE_USED)
        return fault(checker, "heap: the free extents that meet at %" PRIu64 " are not merged",
                     end);
    return 0;
}

/* From the reserve to the top, every byte is in exactly one extent. */
static int check_tiling(struct checker *checker)
{
    const struct totals *totals = &checker->totals;
    struct tile last = {0, HEAP_RESERVE, TILE_USED}, tile;
    uint64_t used = 0, warm = 0;
    sqlite3_stmt *rows;
    int rc = sql_start(checker->catalog,
                       "SELECT start, size, warm != 0 FROM space UNION ALL"
                       " SELECT start, bytes, 2 FROM arrays WHERE bytes != 0 UNION ALL"
                       " SELECT start, bytes, 2 FROM objects WHERE bytes != 0 ORDER BY 1",
                       NO_ARGS, &rows);
    while (rc == 0 && (rc = sql_step(rows, INTO(tile))) > 0) {
        used += tile.use == TILE_USED ? tile.size : 0;
        warm += tile.use == TILE_WARM ? tile.size : 0;
        tile.size = tile.use == TILE_USED ? space_extent_size(tile.size) : tile.size;
        rc = check_joint(checker, &last, &tile);
        last = tile;
    }
    if (rc == 0)
        rc = check_joint(checker, &last, &(struct tile){totals->top, 0, TILE_COLD});
    if (rc == 0 && (used != totals->used || warm != totals->warm))
        rc = fault(checker,
                   "heap: found %" PRIu64 " bytes used and %" PRIu64 " warm, expected %" PRIu64
                   " and %" PRIu64,
                   used, warm, totals->used, totals->warm);
    return rc;
}

static int check_all(struct checker *checker)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < COUNT_OF(rules); i++)
        rc = absorb(checker, "catalog", check_rule(checker, rules[i]));
    if (rc == 0)
        rc = absorb(checker, "tree", check_tree(checker));
    if (rc == 0)
        rc = absorb(checker, "snapshots", check_history(checker));
    if (rc == 0 && (rc = totals_read(checker->catalog, &checker->totals)) < 0)
        return absorb(checker, "catalog", rc);
    if (rc == 0)
        rc = absorb(checker, "heap", check_tiling(checker));
    if (rc == 0)
        rc = absorb(checker, "leases",
                    leases_verify(&checker->arena->leases, checker->totals.objects));
    return rc;
}

static int check_image(struct checker *checker, const struct image *image)
{
    int rc = 0;
    if (image->damaged_pages > 0)
        rc = fault(checker, "catalog: %" PRIu64 " of its pages do not match their checksums",
                   image->damaged_pages);
    struct connections pool;
    fork_open_pool(checker->arena, &pool, image);
    if (rc == 0 && (rc = connections_read(&pool, &checker->catalog)) == 0) {
        rc = check_all(checker);
        connections_give(&pool, checker->catalog);
    }
    fork_close_pool(checker->arena, &pool);
    return rc;
}

/* It works on an image, since a transaction this long would keep writers from emptying the log. */
int arena_check(npyfs_provider *provider, npyfs_visit_fn *report, void *context)
{
    struct checker checker = {.arena = view_of(provider)->arena};
    struct image image = {0};
    int rc = connections_copy(&checker.arena->pool, &image);
    if (rc == 0)
        rc = check_image(&checker, &image);
    image_free(&image);
    int count = (int)min_u64(checker.faults.count, INT_MAX);
    rc = gathered_finish(&checker.faults, rc, visit_path_only,
                         &(struct path_visitor){report, context});
    return rc < 0 ? rc : count;
}
