/* A set of byte offsets, kept as sorted runs. */
#ifndef VFS_RANGES_H
#define VFS_RANGES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct range {
    uint64_t start;
    uint64_t end;
};

/*
 * Starts as {0}. No two runs touch. The spare room of the array lies where the last run was added,
 * so a sweep of additions is linear wherever it starts: the kernel writes pages back in any order.
 */
struct ranges {
    struct range *runs;
    size_t count;
    size_t capacity;
    size_t front; /* so many runs come before the spare room */
};

/* The runs in ascending order, for an `index` below `count`. */
struct range *ranges_at(const struct ranges *ranges, size_t index);

int ranges_add(struct ranges *ranges, uint64_t start, uint64_t end);

/* Removes all offsets from `end` on. */
void ranges_cut(struct ranges *ranges, uint64_t end);

/* Whether `offset` is in the set. `out_end` is where that answer changes, or `limit` if sooner. */
bool ranges_probe(const struct ranges *ranges, uint64_t offset, uint64_t limit, uint64_t *out_end);

bool ranges_cover(const struct ranges *ranges, uint64_t start, uint64_t end);

void ranges_deinit(struct ranges *ranges);

#endif
