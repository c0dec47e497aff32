/* Copies what can be trusted of a damaged arena into a new one, and never writes the old one. */
#ifndef ARENA_SALVAGE_H
#define ARENA_SALVAGE_H

#include <stdint.h>

struct salvage {
    /* Hears of each loss, and of whatever else the user should know. */
    void (*report)(void *context, const char *message);
    void *context;

    /* Counts, which start at 0. The tensors are those of the present state. */
    uint64_t tensors, snapshots, losses;
};

/* `new_path` must be missing or an empty folder. It is not made if nothing can be read. */
int arena_salvage(const char *path, const char *new_path, struct salvage *salvage);

#endif
