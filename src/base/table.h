/* A hash table whose items embed their link. The caller hashes and compares keys. */
#ifndef BASE_TABLE_H
#define BASE_TABLE_H

#include <stddef.h>
#include <stdint.h>

struct table_link {
    struct table_link *next;
    uint64_t hash;
};

/* Starts as {0}. */
struct table {
    struct table_link **buckets;
    size_t bucket_count;
    size_t count;
};

/* Keyed at random once per process, so that a crafted file cannot make its names collide. */
uint64_t table_hash(const void *bytes, size_t size);

/* SipHash-1-3 under a key of the caller's: the same in every process and version. */
uint64_t hash_keyed(uint64_t key, const void *bytes, size_t size);

/* Only a table's first insertion can fail; later, a lack of memory just makes it slower. */
int table_insert(struct table *table, struct table_link *link, uint64_t hash);
void table_remove(struct table *table, struct table_link *link);

/* The first item with a hash, and the next one with the same; or NULL. */
struct table_link *table_find(const struct table *table, uint64_t hash);
struct table_link *table_find_next(const struct table_link *link);

/* Every item in turn, from a NULL `link` on. Take the next item before removing one. */
struct table_link *table_next(const struct table *table, const struct table_link *link);

/* Frees the buckets, not the items. */
void table_deinit(struct table *table);

#endif
