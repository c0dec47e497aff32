#include "stores/onnx/tensor.h"

#include "stores/damage.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The fields of TensorProto. */
enum {
    TENSOR_DIMS = 1,
    TENSOR_TYPE = 2,
    TENSOR_SEGMENT = 3,
    TENSOR_FLOATS = 4,
    TENSOR_INT32S = 5,
    TENSOR_STRINGS = 6,
    TENSOR_INT64S = 7,
    TENSOR_NAME = 8,
    TENSOR_RAW = 9,
    TENSOR_DOUBLES = 10,
    TENSOR_UINT64S = 11,
    TENSOR_EXTERNAL = 13,
    TENSOR_LOCATION = 14,
};

/* Strings are padded to the longest, which may make them this many times larger than in the file.
 */
#define STRING_GROWTH 256
#define STRING_ALLOWANCE (16 * MIB)

/* By ONNX's numbers. */
static const struct element {
    enum dtype_id id;
    uint32_t field; /* where they are unless they are raw */
    uint32_t bits;  /* if less than a byte */
} elements[] = {
    [ONNX_FLOAT] = {DTYPE_FLOAT32, TENSOR_FLOATS, 0},
    [2] = {DTYPE_UINT8, TENSOR_INT32S, 0},
    [3] = {DTYPE_INT8, TENSOR_INT32S, 0},
    [4] = {DTYPE_UINT16, TENSOR_INT32S, 0},
    [5] = {DTYPE_INT16, TENSOR_INT32S, 0},
    [6] = {DTYPE_INT32, TENSOR_INT32S, 0},
    [ONNX_INT64] = {DTYPE_INT64, TENSOR_INT64S, 0},
    [ONNX_STRING] = {DTYPE_OTHER, TENSOR_STRINGS, 0},
    [9] = {DTYPE_BOOL, TENSOR_INT32S, 0},
    [10] = {DTYPE_FLOAT16, TENSOR_INT32S, 0},
    [11] = {DTYPE_FLOAT64, TENSOR_DOUBLES, 0},
    [12] = {DTYPE_UINT32, TENSOR_UINT64S, 0},
    [13] = {DTYPE_UINT64, TENSOR_UINT64S, 0},
    [14] = {DTYPE_COMPLEX64, TENSOR_FLOATS, 0},
    [15] = {DTYPE_COMPLEX128, TENSOR_DOUBLES, 0},
    [16] = {DTYPE_BFLOAT16, TENSOR_INT32S, 0},
    [17] = {DTYPE_FLOAT8_E4M3FN, TENSOR_INT32S, 0},
    [18] = {DTYPE_FLOAT8_E4M3FNUZ, TENSOR_INT32S, 0},
    [19] = {DTYPE_FLOAT8_E5M2, TENSOR_INT32S, 0},
    [20] = {DTYPE_FLOAT8_E5M2FNUZ, TENSOR_INT32S, 0},
    [21] = {DTYPE_UINT8, TENSOR_INT32S, 4},
    [22] = {DTYPE_INT8, TENSOR_INT32S, 4},
    [23] = {DTYPE_FLOAT4_E2M1FN_PADDED, TENSOR_INT32S, 4},
    [24] = {DTYPE_FLOAT8_E8M0FNU, TENSOR_INT32S, 0},
    [25] = {DTYPE_UINT8, TENSOR_INT32S, 2},
    [26] = {DTYPE_INT8, TENSOR_INT32S, 2},
    [27] = {DTYPE_FLOAT6_E2M3FN_PADDED, TENSOR_INT32S, 6},
    [28] = {DTYPE_FLOAT6_E3M2FN_PADDED, TENSOR_INT32S, 6},
};

/* What the fields of one number come to. */
struct tally {
    uint64_t count, size, longest;
    struct wire_range last;
};

/* A TensorProto, without its elements. */
struct proto {
    uint64_t type;
    size_t rank;
    int64_t shape[NPYFS_MAX_RANK];
    struct tally tallies[TENSOR_UINT64S + 1];
    bool external;
    struct wire_range location, offset, length;
};

static void count_field(struct tally *tally, struct wire_range bytes)
{
    tally->count++;
    tally->size += range_size(bytes);
    tally->longest = max_u64(tally->longest, range_size(bytes));
    tally->last = bytes;
}

