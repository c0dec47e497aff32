/* A dtype keeps only its descr. That has been checked, and is in numpy.save's own spelling. */
#include "text/fields.h"

#include "base/grow.h"
#include "tensor/literal.h"
#include "tensor/repr.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct flattener {
    struct fields *fields;
    struct literal literal;
    struct text name; /* of the field that is being read */
    struct text string;
    uint64_t offset;
};

static int flatten_type(struct flattener *flattener);

/* Takes over the reference to the type. */
static int add_field(struct fields *fields, const struct dtype *dtype, uint64_t offset)
{
    int rc = fields->count < FIELDS_MAX && fields->names.size < FIELDS_MAX_NAMES
                 ? grow(&fields->items, &fields->capacity, fields->count + 1)
                 : error_set(EINVAL,
                             "found a record of more than %d columns, or with over 16 MiB of "
                             "names, which is the limit for text",
                             FIELDS_MAX);
    if (rc < 0) {
        dtype_release(dtype);
        return rc;
    }
    fields->items[fields->count++] = (struct field){dtype, offset, fields->names.size};
    return 0;
}

static int flatten_scalar(struct flattener *flattener)
{
    const struct dtype *dtype;
    int rc = dtype_read(&flattener->literal, &dtype);
    if (rc != 0)
        return rc;
    uint64_t offset = flattener->offset;
    flattener->offset += dtype->block_bytes;
    /* Padding is a void with no name. */
    bool nameless =
        flattener->name.size == 0 || flattener->name.data[flattener->name.size - 1] == '.';
    if (nameless && dtype->descr[2] == 'V') {
        dtype_release(dtype);
        return 0;
    }
    rc = add_field(flattener->fields, dtype, offset);
    text_add(&flattener->fields->names, flattener->name.data, flattener->name.size + 1);
    return rc;
}

/* Makes `count` elements of the one whose fields begin at `first` and whose bytes at `start`. */
static int repeat_fields(struct flattener *flattener, size_t first, uint64_t start, uint64_t count)
{
    struct fields *fields = flattener->fields;
    size_t end = fields->count, stem = flattener->name.size;
    uint64_t size = flattener->offset - start;
    flattener->offset = start + count * size;
    int rc = text_status(&fields->names);
    for (uint64_t element = 0; rc == 0 && first < end && element < count; element++) {
        for (size_t i = first; rc == 0 && i < end; i++) {
            struct text *name = &flattener->string;
            text_truncate(name, 0);
            text_add(name, flattener->name.data, stem);
            text_add_format(name, "[%" PRIu64 "]%s", element,
                            fields_name(fields, i) + strlen(flattener->name.data));
            rc = add_field(fields, dtype_retain(fields->items[i].dtype),
                           fields->items[i].offset + element * size);
            text_add(&fields->names, name->data, name->failed ? 0 : name->size + 1);
        }
    }
    if (first == end)
        return rc;
    for (size_t i = first; i < end; i++)
        dtype_release(fields->items[i].dtype);
    memmove(fields->items + first, fields->items + end,
            (fields->count - end) * sizeof *fields->items);
    fields->count -= end - first;
    return rc;
}

/* "TYPE)" or "TYPE, SHAPE)". */
static int flatten_shaped(struct flattener *flattener)
{
    size_t first = flattener->fields->count;
    uint64_t start = flattener->offset;
    int rc = flatten_type(flattener);
    if (rc == 0 && literal_take(&flattener->literal, ',')) {
        struct literal_shape shape = {0};
        rc = literal_shape(&flattener->literal, &shape);
        uint64_t count = 1;
        for (size_t i = 0; i < shape.rank; i++)
            count *= (uint64_t)shape.dimensions[i];
        if (rc == 0)
            rc = repeat_fields(flattener, first, start, count);
    }
    return rc < 0 ? rc : literal_expect(&flattener->literal, ')');
}

/* "(NAME," or "((TITLE, NAME),". Adds the name to the flattener's. */
static int take_name(struct flattener *flattener)
{
    struct literal *literal = &flattener->literal;
    literal_take(literal, '(');
    bool titled = literal_take(literal, '(');
    int rc = titled ? repr_add_literal(&flattener->string, literal, DTYPE_MAX_DEPTH) : 0;
    literal_take(literal, ',');
    if (rc == 0)
        rc = literal_string(literal, &flattener->string);
    if (rc < 0)
        return rc;
    literal_take(literal, ')');
    text_add_format(&flattener->name, "%s%s", flattener->name.size > 0 ? "." : "",
                    flattener->string.size > 0 ? flattener->string.data : "");
    return flattener->name.failed ? error_no_memory() : literal_expect(literal, ',');
}

static int flatten_type(struct flattener *flattener)
{
    struct literal *literal = &flattener->literal;
    if (literal_take(literal, '('))
        return flatten_shaped(flattener);
    if (!literal_take(literal, '['))
        return flatten_scalar(flattener);
    size_t outer = flattener->name.size;
    int rc = !literal_take(literal, ']');
    while (rc > 0) {
        rc = take_name(flattener);
        if (rc == 0)
            rc = flatten_shaped(flattener);
        if (rc == 0)
            rc = literal_more(literal, ']');
        text_truncate(&flattener->name, outer);
    }
    return rc;
}

int fields_init(struct fields *fields, const struct dtype *dtype)
{
    *fields = (struct fields){.record = dtype->id == DTYPE_OTHER && dtype->descr[0] == '['};
    if (!fields->record)
        return add_field(fields, dtype_retain(dtype), 0);
    struct flattener flattener = {
        fields, {dtype->descr, strchr(dtype->descr, '\0'), false}, {0}, {0}, 0};
    int rc = flatten_type(&flattener);
    if (rc == 0 && (flattener.string.failed || fields->names.failed))
        rc = error_no_memory();
    text_deinit(&flattener.name);
    text_deinit(&flattener.string);
    return rc;
}

void fields_deinit(struct fields *fields)
{
    for (size_t i = 0; i < fields->count; i++)
        dtype_release(fields->items[i].dtype);
    free(fields->items);
    text_deinit(&fields->names);
    *fields = (struct fields){0};
}

uint64_t fields_items_per_line(const struct fields *fields, const struct layout *layout)
{
    return fields->record || layout->rank < 2 ? 1 : (uint64_t)layout->shape[layout->rank - 1];
}

void field_swap_bytes(const struct dtype *dtype, uint8_t *value)
{
    size_t size = dtype->block_bytes, word = dtype->descr[2] == 'c' ? size / 2 : size;
    for (size_t i = 0; dtype->descr[1] == '>' && i < size; i++) {
        size_t mirror = i ^ (word - 1);
        if (i < mirror) {
            uint8_t byte = value[i];
            value[i] = value[mirror];
            value[mirror] = byte;
        }
    }
}
