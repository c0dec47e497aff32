/* The values in a pickle. They form a graph, with shared nodes and cycles, that lives in a pool. */
#ifndef STORES_TORCH_VALUE_H
#define STORES_TORCH_VALUE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Enough for the tensors of the longest pickle that an index may be. */
#define POOL_MAX_BYTES (1 << 30)

/* Memory that is freed all at once. Starts as {0}. */
struct pool {
    struct pool_chunk *chunks;
    char *next;
    size_t left;
    size_t total;
};

void pool_deinit(struct pool *pool);

enum value_kind {
    VALUE_ABSENT, /* no value at all */
    VALUE_OPAQUE, /* a huge integer, an extension code, a buffer that was sent out of band */
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INT,
    VALUE_FLOAT,
    VALUE_STRING, /* meant to be UTF-8, but not checked */
    VALUE_BYTES,

    /* These have a node, whose items are: */
    VALUE_GLOBAL,     /* a module's name and a name in it */
    VALUE_PERSISTENT, /* the id of something that is kept outside the pickle */
    VALUE_TUPLE,
    VALUE_LIST,   /* also stands for sets */
    VALUE_DICT,   /* keys and values in turn */
    VALUE_OBJECT, /* see `enum object_part` */
};

/* The last three are absent until the pickle gives them. */
enum object_part {
    OBJECT_CALLEE,
    OBJECT_ARGUMENTS,
    OBJECT_STATE,
    OBJECT_LIST,
    OBJECT_DICT,
    OBJECT_PARTS
};

struct value {
    enum value_kind kind;
    uint32_t size; /* of `bytes` */
    union {
        int64_t integer;
        double real;
        const char *bytes; /* with no terminator */
        struct value_node *node;
    };
};

struct value_list {
    struct value *items;
    uint32_t count;
    uint32_t capacity;
};

struct value_node {
    struct value_list list;
    int mark; /* 0; for whoever walks the graph */
};

int value_list_add(struct pool *pool, struct value_list *list, const struct value *items,
                   size_t count);

/* A value with a new node, which holds copies of `items`. */
int value_new(struct pool *pool, enum value_kind kind, const struct value *items, size_t count,
              struct value *out_value);

/* What follows takes values of any kind, so that lookups can be chained and checked once. */

static inline size_t value_count(struct value value)
{
    return value.kind >= VALUE_GLOBAL ? value.node->list.count : 0;
}

static inline struct value value_item(struct value value, size_t index)
{
    return index < value_count(value) ? value.node->list.items[index] : (struct value){0};
}

static inline struct value value_part(struct value object, enum object_part part)
{
    return object.kind == VALUE_OBJECT ? value_item(object, part) : (struct value){0};
}

static inline struct value value_argument(struct value object, size_t index)
{
    return value_item(value_part(object, OBJECT_ARGUMENTS), index);
}

static inline bool value_is_size(struct value value)
{
    return value.kind == VALUE_INT && value.integer >= 0;
}

bool value_is_string(struct value value, const char *string);
bool value_starts_with(struct value value, const char *prefix);

/* The name of a global in `package` or a module below it; else absent. */
struct value value_global_in(struct value global, const char *package);

/* Whether an object is the result of calling `name`, from `package` or a module below it. */
bool value_is_call(struct value object, const char *package, const char *name);

/* What a dict holds under a string; else absent. Takes time in proportion to the dict. */
struct value value_lookup(struct value dict, const char *key);

#endif