void onnx_read_dimensions(struct wire *wire, struct wire_range bytes, int64_t shape[NPYFS_MAX_RANK],
                          size_t *rank)
{
    for (uint64_t size; wire_varint(wire, &bytes, &size);) {
        if (*rank == NPYFS_MAX_RANK)
            wire->status = error_rank_too_high(*rank + 1);
        else
            shape[(*rank)++] = (int64_t)size;
    }
}

static void read_external_entry(struct wire *wire, struct wire_range entry, struct proto *proto)
{
    struct wire_range key = {0}, value = {0};
    for (struct wire_field field; wire_next(wire, &entry, &field);)
        if (field_holds(&field, 1) || field_holds(&field, 2))
            *(field.number == 1 ? &key : &value) = field.bytes;
    if (wire_equals(wire, key, "location"))
        proto->location = value;
    else if (wire_equals(wire, key, "offset"))
        proto->offset = value;
    else if (wire_equals(wire, key, "length"))
        proto->length = value;
}

static void read_proto(struct wire *wire, struct wire_range message, struct proto *proto)
{
    for (struct wire_field field; wire_next(wire, &message, &field);) {
        if (field.number == TENSOR_DIMS)
            onnx_read_dimensions(wire, field.bytes, proto->shape, &proto->rank);
        else if (field.number == TENSOR_TYPE)
            proto->type = field.value;
        else if (field.number == TENSOR_LOCATION)
            proto->external = field.value == 1;
        else if (field_holds(&field, TENSOR_EXTERNAL))
            read_external_entry(wire, field.bytes, proto);
        else if (field.number < COUNT_OF(proto->tallies))
            count_field(&proto->tallies[field.number], field.bytes);
    }
}

static int set_layout(const struct proto *proto, const struct tally *tally, struct layout *layout)
{
    const struct dtype *dtype = dtype_of(elements[proto->type].id);
    if (proto->type == ONNX_STRING) {
        if (tally->longest > WIRE_MAX_STRING ||
            tally->count * tally->longest * 4 > STRING_GROWTH * tally->size + STRING_ALLOWANCE)
            return error_set(ENOTSUP, "found strings that are too long, or too unlike in length");
        char descr[32];
        snprintf(descr, sizeof descr, "<U%" PRIu64, max_u64(tally->longest, 1));
        int rc = dtype_parse(descr, &dtype);
        if (rc < 0)
            return rc;
    }
    int rc = layout_init(layout, dtype, proto->rank, proto->shape, false);
    if (rc < 0) {
        dtype_release(dtype);
        layout->dtype = NULL;
    }
    return rc;
}

static int wrong_size(uint64_t found, uint64_t expected, const struct layout *layout)
{
    return error_set(EIO, "damaged: found %" PRIu64 " bytes, expected %" PRIu64 " for %s", found,
                     expected, layout_describe(layout).text);
}

/* The values are in the fields of `message` that have the number `field`. */
static int place_inside(struct wire_range message, uint32_t field, uint32_t kind,
                        const struct tally *tally, struct onnx_tensor *tensor)
{
    const struct layout *layout = &tensor->layout;
    struct onnx_values *values = &tensor->values;
    bool fixed = kind == TENSOR_FLOATS || kind == TENSOR_DOUBLES;
    if (kind == TENSOR_RAW || (fixed && tally->count <= 1)) {
        uint64_t size = onnx_stored_size(values, layout);
        values->range = tally->last;
        return range_size(tally->last) == size ? 0
                                               : wrong_size(range_size(tally->last), size, layout);
    }

    /* Elements of six bits have a varint each, and smaller ones are packed into a byte first. */
    values->step = values->bits == 6 ? 8 : values->bits;
    values->range = message;
    values->field = field;
    values->encoding = fixed                    ? ENCODED_FIXED
                       : kind == TENSOR_STRINGS ? ENCODED_STRINGS
                                                : ENCODED_VARINTS;
    uint64_t size = onnx_stored_size(values, layout), count = size / layout->dtype->block_bytes;
    if (fixed && tally->size != size)
        return wrong_size(tally->size, size, layout);
    if (kind == TENSOR_STRINGS ? tally->count != count
                               : tally->size < count || (tally->size && !count))
        return error_set(EIO, "damaged: found another number of values than %s has",
                         layout_describe(layout).text);
    return 0;
}

