#include "stores/torch/value.h"

#include "base/error.h"
#include "base/util.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct pool_chunk {
    struct pool_chunk *next;
    max_align_t bytes[];
};

int pool_take(struct pool *pool, size_t size, void **out_memory)
{
    size = align_up(size, alignof(struct value));
    if (size > pool->left || !pool->chunks) {
        /* Large chunks go back to the system when they are freed, and do not linger in a daemon. */
        size_t room = max_u64(size, max_u64(16 * KIB, pool->total / 4));
        if (pool->total + room > POOL_MAX_BYTES)
            return error_set(EFBIG, "the pickle's values pass the limit of %d bytes of memory",
                             POOL_MAX_BYTES);
        struct pool_chunk *chunk = malloc(sizeof *chunk + room);
        if (!chunk)
            return error_no_memory();
        chunk->next = pool->chunks;
        *pool = (struct pool){.chunks = chunk,
                              .next = (char *)chunk->bytes,
                              .left = room,
                              .total = pool->total + room};
    }
    *out_memory = pool->next;
    pool->next += size;
    pool->left -= size;
    return 0;
}

void pool_deinit(struct pool *pool)
{
    for (struct pool_chunk *chunk = pool->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    *pool = (struct pool){0};
}

int value_list_add(struct pool *pool, struct value_list *list, const struct value *items,
                   size_t count)
{
    if (count == 0)
        return 0;
    if (count > list->capacity - list->count) {
        size_t capacity = max_u64(list->count + count, (uint64_t)list->capacity * 2);
        void *memory;
        int rc = pool_take(pool, capacity * sizeof *items, &memory);
        if (rc < 0)
            return rc;
        if (list->count > 0)
            memcpy(memory, list->items, list->count * sizeof *items);
        list->items = memory;
        list->capacity = (uint32_t)capacity;
    }
    memcpy(list->items + list->count, items, count * sizeof *items);
    list->count += (uint32_t)count;
    return 0;
}

int value_new(struct pool *pool, enum value_kind kind, const struct value *items, size_t count,
              struct value *out_value)
{
    void *memory;
    int rc = pool_take(pool, sizeof(struct value_node), &memory);
    if (rc < 0)
        return rc;
    struct value_node *node = memory;
    *node = (struct value_node){0};
    *out_value = (struct value){.kind = kind, .node = node};
    return value_list_add(pool, &node->list, items, count);
}

int value_new_blob(struct pool *pool, uint64_t offset, uint64_t size, struct value *out_value)
{
    const struct value items[] = {{.kind = VALUE_INT, .integer = (int64_t)offset},
                                  {.kind = VALUE_INT, .integer = (int64_t)size}};
    return value_new(pool, VALUE_BLOB, items, COUNT_OF(items), out_value);
}

bool value_starts_with(struct value value, const char *prefix)
{
    size_t size = strlen(prefix);
    return value.kind == VALUE_STRING && value.size >= size &&
           memcmp(value.bytes, prefix, size) == 0;
}

bool value_is_string(struct value value, const char *string)
{
    return value.size == strlen(string) && value_starts_with(value, string);
}

struct value value_global_in(struct value global, const char *package)
{
    struct value module = value_item(global, 0);
    size_t size = strlen(package);
    bool inside = global.kind == VALUE_GLOBAL && value_starts_with(module, package) &&
                  (module.size == size || module.bytes[size] == '.');
    return inside ? value_item(global, 1) : (struct value){0};
}

bool value_is_call(struct value object, const char *package, const char *name)
{
    return value_is_string(value_global_in(value_part(object, OBJECT_CALLEE), package), name);
}

struct value value_lookup(struct value dict, const char *key)
{
    for (size_t i = 0; dict.kind == VALUE_DICT && i < value_count(dict); i += 2)
        if (value_is_string(value_item(dict, i), key))
            return value_item(dict, i + 1);
    return (struct value){0};
}

struct value value_field(struct value object, const char *name)
{
    struct value state = value_part(object, OBJECT_STATE);
    return value_count(state) <= VALUE_MAX_FIELDS ? value_lookup(state, name) : (struct value){0};
}

bool value_to_shape(struct value value, int64_t out_shape[NPYFS_MAX_RANK], size_t *out_rank)
{
    if (value_is_call(value, "torch", "Size"))
        value = value_argument(value, 0);
    *out_rank = value_count(value);
    if ((value.kind != VALUE_TUPLE && value.kind != VALUE_LIST) || *out_rank > NPYFS_MAX_RANK)
        return false;
    for (size_t i = 0; i < *out_rank; i++) {
        if (!value_is_size(value_item(value, i)))
            return false;
        out_shape[i] = value_item(value, i).integer;
    }
    return true;
}

struct value_text value_text(struct value value)
{
    struct value_text out = {""};
    if (value.kind == VALUE_INT)
        snprintf(out.text, sizeof out.text, "%" PRId64, value.integer);
    else if (value.kind == VALUE_STRING)
        memcpy(out.text, value.bytes, min_u64(value.size, VALUE_TEXT_MAX));
    return out;
}
