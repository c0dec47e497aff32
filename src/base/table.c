#include "base/table.h"

#include "base/bytes.h"
#include "base/error.h"

#include <stdlib.h>
#include <sys/auxv.h>

static uint64_t rotate(uint64_t x, int bits)
{
    return x << bits | x >> (64 - bits);
}

static inline void sip_round(uint64_t v[4])
{
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
}

static inline void sip_absorb(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    sip_round(v);
    v[0] ^= word;
}

uint64_t hash_keyed(uint64_t key, const void *bytes, size_t size)
{
    uint64_t v[4] = {key ^ 0x736f6d6570736575, 0x646f72616e646f6d, key ^ 0x6c7967656e657261,
                     0x7465646279746573};
    const uint8_t *in = bytes;
    size_t at = 0;
    for (; size - at >= 8; at += 8)
        sip_absorb(v, load_u64(in + at));

    uint64_t last = (uint64_t)size << 56;
    for (int shift = 0; at < size; at++, shift += 8)
        last |= (uint64_t)in[at] << shift;
    sip_absorb(v, last);

    v[2] ^= 0xff;
    for (int i = 0; i < 3; i++)
        sip_round(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

uint64_t table_hash(const void *bytes, size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel passes an address */
    return hash_keyed(load_u64((const void *)getauxval(AT_RANDOM)), bytes, size);
}

static struct table_link **bucket_of(const struct table *table, uint64_t hash)
{
    return &table->buckets[hash & (table->bucket_count - 1)];
}

static void link_in(struct table *table, struct table_link *link)
{
    struct table_link **bucket = bucket_of(table, link->hash);
    link->next = *bucket;
    *bucket = link;
}

static void enlarge(struct table *table)
{
    struct table larger = {.bucket_count = table->buckets ? table->bucket_count * 2 : 16,
                           .count = table->count};
    larger.buckets = calloc(larger.bucket_count, sizeof(struct table_link *));
    if (!larger.buckets)
        return;
    for (struct table_link *link = table_next(table, NULL), *next; link; link = next) {
        next = table_next(table, link);
        link_in(&larger, link);
    }
    free(table->buckets);
    *table = larger;
}

int table_insert(struct table *table, struct table_link *link, uint64_t hash)
{
    if (table->count >= table->bucket_count)
        enlarge(table);
    if (!table->buckets)
        return error_no_memory();
    link->hash = hash;
    link_in(table, link);
    table->count++;
    return 0;
}

void table_remove(struct table *table, struct table_link *link)
{
    struct table_link **at = bucket_of(table, link->hash);
    while (*at != link)
        at = &(*at)->next;
    *at = link->next;
    table->count--;
}

static struct table_link *match(struct table_link *link, uint64_t hash)
{
    while (link && link->hash != hash)
        link = link->next;
    return link;
}

struct table_link *table_find(const struct table *table, uint64_t hash)
{
    return table->buckets ? match(*bucket_of(table, hash), hash) : NULL;
}

struct table_link *table_find_next(const struct table_link *link)
{
    return match(link->next, link->hash);
}

struct table_link *table_next(const struct table *table, const struct table_link *link)
{
    if (!table->buckets)
        return NULL;
    if (link && link->next)
        return link->next;
    size_t i = link ? (link->hash & (table->bucket_count - 1)) + 1 : 0;
    while (i < table->bucket_count && !table->buckets[i])
        i++;
    return i < table->bucket_count ? table->buckets[i] : NULL;
}

void table_deinit(struct table *table)
{
    free(table->buckets);
    *table = (struct table){0};
}
