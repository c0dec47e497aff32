/* Write transactions: the writer lock, the catalog and the heap, changed in a safe order. */
#ifndef ARENA_WRITER_H
#define ARENA_WRITER_H

#include "arena/handle.h"
#include "arena/schema.h"

struct extent {
    uint64_t start;
    uint64_t size;
};

struct writer {
    npyfs_arena *arena;
    struct catalog *catalog;
    struct totals totals; /* stored at the commit */
    uint64_t version;     /* what this commit is numbered, if it changes the tree */
    uint64_t horizon;     /* a snapshot sees the entries that were born before this */
    int64_t now;
    uint64_t touched_folder; /* the last whose times were moved, to do so once */
    struct probe probe;
    uint64_t frees_left; /* how many more objects this transaction may free */
    bool is_first;       /* No write through this handle has succeeded in this process yet. */
    /* Unless NULL, the changes to the tree are for a snapshot alone, and are noted here. */
    struct undo *undo;

    /* A failure that may pass once the arena is swept; or once its warm pages are gone too. */
    enum {
        CROWDED_NOT,
        CROWDED_CAPACITY,
        CROWDED_HEAP
    } crowded;
    /* Rolling back would leave something behind that the next writer has to settle. */
    bool doubt;
    /* A job may ask for every warm page to be returned, and for the log to be emptied. */
    bool cool_all;
    bool flush;

    /* To punch once the commit that calls them cold is safe. */
    struct extent *holes;
    size_t hole_count, hole_capacity;
    /* To drop if the transaction fails. */
    uint64_t *leased;
    size_t leased_count, leased_capacity;
};

struct write_job {
    /* Commits by returning 0, and rolls back with any other result. It may be run twice. */
    int (*run)(struct writer *writer, void *context);
    void *context;
    /* How many waiting objects to probe first, beyond a few. */
    uint64_t probes;
    /* It serves to free or save data, so on a full filesystem it may use the reserve. */
    bool urgent;
    /* It would rather fail with -ETIMEDOUT than wait more than a moment for another writer. */
    bool impatient;
    /* It is no change that anyone asked for, so it frees nothing. */
    bool never_sweeps;
};

/* Sweeps, and then runs the job under the writer lock. Returns its result. */
int arena_write(npyfs_arena *arena, const struct write_job *job);

/* Takes a lease that is the job's own if the transaction commits. */
int writer_lease(struct writer *writer, uint64_t object);

static inline uint64_t writer_serial(struct writer *writer)
{
    return ++writer->totals.serial;
}

/* The totals as of the last commit, without the lock. */
int arena_totals(npyfs_arena *arena, struct totals *out_totals);

/* Frees all that nobody uses; with `cool`, also returns every warm page to the system. */
int arena_tidy(npyfs_arena *arena, bool cool);

/* Empties the log, which also syncs it where commits do not. */
int arena_flush(npyfs_arena *arena);

/* Does that for a handle that has written and is being closed, if nobody is in the way. */
void arena_flush_at_close(npyfs_arena *arena);

#define TIDY_ALL UINT64_MAX

/*
 * Frees what was just retired, and `object` (0 for none, or TIDY_ALL) if nobody uses it. It gives
 * way to other writers, and leaves the error message alone: what it misses, they will find. Through
 * a read-only handle it does nothing.
 */
void arena_tidy_gently(npyfs_arena *arena, uint64_t object);

/* Drops a lease. If that frees many `bytes`, they go back at once. Needs no lock held. */
void arena_unlease(npyfs_arena *arena, uint64_t object, uint64_t bytes);

#endif
