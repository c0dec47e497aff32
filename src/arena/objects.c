#include "arena/objects.h"

#include "arena/snapshot.h"
#include "arena/space.h"

#include <inttypes.h>

struct object {
    uint64_t id;
    uint64_t state;
    uint64_t refs;
    uint64_t hold;
    uint64_t start;
    uint64_t bytes;
    uint64_t backed;
};

static int check_number(const struct writer *writer, uint64_t object)
{
    if (object > 0 && object <= writer->totals.objects)
        return 0;
    return catalog_damaged("found object %" PRIu64 ", expected 1 to %" PRIu64, object,
                           writer->totals.objects);
}

/* The first object in a state whose number is above `after`. Returns 1 or 0. */
static int next_in(struct writer *writer, enum object_state state, uint64_t after, uint64_t *out_id)
{
    int rc = sql_row(writer->catalog,
                     "SELECT id FROM objects WHERE state > 0 AND state = ? AND id > ?"
                     " ORDER BY id LIMIT 1",
                     ARGS(state, after), INTO(*out_id));
    if (rc <= 0)
        return rc;
    rc = *out_id > after ? check_number(writer, *out_id)
                         : catalog_damaged("its objects are out of order");
    return rc < 0 ? rc : 1;
}

int objects_new(struct writer *writer, uint64_t start, uint64_t bytes, bool backed,
                uint64_t *out_object)
{
    int rc = next_in(writer, OBJECT_FREE, 0, out_object);
    if (rc > 0)
        return sql_change(writer->catalog,
                          "UPDATE objects SET state = 2, start = ?, bytes = ?, backed = ?"
                          " WHERE id = ? AND state = 3",
                          ARGS(start, bytes, backed, *out_object));
    if (rc == 0)
        rc = leases_extend(&writer->arena->leases, writer->totals.objects + 1);
    if (rc < 0)
        return rc;
    *out_object = ++writer->totals.objects;
    return sql_change(writer->catalog, "INSERT INTO objects VALUES (?, 2, 0, 0, ?, ?, ?)",
                      ARGS(*out_object, start, bytes, backed));
}

int objects_narrow(struct writer *writer, uint64_t object, uint64_t start, uint64_t bytes)
{
    return sql_change(writer->catalog,
                      "UPDATE objects SET start = ?, bytes = ?, backed = 1 WHERE id = ?",
                      ARGS(start, bytes, object));
}

int objects_disown(struct writer *writer, uint64_t object, uint64_t start)
{
    return sql_change(writer->catalog,
                      "UPDATE objects SET start = 0, bytes = 0 WHERE id = ? AND start = ?",
                      ARGS(object, start));
}

int objects_ref(struct writer *writer, uint64_t object)
{
    return sql_change(writer->catalog,
                      "UPDATE objects SET refs = refs + 1, state = 0 WHERE id = ? AND state < 3",
                      ARGS(object));
}

int objects_unref(struct writer *writer, uint64_t object)
{
    return sql_change(
        writer->catalog,
        "UPDATE objects SET refs = refs - 1, state = (refs = 1) WHERE id = ? AND refs > 0",
        ARGS(object));
}

int objects_add_hold(struct writer *writer, uint64_t object)
{
    uint64_t hold;
    int rc = objects_new(writer, 0, 0, false, &hold);
    if (rc == 0)
        rc = objects_ref(writer, hold);
    return rc < 0 ? rc
                  : sql_change(writer->catalog, "UPDATE objects SET hold = ? WHERE id = ?",
                               ARGS(hold, object));
}

int objects_find_hold(struct writer *writer, uint64_t object, uint64_t *out_hold)
{
    *out_hold = 0;
    int rc = sql_row(writer->catalog, "SELECT hold FROM objects WHERE id = ?", ARGS(object),
                     INTO(*out_hold));
    return rc < 0 ? rc : check_number(writer, *out_hold);
}

/* Returns 1 if it had any. */
static int free_arrays(struct writer *writer, uint64_t object)
{
    sqlite3_stmt *arrays;
    struct extent array;
    bool any = false;
    int rc = sql_start(writer->catalog, "SELECT start, bytes FROM arrays WHERE object = ?",
                       ARGS(object), &arrays);
    while (rc == 0 && (rc = sql_step(arrays, INTO(array))) > 0) {
        any = true;
        rc = space_give(writer, array.start, array.size, true);
    }
    if (rc == 0 && any)
        rc = sql_run(writer->catalog, "DELETE FROM arrays WHERE object = ?", ARGS(object));
    return rc < 0 ? rc : any;
}

static int free_object(struct writer *writer, const struct object *object)
{
    writer->frees_left--;
    int rc = space_give(writer, object->start, object->bytes, object->backed);
    if (rc == 0)
        rc = free_arrays(writer, object->id);
    if (rc == 0)
        rc = snapshot_forget(writer, object->id);
    if (rc >= 0 && object->hold)
        rc = objects_unref(writer, object->hold);
    if (rc < 0)
        return rc;
    return sql_change(writer->catalog,
                      "UPDATE objects SET state = 3, hold = 0, start = 0, bytes = 0 WHERE id = ?",
                      ARGS(object->id));
}

