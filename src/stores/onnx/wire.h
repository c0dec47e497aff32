/*
 * Protocol buffers, read in place. A library would bring each tensor's bytes into memory, where we
 * want only their offset, and would stop at 2 GiB.
 */
#ifndef STORES_ONNX_WIRE_H
#define STORES_ONNX_WIRE_H

#include "base/file.h"
#include "base/text.h"

/* The most bytes of a name or any other string that is kept. */
#define WIRE_MAX_STRING 65536

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2,
    WIRE_FIXED32 = 5,
};

/* A range of the file. */
struct wire_range {
    uint64_t at, end;
};

struct wire_field {
    uint64_t number;
    enum wire_type type;
    /* The value's bytes. Those of a number are the same as in a packed list of one. */
    struct wire_range bytes;
    /* Of a varint. */
    uint64_t value;
};

/* Starts with just its input. Its first failure sticks, after which it gives nothing. */
struct wire {
    const struct input *input;
    int status;
    uint64_t buffer_offset;
    size_t buffer_size;
    uint8_t buffer[4096];
};

/* Each takes from the start of what is left of a message or a packed list. False at its end. */
bool wire_next(struct wire *wire, struct wire_range *message, struct wire_field *out_field);
bool wire_varint(struct wire *wire, struct wire_range *list, uint64_t *out_value);

/* Whether the field has that number, and holds a message, a string or a packed list. */
static inline bool field_holds(const struct wire_field *field, uint64_t number)
{
    return field->number == number && field->type == WIRE_BYTES;
}

static inline uint64_t range_size(struct wire_range bytes)
{
    return bytes.end - bytes.at;
}

void wire_copy(struct wire *wire, struct wire_range bytes, void *out);

/* Adds the bytes to `string`, which is not NULL afterwards unless the wire has failed. */
void wire_string(struct wire *wire, struct wire_range bytes, struct text *string);

bool wire_equals(struct wire *wire, struct wire_range bytes, const char *expected);

#endif
