/* GGUF's keys and values, as JSON. */
#include "base/util.h"
#include "stores/damage.h"
#include "stores/gguf.h"
#include "stores/json.h"

#include <math.h>
#include <string.h>

/*
 * A vocabulary would cost tens of megabytes as JSON for as long as the store is open. An array
 * longer than this, or past the total, becomes {"array": TYPE, "length": COUNT}.
 */
#define MAX_ARRAY_ITEMS 1024
#define MAX_TOTAL_ITEMS 65536
#define MAX_ARRAY_DEPTH 32

enum kind {
    KIND_UNSIGNED,
    KIND_SIGNED,
    KIND_FLOAT,
    KIND_BOOL,
    KIND_STRING,
    KIND_ARRAY,
};

struct value_type {
    const char *name;
    enum kind kind;
    size_t size; /* for strings and arrays, the least */
};

/* By their numbers in the file. */
static const struct value_type value_types[] = {
    {"uint8", KIND_UNSIGNED, 1}, {"int8", KIND_SIGNED, 1},     {"uint16", KIND_UNSIGNED, 2},
    {"int16", KIND_SIGNED, 2},   {"uint32", KIND_UNSIGNED, 4}, {"int32", KIND_SIGNED, 4},
    {"float32", KIND_FLOAT, 4},  {"bool", KIND_BOOL, 1},       {"string", KIND_STRING, 8},
    {"array", KIND_ARRAY, 12},   {"uint64", KIND_UNSIGNED, 8}, {"int64", KIND_SIGNED, 8},
    {"float64", KIND_FLOAT, 8},
};

struct reader {
    struct gguf_cursor *cursor;
    struct text string;
    uint64_t items_left;
};

/* NULL after a failure. */
static const struct value_type *take_type(struct gguf_cursor *cursor, unsigned depth)
{
    uint64_t number = gguf_take_integer(cursor, 4);
    if (cursor->status < 0)
        return NULL;
    if (number >= COUNT_OF(value_types))
        cursor->status = error_set(EINVAL, "found value type %" PRIu64 ", expected 0 to %zu",
                                   number, COUNT_OF(value_types) - 1);
    else if (depth > MAX_ARRAY_DEPTH)
        cursor->status =
            error_set(EINVAL, "found arrays nested past the limit of %d", MAX_ARRAY_DEPTH);
    return cursor->status < 0 ? NULL : &value_types[number];
}

static void skip_items(struct gguf_cursor *cursor, const struct value_type *type, uint64_t count,
                       unsigned depth)
{
    if (type->kind != KIND_STRING && type->kind != KIND_ARRAY) {
        gguf_skip(cursor, count, type->size);
        return;
    }
    for (; count > 0 && gguf_expect(cursor, count, type->size); count--) {
        const struct value_type *inner =
            type->kind == KIND_ARRAY ? take_type(cursor, depth + 1) : &value_types[0];
        if (inner)
            skip_items(cursor, inner, gguf_take_integer(cursor, 8), depth + 1);
    }
}

