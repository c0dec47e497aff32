/*
 * Objects: whatever can be leased. Those are a file's arrays, a draft, a snapshot, and a job's hold
 * on a shared tensor. Their numbers are reused, so that they can index the lease file.
 */
#ifndef ARENA_OBJECTS_H
#define ARENA_OBJECTS_H

#include "arena/writer.h"

/* Part of the format, and spelled as numbers in SQL. */
enum object_state {
    OBJECT_USED = 0,    /* the catalog refers to it */
    OBJECT_RETIRED = 1, /* its last reference went since the last sweep */
    OBJECT_WAITING = 2, /* nothing refers to it, but it may be leased */
    OBJECT_FREE = 3,
};

/* A query that gives an object's `id` once for each row that refers to it. */
#define OBJECT_REFERENCES                                                                          \
    "SELECT id FROM entries WHERE kind < 2 AND id > 0 UNION ALL"                                   \
    " SELECT id FROM history WHERE kind = 0 AND id > 0 UNION ALL"                                  \
    " SELECT object FROM copies UNION ALL SELECT object FROM snapshots WHERE name NOT NULL"        \
    " UNION ALL SELECT hold FROM objects WHERE hold > 0"

/* A waiting object. As a draft it owns the extent of `bytes` at `start`. */
int objects_new(struct writer *writer, uint64_t start, uint64_t bytes, bool backed,
                uint64_t *out_object);

/* Gives a draft the part of its extent that it keeps, now that all of that has its pages. */
int objects_narrow(struct writer *writer, uint64_t object, uint64_t start, uint64_t bytes);

/* Takes a draft's extent from its object, for a row of `arrays`. */
int objects_disown(struct writer *writer, uint64_t object, uint64_t start);

int objects_ref(struct writer *writer, uint64_t object);
int objects_unref(struct writer *writer, uint64_t object);

/* Gives a shared tensor the second object that jobs lease, and viewers do not. */
int objects_add_hold(struct writer *writer, uint64_t object);
int objects_find_hold(struct writer *writer, uint64_t object, uint64_t *out_hold);

/*
 * Frees what is neither referred to nor leased: all retired objects, and of the waiting ones the
 * next `probes` in turn, while the writer's `frees_left` last. It must come before the transaction
 * retires anything itself, because until the commit a reader can still find that and lease it.
 */
int objects_sweep(struct writer *writer, uint64_t probes);

/* The same for one object, after a sweep. */
int objects_collect(struct writer *writer, uint64_t object);

/* Return 1 if that object, or any, is retired or waiting. */
int objects_is_unused(struct catalog *catalog, uint64_t object);
int objects_any_unused(struct catalog *catalog);

/* -EIO if a sweep would free something that a row still refers to. It reads every name. */
int objects_audit(struct catalog *catalog);

/* The bytes that a sweep would free at once. */
int objects_reclaimable(npyfs_arena *arena, struct catalog *catalog, uint64_t *out_bytes);

#endif