/* Frees an object that is in `state` and not leased. A retired one that is leased has to wait. */
static int examine(struct writer *writer, uint64_t id, enum object_state state)
{
    if (leases_probe(&writer->arena->leases, &writer->probe, id)) {
        if (state == OBJECT_WAITING)
            return 0;
        return sql_change(writer->catalog,
                          "UPDATE objects SET state = 2 WHERE id = ? AND state = 1", ARGS(id));
    }
    struct object object = {0};
    int rc = sql_row(writer->catalog,
                     "SELECT id, state, refs, hold, start, bytes, backed FROM objects WHERE id = ?",
                     ARGS(id), INTO(object));
    if (rc >= 0 && (object.state != state || object.refs != 0))
        rc = catalog_damaged("object %" PRIu64 " is both used and unused", id);
    return rc < 0 ? rc : free_object(writer, &object);
}

/* Also takes those that the freeing of a snapshot retires: only its readers could find them. */
static int sweep_retired(struct writer *writer)
{
    uint64_t id;
    int rc = 0;
    while (writer->frees_left > 0 && (rc = next_in(writer, OBJECT_RETIRED, 0, &id)) > 0)
        if ((rc = examine(writer, id, OBJECT_RETIRED)) < 0)
            break;
    return rc;
}

/* Examines waiting objects above `after`, up to `last`, while `probes` last. */
static int sweep_waiting(struct writer *writer, uint64_t after, uint64_t last, uint64_t *probes)
{
    for (uint64_t id = after; *probes > 0 && writer->frees_left > 0 && id < last;) {
        int rc = next_in(writer, OBJECT_WAITING, id, &id);
        if (rc <= 0 || id > last)
            return rc < 0 ? rc : 0;
        if ((rc = examine(writer, id, OBJECT_WAITING)) < 0)
            return rc;
        if (--*probes == 0)
            writer->totals.cursor = id;
    }
    return 0;
}

int objects_sweep(struct writer *writer, uint64_t probes)
{
    writer->arena->leases.board->sweeps++;
    uint64_t cursor = min_u64(writer->totals.cursor, writer->totals.objects);
    int rc = sweep_waiting(writer, cursor, writer->totals.objects, &probes);
    if (rc == 0)
        rc = sweep_waiting(writer, 0, cursor, &probes);
    return rc < 0 ? rc : sweep_retired(writer);
}

int objects_collect(struct writer *writer, uint64_t object)
{
    int rc = check_number(writer, object);
    if (rc == 0)
        rc = objects_is_unused(writer->catalog, object);
    if (rc > 0)
        rc = examine(writer, object, OBJECT_WAITING);
    return rc < 0 ? rc : sweep_retired(writer);
}

int objects_is_unused(struct catalog *catalog, uint64_t object)
{
    return sql_row(catalog, "SELECT 1 FROM objects WHERE id = ? AND state IN (1, 2)", ARGS(object),
                   NULL, 0);
}

int objects_any_unused(struct catalog *catalog)
{
    return sql_row(catalog, "SELECT 1 FROM objects WHERE state > 0 AND state < 3 LIMIT 1", NO_ARGS,
                   NULL, 0);
}

int objects_audit(struct catalog *catalog)
{
    uint64_t object;
    int rc = objects_any_unused(catalog);
    if (rc > 0)
        rc = sql_row(catalog,
                     "SELECT id FROM (" OBJECT_REFERENCES ") WHERE id IN"
                     " (SELECT id FROM objects WHERE state > 0 AND state < 3) LIMIT 1",
                     NO_ARGS, INTO(object));
    if (rc <= 0)
        return rc;
    return catalog_damaged("object %" PRIu64 " is both in use and due to be freed; `npyfs salvage` "
                           "copies what is sound",
                           object);
}

int objects_reclaimable(npyfs_arena *arena, struct catalog *catalog, uint64_t *out_bytes)
{
    struct probe probe = {0};
    struct {
        uint64_t id, bytes;
    } unused;
    sqlite3_stmt *rows;
    *out_bytes = 0;
    int rc = sql_start(catalog,
                       "SELECT id, bytes + (SELECT total(bytes) FROM arrays WHERE object = id)"
                       " FROM objects WHERE state > 0 AND state < 3",
                       NO_ARGS, &rows);
    while (rc == 0 && (rc = sql_step(rows, INTO(unused))) > 0 &&
           (rc = leases_verify(&arena->leases, unused.id)) == 0)
        *out_bytes += leases_probe(&arena->leases, &probe, unused.id) ? 0 : unused.bytes;
    return rc;
}
