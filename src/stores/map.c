#include "stores/map.h"

#include "base/error.h"
#include "base/grow.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

struct map_entry {
    struct table_link link;
    const char *key; /* behind the record */
    size_t key_size;
    max_align_t record[];
};

void *map_find(const struct map *map, const void *key, size_t key_size)
{
    struct table_link *link = table_find(&map->table, table_hash(key, key_size));
    for (; link; link = table_find_next(link)) {
        struct map_entry *entry = CONTAINER_OF(link, struct map_entry, link);
        if (entry->key_size == key_size && memcmp(entry->key, key, key_size) == 0)
            return entry->record;
    }
    return NULL;
}

int map_add(struct map *map, const void *key, size_t key_size, size_t record_size, void *out_record)
{
    void *record = map_find(map, key, key_size);
    memcpy(out_record, &record, sizeof record);
    if (record)
        return 0;
    int rc = grow(&map->entries, &map->capacity, map->count + 1);
    if (rc < 0)
        return rc;
    struct map_entry *entry = calloc(1, sizeof *entry + record_size + key_size);
    rc = entry ? table_insert(&map->table, &entry->link, table_hash(key, key_size))
               : error_no_memory();
    if (rc < 0) {
        free(entry);
        return rc;
    }
    record = entry->record;
    entry->key = memcpy((char *)record + record_size, key, key_size);
    entry->key_size = key_size;
    map->entries[map->count++] = entry;
    memcpy(out_record, &record, sizeof record);
    return 1;
}

void *map_at(const struct map *map, size_t number)
{
    return map->entries[number]->record;
}

void map_deinit(struct map *map)
{
    for (size_t i = 0; i < map->count; i++)
        free(map->entries[i]);
    free(map->entries);
    table_deinit(&map->table);
    *map = (struct map){0};
}
