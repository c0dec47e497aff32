/* What one item of a tensor is as text: a single cell, or for a record one for each field. */
#ifndef TEXT_FIELDS_H
#define TEXT_FIELDS_H

#include "base/text.h"
#include "tensor/layout.h"

/* The most cells of a record, counting each element of a subarray. */
#define FIELDS_MAX 100000
/* The most bytes that their names take together. */
#define FIELDS_MAX_NAMES (16u << 20)

struct field {
    /* Retained, and never a record. */
    const struct dtype *dtype;
    uint64_t offset;
    size_t name; /* where its name is in `names` */
};

struct fields {
    struct field *items;
    size_t count;
    size_t capacity;
    bool record;
    /* Such as "x", "point.y" or "colour[2]", each with a NUL after it. */
    struct text names;
};

/* After a failure it still needs fields_deinit(). */
int fields_init(struct fields *fields, const struct dtype *dtype);
void fields_deinit(struct fields *fields);

static inline const char *fields_name(const struct fields *fields, size_t index)
{
    return fields->names.data + fields->items[index].name;
}

/* The items on one line: a row of the last axis; but one of a vector, and one record. */
uint64_t fields_items_per_line(const struct fields *fields, const struct layout *layout);

/* Turns one big-endian number or time into a little-endian one, or back. Others stay as they are.
 */
void field_swap_bytes(const struct dtype *dtype, uint8_t *value);

#endif
