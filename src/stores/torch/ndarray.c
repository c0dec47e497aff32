#include "stores/torch/ndarray.h"

#include "base/util.h"
#include "stores/torch/joblib.h"
#include "stores/torch/payload.h"
#include "stores/torch/unnamed.h"

#include <stdio.h>
#include <string.h>

struct parts {
    struct value shape;
    struct value dtype;
    struct value data;
    bool fortran;
    /* Unless absent, the array is that of `shape` with its axes in this order. */
    struct value axes;
    struct value mask;
};

/* The state that numpy.ndarray is rebuilt from. A masked array's goes on with two more items. */
enum {
    STATE_VERSION,
    STATE_SHAPE,
    STATE_DTYPE,
    STATE_FORTRAN,
    STATE_DATA,
    STATE_ITEMS,
    STATE_MASK = STATE_ITEMS,
    STATE_FILL,
    STATE_MASKED_ITEMS
};

bool ndarray_probe(struct value value)
{
    return value_is_call(value, "numpy", "_reconstruct") ||
           value_is_call(value, "numpy", "_frombuffer");
}

bool ndarray_is_masked(struct value value)
{
    return value_is_call(value, "numpy", "_mareconstruct");
}

/* Their arguments are NumPy's function, the arguments of that, and the state. */
static bool takes_state(struct value value)
{
    return value_is_call(value, "dill", "_create_array") ||
           value_is_call(value, "jax", "_reconstruct_array");
}

bool ndarray_probe_wrapped(struct value value)
{
    return ndarray_is_masked(value) || takes_state(value) || joblib_probe(value);
}

static struct parts parts_of_state(struct value state, size_t item_count)
{
    struct value fortran = value_item(state, STATE_FORTRAN);
    if (value_count(state) != item_count ||
        (fortran.kind != VALUE_BOOL && fortran.kind != VALUE_INT))
        return (struct parts){0};
    return (struct parts){.shape = value_item(state, STATE_SHAPE),
                          .dtype = value_item(state, STATE_DTYPE),
                          .fortran = fortran.integer != 0,
                          .data = value_item(state, STATE_DATA),
                          .mask = value_item(state, STATE_MASK)};
}

/* Protocol 5: _frombuffer(data, dtype, shape, order), and for the order "K" the axes too. */
static struct parts parts_of_buffer(struct value array)
{
    struct value order = value_argument(array, 3), axes = value_argument(array, 4);
    bool fortran = value_is_string(order, "F");
    bool permuted = value_is_string(order, "K") && axes.kind == VALUE_TUPLE;
    if (!fortran && !permuted && !value_is_string(order, "C"))
        return (struct parts){0};
    return (struct parts){.data = value_argument(array, 0),
                          .dtype = value_argument(array, 1),
                          .shape = value_argument(array, 2),
                          .fortran = fortran,
                          .axes = permuted ? axes : (struct value){0}};
}

static struct parts find_parts(struct value array)
{
    if (joblib_probe(array)) {
        /* The pickle's reader left here what followed the object. */
        struct value data = value_item(value_part(array, OBJECT_LIST), 0);
        if (!joblib_holds_objects(array))
            return (struct parts){.shape = value_field(array, "shape"),
                                  .dtype = value_field(array, "dtype"),
                                  .fortran = value_is_string(value_field(array, "order"), "F"),
                                  .data = data};
        array = data;
    }
    if (value_is_call(array, "numpy", "_frombuffer"))
        return parts_of_buffer(array);
    return parts_of_state(takes_state(array) ? value_argument(array, 2)
                                             : value_part(array, OBJECT_STATE),
                          ndarray_is_masked(array) ? STATE_MASKED_ITEMS : STATE_ITEMS);
}

struct value ndarray_objects(struct value value, bool *out_scalar)
{
    struct parts parts = find_parts(value);
    *out_scalar = value_count(parts.shape) == 0;
    bool objects = value_starts_with(value_argument(parts.dtype, 0), "O");
    return objects && parts.data.kind == VALUE_LIST ? parts.data : (struct value){0};
}

void ndarray_account_for(struct value value)
{
    struct value inner = value_item(value_part(value, OBJECT_LIST), 0);
    if (ndarray_probe(value) || ndarray_probe_wrapped(value))
        value.node->used = true;
    if (joblib_probe(value) && (ndarray_probe(inner) || ndarray_probe_wrapped(inner)))
        inner.node->used = true;
    if (ndarray_is_masked(value))
        unnamed_dismiss(value_item(value_part(value, OBJECT_STATE), STATE_FILL));
}

/* ml_dtypes gives numpy.dtype() a class, which it names as we name the type. */
static const struct dtype *small_float_of(struct value dtype)
{
    struct value name = value_global_in(value_argument(dtype, 0), "ml_dtypes");
    for (enum dtype_id id = DTYPE_BFLOAT16; id <= DTYPE_FLOAT8_E8M0FNU; id++)
        if (value_is_string(name, dtype_of(id)->name))
            return dtype_of(id);
    return NULL;
}

