/* Records by keys of any bytes, for parsers. They stay where they are, and keep their order. */
#ifndef STORES_MAP_H
#define STORES_MAP_H

#include "base/table.h"

/* Starts as {0}. */
struct map {
    struct table table;
    struct map_entry **entries;
    size_t count, capacity;
};

/* The record of a key; or NULL. */
void *map_find(const struct map *map, const void *key, size_t key_size);

/*
 * Leaves the key's record in the pointer at `out_record`. Returns 1 if that is a new one, which is
 * all zeros, and 0 if it was there.
 */
int map_add(struct map *map, const void *key, size_t key_size, size_t record_size,
            void *out_record);

/* The record that was added as that number, from 0. */
void *map_at(const struct map *map, size_t number);

/* Frees the records, but nothing that they point to. */
void map_deinit(struct map *map);

#endif
