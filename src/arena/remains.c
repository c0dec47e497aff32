#include "arena/remains.h"

#include "arena/objects.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

void remains_report(const struct remains *remains, bool loss, const char *format, ...)
{
    char message[2 * ERROR_MESSAGE_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    remains->salvage->losses += loss;
    remains->salvage->report(remains->salvage->context, message);
}

/* Each gives objects that may not hold what their names say. */
static const char *const doubts[] = {
    /* Their bytes also belong to something else. */
    "SELECT object FROM (SELECT object, start, stop, lead(start) OVER (ORDER BY start) AS next,"
    " max(stop) OVER (ORDER BY start ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before"
    " FROM (SELECT object, start, start + bytes AS stop FROM arrays WHERE bytes > 0"
    " UNION ALL SELECT 0, start, start + bytes FROM objects WHERE bytes > 0"
    " UNION ALL SELECT 0, start, start + size FROM space"
    " UNION ALL SELECT 0, top, 0x7fffffffffffffff FROM totals))"
    " WHERE object > 0 AND (before > start OR next < stop)",

    /* More rows claim them than they know of. */
    "SELECT id FROM (SELECT id, count(*) AS claims FROM (" OBJECT_REFERENCES ") GROUP BY id)"
    " JOIN objects USING (id) WHERE claims > max(refs, 1)",
};

static int find_doubtful(struct remains *remains)
{
    struct catalog *catalog;
    int rc = connections_read(&remains->arena->pool, &catalog);
    if (rc < 0)
        return rc;
    remains_report(
        remains, false,
        "the catalog has no checksums, as when the first release wrote to it last, so damage "
        "that leaves it consistent cannot be found");
    for (size_t i = 0; rc == 0 && i < COUNT_OF(doubts); i++) {
        sqlite3_stmt *rows;
        uint64_t object;
        rc = sql_start(catalog, doubts[i], NO_ARGS, &rows);
        while (rc == 0 && (rc = sql_step(rows, INTO(object))) > 0)
            rc = object <= remains->totals.objects ? lease_set_add(&remains->doubtful, object) : 0;
        if (rc == -EIO)
            remains_report(remains, false, "cannot compare its rows: %s", npyfs_last_error());
        rc = rc == -EIO ? 0 : rc;
    }
    connections_give(&remains->arena->pool, catalog);
    return rc;
}

static int load(struct remains *remains, unsigned flags, struct image_findings *out_findings)
{
    return arena_load(remains->arena, IMAGE_REPAIR | flags, out_findings, &remains->totals);
}

/* What is left of the log may be older than the catalog proper, which is then whole without it. */
static int fall_back(struct remains *remains)
{
    const struct seal *seal = &remains->arena->seal;
    int rc = 0;
    if (!seal_vouches_for_state(seal, remains->totals.serial))
        rc = load(remains, IMAGE_WITHOUT_LOG, &(struct image_findings){0});
    if (rc == 0 && !seal_vouches_for_state(seal, remains->totals.serial))
        rc = catalog_damaged("it has lost its last commits, and there is no telling which tensors "
                             "those replaced");
    if (rc < 0)
        return rc;
    remains->outdated = true;
    remains_report(remains, true,
                   "the commits after version %" PRIu64 " are lost, with the names that they made",
                   remains->totals.version);
    return 0;
}

static int examine(struct remains *remains)
{
    struct seal *seal = &remains->arena->seal;
    struct image_findings findings;
    int rc = load(remains, 0, &findings);
    if (rc < 0)
        return rc;
    if (findings.repairs > 0)
        remains_report(remains, false, "mended %" PRIu64 " flipped bit%s in the copy",
                       findings.repairs, findings.repairs == 1 ? "" : "s");
    if (remains->totals.serial < seal_last_serial(seal) ||
        (findings.log_is_broken && !seal_is_unbroken(seal)))
        rc = fall_back(remains);
    else if (!seal_is_complete(seal) && remains->totals.files > 0)
        rc = find_doubtful(remains);
    return rc < 0 ? rc : leases_repair(&remains->arena->leases, remains->totals.objects);
}

int remains_open(struct remains *remains, const char *path, struct salvage *salvage)
{
    *remains = (struct remains){.salvage = salvage};
    const npyfs_options options = {.struct_size = sizeof options};
    int rc = arena_attach(path, &options, FOLDER_DAMAGED, &remains->arena);
    if (rc == 0 && (rc = examine(remains)) < 0)
        return error_prefix(rc, "%s", path);
    return rc;
}

void remains_close(struct remains *remains)
{
    lease_set_deinit(&remains->doubtful);
    npyfs_arena_close(remains->arena);
}
