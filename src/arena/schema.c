#include "arena/schema.h"

#include "arena/heap.h"
#include "arena/leases.h"
#include "base/clock.h"

#include <string.h>
#include <unistd.h>

#define TOTALS_COLUMNS "version, serial, objects, capacity, used, warm, top, files, cursor"

_Static_assert(CATALOG_PAGE == 2048, "the schema spells the page size");

static const char schema[] =
    "PRAGMA page_size = 2048;"
    "PRAGMA journal_mode = WAL;"
    "BEGIN;"
    "CREATE TABLE totals (" TOTALS_COLUMNS ");"
    "CREATE TABLE binding (store);"
    "CREATE TABLE entries (parent, leaf, " RECORD_COLUMNS ", name,"
    " PRIMARY KEY (parent, leaf)) WITHOUT ROWID;"
    "CREATE INDEX shared_entries ON entries (id) WHERE kind = 1;"
    "CREATE TABLE history (parent, leaf, death, " RECORD_COLUMNS ", name,"
    " PRIMARY KEY (parent, leaf, death)) WITHOUT ROWID;"
    "CREATE INDEX history_by_death ON history (death, birth);"
    "CREATE TABLE objects (id INTEGER PRIMARY KEY, state, refs, hold, start, bytes, backed);"
    "CREATE INDEX unused_objects ON objects (state) WHERE state > 0;"
    "CREATE TABLE arrays (object, position, start, bytes, wide_offset, raw_offset, header_size,"
    " fortran, dtype, shape, PRIMARY KEY (object, position)) WITHOUT ROWID;"
    "CREATE TABLE space (start INTEGER PRIMARY KEY, size, warm);"
    "CREATE INDEX space_by_size ON space (warm, size);"
    "CREATE TABLE snapshots (object INTEGER PRIMARY KEY, version, stamp, time, name UNIQUE);"
    "CREATE INDEX snapshots_by_version ON snapshots (version);"
    "CREATE TABLE copies (snapshot, shared, object, stamp,"
    " PRIMARY KEY (snapshot, shared)) WITHOUT ROWID;";

int schema_create(struct catalog *catalog, uint64_t capacity)
{
    int rc = sql_script(catalog, schema);
    if (rc == 0)
        rc = sql_run(catalog, "INSERT INTO totals VALUES (0, ?, 0, ?, 0, 0, ?, 0, 0)",
                     ARGS(ROOT_FOLDER, capacity, HEAP_RESERVE));
    if (rc == 0)
        rc = sql_run(
            catalog,
            "INSERT INTO entries VALUES"
            " (0, x'', 0, 2, ?1, 0, ?1, 0, 0, 0, ?2, ?3, ?4, 0, ?5, ?5, ?5, NULL)",
            ARGS(ROOT_FOLDER, 0755, geteuid(), getegid(), (uint64_t)clock_now(CLOCK_REALTIME)));
    if (rc == 0)
        rc = sql_run(catalog, "COMMIT", NO_ARGS);
    if (rc == 0)
        catalog_fold_log(catalog, true);
    return rc;
}

int totals_read(struct catalog *catalog, struct totals *out_totals)
{
    struct totals totals;
    int rc = sql_row(catalog, "SELECT " TOTALS_COLUMNS " FROM totals", NO_ARGS, INTO(totals));
    if (rc <= 0)
        return rc < 0 ? rc : catalog_damaged("it has no totals");
    if ((totals.version | totals.serial | totals.used | totals.files | totals.top) >= HEAP_LIMIT ||
        totals.capacity > INT64_MAX || totals.objects >= LEASES_MAX_OBJECTS ||
        totals.top < HEAP_RESERVE || totals.top % HEAP_PAGE != 0 || totals.warm > totals.top)
        return catalog_damaged("its totals are impossible");
    *out_totals = totals;
    return 0;
}

int totals_write(struct catalog *catalog, const struct totals *totals)
{
    uint64_t values[sizeof *totals / sizeof(uint64_t)];
    memcpy(values, totals, sizeof values);
    return sql_change(catalog, "UPDATE totals SET (" TOTALS_COLUMNS ") = (?,?,?,?,?,?,?,?,?)",
                      (struct sql_args){values, COUNT_OF(values)});
}
