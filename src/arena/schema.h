/* The catalog's tables, as npyfs(5) describes them. Every number here is part of the format. */
#ifndef ARENA_SCHEMA_H
#define ARENA_SCHEMA_H

#include "arena/catalog.h"

#define ARENA_FORMAT 1

/* The catalog's one row of counters. */
struct totals {
    uint64_t version;  /* the last commit */
    uint64_t serial;   /* the last stamp or folder number given out */
    uint64_t objects;  /* the highest object number */
    uint64_t capacity; /* the limit on `used` */
    uint64_t used;     /* bytes of tensor data, in drafts and old versions too */
    uint64_t warm;     /* free bytes that still have their pages */
    uint64_t top;      /* the heap is unused from here on */
    uint64_t files;
    uint64_t cursor; /* the waiting object that was probed last */
};

#define ROOT_FOLDER 1

/* What follows the key (parent, leaf) in the tables `entries` and `history`, but for `name`. */
#define RECORD_COLUMNS                                                                             \
    "birth, kind, id, version, stamp, arrays, wide_size, raw_size, mode, uid, gid, tag, atime, "   \
    "mtime, ctime"
#define RECORD_COLUMN_COUNT 15

/* Fills an empty database. */
int schema_create(struct catalog *catalog, uint64_t capacity);

int totals_read(struct catalog *catalog, struct totals *out_totals);
int totals_write(struct catalog *catalog, const struct totals *totals);

#endif
