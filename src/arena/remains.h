/* What can still be trusted in a damaged arena. Nothing here writes to it. */
#ifndef ARENA_REMAINS_H
#define ARENA_REMAINS_H

#include "arena/list.h"
#include "arena/salvage.h"

struct remains {
    npyfs_arena *arena; /* detached, with a mended image */
    struct totals totals;
    /* The image is of an earlier commit than the last, so only names that are unchanged count. */
    bool outdated;
    /* Objects whose rows contradict other rows, where there are no checksums to say which is right.
     */
    struct lease_set doubtful;
    struct salvage *salvage;
};

/* Close accepts remains whose open failed. */
int remains_open(struct remains *remains, const char *path, struct salvage *salvage);
void remains_close(struct remains *remains);

/* Tells the user something, and with `loss` counts it as one. */
void remains_report(const struct remains *remains, bool loss, const char *format, ...)
    PRINTF_LIKE(3);

/*
 * Visits all that can be trusted in one state of the tree, folders before their contents, and
 * reports the rest. Messages begin with `prefix`. `visit` must not use the damaged arena.
 */
int remains_list(const struct remains *remains, const struct snapshot *snapshot, const char *prefix,
                 listed_fn *visit, void *context);

#endif
