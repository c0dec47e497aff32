/* A set of object numbers, for leasing many at once. */
#ifndef ARENA_LEASE_SET_H
#define ARENA_LEASE_SET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LEASES_MAX_OBJECTS (1u << 23)

/* Starts as {0}. */
struct lease_set {
    uint64_t *words;
    size_t capacity;
    uint64_t limit; /* No member is as high as this. */
};

/* -EIO for a number that no object can have. */
int lease_set_add(struct lease_set *set, uint64_t object);
void lease_set_remove(struct lease_set *set, uint64_t object);
bool lease_set_has(const struct lease_set *set, uint64_t object);
bool lease_set_includes(const struct lease_set *set, const struct lease_set *part);
void lease_set_deinit(struct lease_set *set);

#endif