/* JSON has no infinity or NaN, so those become strings. */
static json_t *float_value(uint64_t bits, size_t size)
{
    float single;
    double value;
    memcpy(&single, &bits, sizeof single);
    memcpy(&value, &bits, sizeof value);
    if (size == sizeof single)
        value = single;
    if (isfinite(value))
        return json_real(value);
    return json_string(isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
}

static json_t *scalar_value(const struct value_type *type, uint64_t bits)
{
    uint64_t sign = UINT64_C(1) << (8 * type->size - 1);
    switch (type->kind) {
    case KIND_BOOL:
        return json_boolean(bits);
    case KIND_FLOAT:
        return float_value(bits, type->size);
    case KIND_SIGNED:
        return json_integer((json_int_t)((bits ^ sign) - sign));
    default:
        /* Jansson's integers are signed. */
        return bits > INT64_MAX ? json_sprintf("%" PRIu64, bits) : json_integer((json_int_t)bits);
    }
}

static json_t *take_value(struct reader *reader, const struct value_type *type, unsigned depth);

static json_t *take_array(struct reader *reader, unsigned depth)
{
    const struct value_type *type = take_type(reader->cursor, depth);
    uint64_t count = gguf_take_integer(reader->cursor, 8);
    if (!type)
        return NULL;
    if (count > min_u64(MAX_ARRAY_ITEMS, reader->items_left)) {
        skip_items(reader->cursor, type, count, depth);
        return json_pack("{sssI}", "array", type->name, "length", (json_int_t)count);
    }

    reader->items_left -= count;
    json_t *array = json_array();
    for (uint64_t i = 0; array && i < count; i++) {
        if (json_array_append_new(array, take_value(reader, type, depth)) < 0) {
            json_decref(array);
            array = NULL;
        }
    }
    return array;
}

/* NULL after a failure, which the cursor then holds. `depth` counts the arrays around it. */
static json_t *take_value(struct reader *reader, const struct value_type *type, unsigned depth)
{
    json_t *value;
    if (type->kind == KIND_ARRAY) {
        value = take_array(reader, depth + 1);
    } else if (type->kind == KIND_STRING) {
        gguf_take_string(reader->cursor, &reader->string);
        value = bytes_to_json(reader->string.data, reader->string.size);
    } else {
        value = scalar_value(type, gguf_take_integer(reader->cursor, type->size));
    }
    if (!value && reader->cursor->status == 0)
        reader->cursor->status = error_no_memory();
    if (reader->cursor->status == 0)
        return value;
    json_decref(value);
    return NULL;
}

int gguf_read_keys(struct gguf_cursor *cursor, uint64_t count, json_t *keys)
{
    /* An empty name, a type and one byte. */
    const uint64_t least_key_size = 13;
    struct reader reader = {.cursor = cursor, .items_left = MAX_TOTAL_ITEMS};
    struct text key = {0};
    for (; count > 0 && gguf_expect(cursor, count, least_key_size); count--) {
        gguf_take_string(cursor, &key);
        if (cursor->status < 0)
            break;
        const struct value_type *type = take_type(cursor, 0);
        json_t *value = type ? take_value(&reader, type, 0) : NULL;
        cursor->status = value ? add_json_member(keys, key.data, key.size, value)
                               : error_prefix(cursor->status, "key %s", key.data);
    }
    text_deinit(&key);
    text_deinit(&reader.string);
    return cursor->status;
}

static void copy_value(struct reader *reader, const struct value_type *type, unsigned depth,
                       struct text *out)
{
    struct gguf_cursor *cursor = reader->cursor;
    if (type->kind == KIND_STRING) {
        gguf_take_string(cursor, &reader->string);
        gguf_put_string(out, &reader->string);
        return;
    }
    if (type->kind != KIND_ARRAY) {
        gguf_put_integer(out, gguf_take_integer(cursor, type->size), type->size);
        return;
    }
    const struct value_type *inner = take_type(cursor, depth + 1);
    uint64_t count = gguf_take_integer(cursor, 8);
    if (!inner)
        return;
    gguf_put_integer(out, (uint64_t)(inner - value_types), 4);
    gguf_put_integer(out, count, 8);
    for (; count > 0 && gguf_expect(cursor, count, inner->size); count--)
        copy_value(reader, inner, depth + 1, out);
}

uint64_t gguf_copy_keys(struct gguf_cursor *cursor, uint64_t count, bool drop_split,
                        struct text *out)
{
    struct reader reader = {.cursor = cursor};
    uint64_t copied = 0;
    for (; count > 0; count--) {
        gguf_take_string(cursor, &reader.string);
        const struct value_type *type = take_type(cursor, 0);
        if (!type)
            break;
        if (drop_split && strncmp(reader.string.data, "split.", strlen("split.")) == 0) {
            skip_items(cursor, type, 1, 0);
            continue;
        }
        gguf_put_string(out, &reader.string);
        gguf_put_integer(out, (uint64_t)(type - value_types), 4);
        copy_value(&reader, type, 0, out);
        copied++;
    }
    text_deinit(&reader.string);
    return copied;
}
