/* The values in a pickle. They form a graph, with shared nodes and cycles, that lives in a pool. */
#ifndef STORES_TORCH_VALUE_H
#define STORES_TORCH_VALUE_H

#include <npyfs/tensor.h>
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

/* Gives memory that is aligned for any value. */
int pool_take(struct pool *pool, size_t size, void **out_memory);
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
    VALUE_BLOB,       /* the offset and size of a long string or bytes that stayed in the file */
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
    /* Both start as 0, and are for whoever walks the graph. */
    int mark;
    bool used;
};

int value_list_add(struct pool *pool, struct value_list *list, const struct value *items,
                   size_t count);

/* A value with a new node, which holds copies of `items`. */
int value_new(struct pool *pool, enum value_kind kind, const struct value *items, size_t count,
              struct value *out_value);

int value_new_blob(struct pool *pool, uint64_t offset, uint64_t size, struct value *out_value);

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

static inline uint64_t value_blob_offset(struct value blob)
{
    return (uint64_t)value_item(blob, 0).integer;
}

static inline uint64_t value_blob_size(struct value blob)
{
    return (uint64_t)value_item(blob, 1).integer;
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

/* The most keys and values that value_field() looks at, so that it takes constant time. */
#define VALUE_MAX_FIELDS 64

/* An attribute of an object that has few; else absent. */
struct value value_field(struct value object, const char *name);

/* Reads a tuple, a list or a torch.Size of numbers from 0 up. False for anything else. */
bool value_to_shape(struct value value, int64_t out_shape[NPYFS_MAX_RANK], size_t *out_rank);

#define VALUE_TEXT_MAX 255

struct value_text {
    char text[VALUE_TEXT_MAX + 1];
};

/* A string, cut if need be, or an integer in decimal; else "". Use it in place, for its `text`. */
struct value_text value_text(struct value value);

#endif
