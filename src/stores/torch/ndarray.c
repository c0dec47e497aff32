#include "stores/torch/ndarray.h"

#include "base/text.h"

#include <stdio.h>
#include <string.h>

struct parts {
    struct value shape;
    struct value dtype;
    struct value data;
    bool fortran;
};

bool ndarray_probe(struct value value)
{
    return value_is_call(value, "numpy", "_reconstruct") ||
           value_is_call(value, "numpy", "_frombuffer");
}

static struct parts find_parts(struct value array)
{
    /* Protocol 5: _frombuffer(data, dtype, shape, order). */
    if (value_is_call(array, "numpy", "_frombuffer")) {
        struct value order = value_argument(array, 3);
        bool fortran = value_is_string(order, "F");
        if (!fortran && !value_is_string(order, "C"))
            return (struct parts){0};
        return (struct parts){.data = value_argument(array, 0),
                              .dtype = value_argument(array, 1),
                              .shape = value_argument(array, 2),
                              .fortran = fortran};
    }
    /* Otherwise the state is (version, shape, dtype, fortran, data). Masked arrays have more. */
    struct value state = value_part(array, OBJECT_STATE), fortran = value_item(state, 3);
    if (value_count(state) != 5 || (fortran.kind != VALUE_BOOL && fortran.kind != VALUE_INT))
        return (struct parts){0};
    return (struct parts){.shape = value_item(state, 1),
                          .dtype = value_item(state, 2),
                          .fortran = fortran.integer != 0,
                          .data = value_item(state, 4)};
}

/* Protocol 2 has no bytes, so Python 3 writes them as the call encode(text, 'latin1'). */
static bool is_encoded(struct value data)
{
    return value_is_call(data, "_codecs", "encode");
}

static struct value stored_bytes(struct value data)
{
    if (value_is_call(data, "__builtin__", "bytes") && value_argument(data, 0).kind == VALUE_ABSENT)
        return (struct value){.kind = VALUE_BYTES, .bytes = ""};
    struct value bytes = is_encoded(data) ? value_argument(data, 0) : data;
    return bytes.kind == VALUE_STRING || bytes.kind == VALUE_BYTES ? bytes : (struct value){0};
}

/* Whether `data` is exactly `size` bytes. */
static bool decode_bytes(struct value data, uint8_t *out, size_t size)
{
    struct value stored = stored_bytes(data);
    bool encoded = is_encoded(data);
    size_t at = 0, done = 0;
    for (; at < stored.size && done < size; done++) {
        uint32_t code = (uint8_t)stored.bytes[at];
        size_t length = encoded ? utf8_decode(stored.bytes + at, stored.size - at, &code) : 1;
        if (length == 0 || code > UINT8_MAX)
            return false;
        out[done] = (uint8_t)code;
        at += length;
    }
    return stored.kind != VALUE_ABSENT && at == stored.size && done == size;
}

/* From dtype('f4', ...), whose state begins with a version and the byte order. */
static int parse_dtype(struct value value, const struct dtype **out_dtype)
{
    struct value code = value_argument(value, 0);
    struct value order = value_item(value_part(value, OBJECT_STATE), 1);
    char descr[16];
    if (!value_is_call(value, "numpy", "dtype") || code.kind != VALUE_STRING || code.size == 0 ||
        code.size > sizeof descr - 2 || order.kind != VALUE_STRING || order.size != 1)
        return error_set(ENOTSUP, "found a NumPy array of an unknown type or form");
    snprintf(descr, sizeof descr, "%c%.*s", order.bytes[0], (int)code.size, code.bytes);
    if (!strchr("biufcSU", descr[1]) || dtype_parse(descr, out_dtype) < 0)
        return error_set(ENOTSUP, "found a NumPy array of %s, expected numbers or strings", descr);
    return 0;
}

static int parse_layout(const struct parts *parts, const struct dtype *dtype,
                        struct layout *out_layout)
{
    int64_t shape[NPYFS_MAX_RANK];
    size_t rank = value_count(parts->shape);
    for (size_t i = 0; i < rank; i++) {
        struct value count = value_item(parts->shape, i);
        if (rank > NPYFS_MAX_RANK || !value_is_size(count))
            return error_set(ENOTSUP, "found a NumPy array with an impossible shape");
        shape[i] = count.integer;
    }
    return layout_init(out_layout, dtype, rank, shape, parts->fortran);
}

static int open_array(const struct index_item *item, npyfs_tensor **out_tensor)
{
    int rc = tensor_new(item->layout, out_tensor);
    if (rc < 0)
        return rc;
    if (item->extra_size > 0)
        memcpy((*out_tensor)->data, item->extra, item->extra_size);
    (*out_tensor)->flags &= ~NPYFS_TENSOR_WRITABLE;
    return 0;
}

/* The data is part of the pickle, and mostly encoded, so the index keeps it. */
int ndarray_describe(struct value value, struct found *found)
{
    struct parts parts = find_parts(value);
    const struct dtype *dtype;
    int rc = parse_dtype(parts.dtype, &dtype);
    if (rc < 0)
        return rc;
    found->layout.dtype = dtype;
    if ((rc = parse_layout(&parts, dtype, &found->layout)) < 0)
        return rc;

    size_t size = found->layout.bytes;
    bool plausible = size <= stored_bytes(parts.data).size;
    if (plausible && !found_reserve(found, size))
        return error_no_memory();
    if (!plausible || !decode_bytes(parts.data, found->extra, size))
        return error_set(ENOTSUP, "found a NumPy array without the %zu bytes of %s", size,
                         layout_describe(&found->layout).text);
    found->item.open = open_array;
    return 0;
}

struct value ndarray_scalar(struct value value)
{
    const struct dtype *dtype;
    if (!value_is_call(value, "numpy", "scalar") ||
        parse_dtype(value_argument(value, 0), &dtype) < 0)
        return (struct value){0};
    union {
        uint8_t bytes[8];
        int32_t int32;
        int64_t int64;
        float float32;
        double float64;
    } number = {0};
    bool readable = !dtype->big_endian && dtype->block_bytes <= sizeof number &&
                    decode_bytes(value_argument(value, 1), number.bytes, dtype->block_bytes);
    enum dtype_id id = readable ? dtype->id : DTYPE_OTHER;
    dtype_release(dtype);

    if (id == DTYPE_INT32 || id == DTYPE_INT64)
        return (struct value){.kind = VALUE_INT,
                              .integer = id == DTYPE_INT32 ? number.int32 : number.int64};
    if (id == DTYPE_FLOAT32 || id == DTYPE_FLOAT64)
        return (struct value){.kind = VALUE_FLOAT,
                              .real = id == DTYPE_FLOAT32 ? number.float32 : number.float64};
    return (struct value){0};
}