/* Leaves the number alone where the entry is missing. */
static int read_decimal(struct wire *wire, struct wire_range bytes, uint64_t *number)
{
    char digits[20] = "";
    if (range_size(bytes) == 0)
        return 0;
    if (range_size(bytes) < sizeof digits)
        wire_copy(wire, bytes, digits);
    if (wire->status == 0 && strspn(digits, "0123456789") != range_size(bytes))
        return error_set(EIO,
                         "damaged: found an offset or length of external data that is no number");
    *number = strtoull(digits, NULL, 10);
    return wire->status;
}

static int place_outside(struct wire *wire, const struct proto *proto, struct onnx_tensor *tensor)
{
    struct onnx_values *values = &tensor->values;
    uint64_t size = onnx_stored_size(values, &tensor->layout), length = size;
    wire_string(wire, proto->location, &tensor->location);
    int rc = wire->status;
    if (rc == 0 && strlen(tensor->location.data) != tensor->location.size)
        rc = error_set(EINVAL, "found a NUL in the name of its external file");
    if (rc == 0)
        rc = read_decimal(wire, proto->offset, &values->range.at);
    if (rc == 0)
        rc = read_decimal(wire, proto->length, &length);
    /* Some writers give 0 for all that is needed. */
    if (rc == 0 && length != size && length != 0)
        rc = wrong_size(length, size, &tensor->layout);
    if (rc == 0 && !checked_add(values->range.at, size, &values->range.end))
        rc = error_set(EIO, "damaged: found the offset %" PRIu64 " for external data",
                       values->range.at);
    return rc;
}

int onnx_tensor_read(struct wire *wire, struct wire_range message, struct onnx_tensor *tensor)
{
    struct proto proto = {0};
    read_proto(wire, message, &proto);
    tensor->name = proto.tallies[TENSOR_NAME].last;
    if (wire->status < 0)
        return wire->status;
    if (proto.type >= COUNT_OF(elements) || !elements[proto.type].field)
        return error_set(ENOTSUP, "found the unknown ONNX type %" PRIu64, proto.type);
    if (proto.tallies[TENSOR_SEGMENT].count > 0)
        return error_set(ENOTSUP, "found just a segment of it");

    const struct element *element = &elements[proto.type];
    bool strings = proto.type == ONNX_STRING;
    uint32_t field = proto.tallies[TENSOR_RAW].count > 0 && !strings ? TENSOR_RAW : element->field;
    tensor->values.bits = tensor->values.step = element->bits;
    int rc = set_layout(&proto, &proto.tallies[field], &tensor->layout);
    if (rc < 0)
        return rc;
    if (proto.external && !strings)
        return place_outside(wire, &proto, tensor);
    return place_inside(message, field, field, &proto.tallies[field], tensor);
}

int onnx_tensor_read_list(struct wire *wire, struct wire_range attribute, uint32_t field,
                          enum onnx_type type, bool scalar, struct onnx_tensor *tensor)
{
    struct tally tally = {0};
    uint64_t varints = 0, unused;
    struct wire_field found;
    for (struct wire_range rest = attribute; wire_next(wire, &rest, &found);) {
        if (found.number != field)
            continue;
        count_field(&tally, found.bytes);
        while (type == ONNX_INT64 && wire_varint(wire, &found.bytes, &unused))
            varints++;
    }
    uint64_t count = type == ONNX_FLOAT   ? tally.size / sizeof(float)
                     : type == ONNX_INT64 ? varints
                                          : tally.count;
    struct proto proto = {.type = type, .rank = !scalar, .shape = {(int64_t)count}};
    int rc = wire->status < 0 ? wire->status : set_layout(&proto, &tally, &tensor->layout);
    return rc < 0 ? rc : place_inside(attribute, field, elements[type].field, &tally, tensor);
}

void onnx_tensor_deinit(struct onnx_tensor *tensor)
{
    dtype_release(tensor->layout.dtype);
    text_deinit(&tensor->location);
}