/* From dtype('f4', ...), whose state begins with a version and the byte order. */
static int parse_dtype(struct value value, const struct dtype **out_dtype)
{
    struct value code = value_argument(value, 0);
    struct value order = value_item(value_part(value, OBJECT_STATE), 1);
    if (!value_is_string(order, ">") && (*out_dtype = small_float_of(value)))
        return 0;
    char descr[16];
    if (!value_is_call(value, "numpy", "dtype") || code.kind != VALUE_STRING || code.size == 0 ||
        code.size > sizeof descr - 2 || order.kind != VALUE_STRING || order.size != 1)
        return error_set(ENOTSUP, "found a NumPy array of an unknown type or form");
    snprintf(descr, sizeof descr, "%c%.*s", order.bytes[0], (int)code.size, code.bytes);
    if (!strchr("biufcSU", descr[1]) || dtype_parse(descr, out_dtype) < 0)
        return error_set(ENOTSUP, "found a NumPy array of %s, expected numbers or strings", descr);
    return 0;
}

/* Gives the layout the axes in another order, and the strides that its items then have. */
static int permute(struct value order, struct layout *layout, int64_t *out_strides)
{
    int64_t axes[NPYFS_MAX_RANK], shape[NPYFS_MAX_RANK], strides[NPYFS_MAX_RANK];
    bool taken[NPYFS_MAX_RANK] = {false};
    size_t rank;
    layout_strides(layout, strides);
    bool sound = value_to_shape(order, axes, &rank) && rank == layout->rank;
    for (size_t i = 0; sound && i < rank; i++) {
        sound = axes[i] < (int64_t)rank && !taken[axes[i]];
        if (sound) {
            taken[axes[i]] = true;
            shape[i] = layout->shape[axes[i]];
            out_strides[i] = strides[axes[i]];
        }
    }
    return sound ? layout_init(layout, layout->dtype, rank, shape, false)
                 : error_set(ENOTSUP, "found a NumPy array with an impossible order of axes");
}

/* Takes the dtype. */
static int describe(const struct storage_set *storages, const struct parts *parts,
                    const struct dtype *dtype, struct found *found)
{
    int64_t shape[NPYFS_MAX_RANK], strides[NPYFS_MAX_RANK];
    size_t rank;
    bool permuted = parts->axes.kind != VALUE_ABSENT;
    found->layout.dtype = dtype;
    found->addition |= permuted || !dtype_is_numpy(dtype);
    if (!value_to_shape(parts->shape, shape, &rank))
        return error_set(ENOTSUP, "found a NumPy array with an impossible shape");
    int rc = layout_init(&found->layout, dtype, rank, shape, parts->fortran);
    if (rc == 0 && permuted)
        rc = permute(parts->axes, &found->layout, strides);
    return rc < 0 ? rc : payload_describe(storages, parts->data, permuted ? strides : NULL, found);
}

int ndarray_describe(const struct storage_set *storages, struct value value, struct found *found)
{
    struct parts parts = find_parts(value);
    const struct dtype *dtype;
    found->addition = !ndarray_probe(value);
    int rc = parse_dtype(parts.dtype, &dtype);
    if (rc == 0 && (rc = describe(storages, &parts, dtype, found)) == 0)
        ndarray_account_for(value);
    return rc;
}

int ndarray_describe_mask(struct storage_set *storages, struct value value, struct found *found)
{
    struct parts parts = find_parts(value);
    parts.data = parts.mask;
    found->addition = true;
    return describe(storages, &parts, dtype_of(DTYPE_BOOL), found);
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
                    payload_decode(value_argument(value, 1), number.bytes, dtype->block_bytes);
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

struct clues {
    bool bytes, array;
};

/* An array has few arguments and attributes, so only the first are looked at. */
static void gather_clues(struct value values, struct clues *clues)
{
    for (size_t i = 0; i < min_u64(value_count(values), VALUE_MAX_FIELDS); i++) {
        struct value item = value_item(values, i);
        clues->bytes |= payload_probe(item);
        clues->array |= value_is_call(item, "numpy", "dtype") || value_is_string(item, "shape") ||
                        value_is_string(item, "dtype");
    }
}

static bool speaks_of_arrays(struct value name)
{
    struct value_text text = value_text(name);
    return strcasestr(text.text, "array") || strcasestr(text.text, "tensor");
}

bool ndarray_resembles(struct value object)
{
    struct value callee = value_part(object, OBJECT_CALLEE),
                 state = value_part(object, OBJECT_STATE);
    if (value_global_in(callee, "array").kind != VALUE_ABSENT ||
        value_is_call(object, "joblib", "NDArrayWrapper"))
        return true;
    struct clues clues = {.bytes = payload_probe(state)};
    gather_clues(value_part(object, OBJECT_ARGUMENTS), &clues);
    gather_clues(state, &clues);
    if (!clues.bytes || value_is_call(object, "numpy", "scalar") ||
        value_is_string(value_item(callee, 1), "bytearray"))
        return false;
    return clues.array || speaks_of_arrays(value_item(callee, 0)) ||
           speaks_of_arrays(value_item(callee, 1));
}
