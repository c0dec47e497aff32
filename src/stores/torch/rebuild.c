#include "stores/torch/rebuild.h"

#include "base/util.h"
#include "stores/damage.h"
#include "stores/torch/ndarray.h"
#include "stores/torch/quantized.h"
#include "stores/torch/sparse.h"

#include <inttypes.h>

/* How many wrappers may surround a tensor. PyTorch nests two. */
#define MAX_WRAPPERS 8

enum role {
    /* (storage, offset, shape, strides, requires_grad, hooks, [dtype], [flags]) */
    ROLE_TENSOR,
    ROLE_TYPED_TENSOR,
    /* (storage, offset, shape, strides, quantization, ...) */
    ROLE_QUANTIZED,
    /* (layout, ([starts], indices, values, shape, ...)) */
    ROLE_SPARSE,
    /* (tensor, ...) */
    ROLE_WRAPPER,
    /* (function, class, arguments, attributes) */
    ROLE_SUBCLASS,
    ROLE_NO_ARRAY,
};

enum {
    ARG_STORAGE,
    ARG_OFFSET,
    ARG_SHAPE,
    ARG_STRIDES,
    ARG_REQUIRES_GRAD,
    ARG_QUANTIZATION = ARG_REQUIRES_GRAD,
    ARG_HOOKS,
    ARG_EXTRA
};

static const struct function {
    const char *name;
    enum role role;
    /* Which argument holds the tensor's Python attributes; 0 for none. */
    size_t attributes;
    const char *what;
} functions[] = {
    {"_rebuild_tensor_v2", ROLE_TENSOR, 0, NULL},
    {"_rebuild_tensor_v3", ROLE_TYPED_TENSOR, 0, NULL},
    {"_rebuild_tensor", ROLE_TENSOR, 0, NULL},
    {"_rebuild_parameter", ROLE_WRAPPER, 0, NULL},
    {"_rebuild_parameter_with_state", ROLE_WRAPPER, 3, NULL},
    {"Parameter", ROLE_WRAPPER, 0, NULL},
    {"_rebuild_device_tensor_from_cpu_tensor", ROLE_WRAPPER, 0, NULL},
    {"_rebuild_device_tensor_from_numpy", ROLE_WRAPPER, 0, NULL},
    {"_rebuild_xla_tensor", ROLE_WRAPPER, 0, NULL},
    {"_rebuild_from_type", ROLE_SUBCLASS, 3, NULL},
    {"_rebuild_from_type_v2", ROLE_SUBCLASS, 3, NULL},
    {"_rebuild_sparse_tensor", ROLE_SPARSE, 0, NULL},
    {"_rebuild_sparse_csr_tensor", ROLE_SPARSE, 0, NULL},
    {"_rebuild_qtensor", ROLE_QUANTIZED, 0, NULL},
    {"_rebuild_nested_tensor", ROLE_NO_ARRAY, 0, "a nested tensor"},
    {"_rebuild_meta_tensor_no_storage", ROLE_NO_ARRAY, 0, "a meta tensor, which has no data"},
    {"_rebuild_wrapper_subclass", ROLE_NO_ARRAY, 0, "a subclass whose data is in its attributes"},
};

static const struct function *find_function(struct value global)
{
    static const struct function unknown = {.role = ROLE_NO_ARRAY,
                                            .what = "a tensor of an unknown kind"};
    struct value name = value_global_in(global, "torch");
    for (size_t i = 0; name.kind == VALUE_STRING && i < COUNT_OF(functions); i++)
        if (value_is_string(name, functions[i].name))
            return &functions[i];
    return value_starts_with(name, "_rebuild_") ? &unknown : NULL;
}

bool rebuild_probe(struct value value)
{
    return find_function(value_part(value, OBJECT_CALLEE)) || storage_probe(value) ||
           ndarray_probe(value);
}

bool rebuild_probe_further(struct value value)
{
    return ndarray_probe_wrapped(value) || value_is_call(value, "torch", "_load_from_bytes");
}

struct value rebuild_attributes(struct value value)
{
    const struct function *function = find_function(value_part(value, OBJECT_CALLEE));
    return function && function->attributes ? value_argument(value, function->attributes)
                                            : (struct value){0};
}

static int parse_axes(struct value shape, struct value strides, struct view *view)
{
    view->rank = value_count(shape);
    if (shape.kind != VALUE_TUPLE || strides.kind != VALUE_TUPLE ||
        value_count(strides) != view->rank)
        return error_set(EIO, "damaged: expected a shape, and as many strides");
    if (view->rank > NPYFS_MAX_RANK)
        return error_rank_too_high(view->rank);
    for (size_t i = 0; i < view->rank; i++) {
        struct value count = value_item(shape, i), stride = value_item(strides, i);
        if (!value_is_size(count) || !value_is_size(stride) ||
            __builtin_mul_overflow(stride.integer, dtype_of(view->id)->block_bytes,
                                   &view->strides[i]))
            return error_set(EIO, "damaged: found an impossible length or stride for axis %zu", i);
        view->shape[i] = count.integer;
    }
    return 0;
}

/* A view of the whole storage, with no axes yet. */
static int start_view(struct storage_set *storages, struct value value, bool quantized,
                      struct view *view, struct storage *out_storage)
{
    int rc = storage_find(storages, value, out_storage);
    if (rc < 0)
        return rc;
    if (out_storage->quantized != quantized)
        return error_set(ENOTSUP, "found a %s storage, expected a %s one",
                         quantized ? "plain" : "quantized", quantized ? "quantized" : "plain");
    if (out_storage->id == DTYPE_OTHER)
        return error_set(ENOTSUP, "found a quantized tensor of 4 or 2 bits, expected 8 or 32");
    *view = (struct view){
        .id = out_storage->id,
        .flags = storages->big_endian ? VIEW_BIG_ENDIAN : 0,
        .storage = out_storage->extent,
        .offset = out_storage->start + out_storage->first * out_storage->item_size,
    };
    return 0;
}

/* A flag that we do not know may also mean that the stored bytes are not the values. */
static int parse_flags(struct value flags, struct view *view)
{
    if (flags.kind != VALUE_DICT)
        return 0;
    for (size_t i = 0; i < value_count(flags); i += 2) {
        struct value name = value_item(flags, i), set = value_item(flags, i + 1);
        unsigned flag = value_is_string(name, "neg")    ? VIEW_NEGATED
                        : value_is_string(name, "conj") ? VIEW_CONJUGATED
                                                        : 0;
        if (!flag || set.kind != VALUE_BOOL || value_count(flags) > 4)
            return error_set(ENOTSUP, "found a tensor with other flags than neg and conj");
        view->flags |= set.integer ? flag : 0;
    }
    return 0;
}

/* The call that makes a tensor, without the wrappers around it. */
struct call {
    const struct function
        *function; /* NULL if the innermost thing is a NumPy array, or no tensor */
    struct value arguments;
    struct value array;
};

static struct call unwrap(struct value value)
{
    struct value callee = value_part(value, OBJECT_CALLEE);
    struct value arguments = value_part(value, OBJECT_ARGUMENTS);
    const struct function *function;
    for (int i = 0; i < MAX_WRAPPERS && (function = find_function(callee)); i++) {
        struct value first = value_item(arguments, 0);
        if (function->role == ROLE_SUBCLASS) {
            callee = first;
            arguments = value_item(arguments, 2);
        } else if (function->role == ROLE_WRAPPER) {
            value = first;
            callee = value_part(first, OBJECT_CALLEE);
            arguments = value_part(first, OBJECT_ARGUMENTS);
        } else {
            return (struct call){.function = function, .arguments = arguments};
        }
    }
    return (struct call){.array = value};
}

static int parse_view(struct storage_set *storages, struct call call, struct view *view)
{
    enum role role = call.function->role;
    struct value arguments = call.arguments, offset = value_item(arguments, ARG_OFFSET);
    struct storage storage;
    int rc = start_view(storages, value_item(arguments, ARG_STORAGE), role == ROLE_QUANTIZED, view,
                        &storage);
    if (rc == 0 && role == ROLE_TYPED_TENSOR)
        rc = storage_parse_dtype(value_item(arguments, ARG_EXTRA), &view->id);
    if (rc == 0 && role != ROLE_QUANTIZED)
        rc = parse_flags(value_item(arguments, ARG_EXTRA + (role == ROLE_TYPED_TENSOR)), view);
    if (rc < 0)
        return rc;
    uint64_t skipped;
    if (!value_is_size(offset) ||
        !checked_mul((uint64_t)offset.integer, dtype_of(view->id)->block_bytes, &skipped) ||
        !checked_add(view->offset, skipped, &view->offset))
        return error_set(EIO, "damaged: expected an offset into its storage");
    return parse_axes(value_item(arguments, ARG_SHAPE), value_item(arguments, ARG_STRIDES), view);
}

/* A plain tensor that is part of a sparse or quantized one. */
static int parse_operand(struct storage_set *storages, struct value value, struct view *view)
{
    struct call call = unwrap(value);
    if (!call.function || call.function->role > ROLE_TYPED_TENSOR)
        return error_set(ENOTSUP,
                         "found a sparse or quantized tensor with a part that is no tensor");
    return parse_view(storages, call, view);
}

/* The quantization is (scheme, scale, zero point), and per channel the axis too. */
static int describe_quantized(struct storage_set *storages, struct call call, struct found *found)
{
    struct value given = value_item(call.arguments, ARG_QUANTIZATION);
    struct value scheme = value_global_in(value_item(given, 0), "torch");
    struct value scale = value_item(given, 1), zero = value_item(given, 2);
    struct quantization quantization = {.per_tensor = value_is_string(scheme, "per_tensor_affine")};
    struct view views[QUANTIZED_OPERANDS];
    int rc = parse_view(storages, call, &views[QUANTIZED_INTEGERS]);
    if (rc < 0)
        return rc;
    if (quantization.per_tensor && scale.kind == VALUE_FLOAT && zero.kind == VALUE_INT) {
        quantization.scale = scale.real;
        quantization.zero_point = zero.integer;
    } else if (value_starts_with(scheme, "per_channel_affine") &&
               value_is_size(value_item(given, 3))) {
        quantization.axis = (uint64_t)value_item(given, 3).integer;
        rc = parse_operand(storages, scale, &views[QUANTIZED_SCALES]);
        if (rc == 0)
            rc = parse_operand(storages, zero, &views[QUANTIZED_ZERO_POINTS]);
    } else {
        rc = error_set(ENOTSUP, "found a quantized tensor of an unknown scheme");
    }
    return rc < 0 ? rc : quantized_describe(&quantization, views, found);
}

static int parse_sparse_format(struct value name, struct sparse_format *out_format)
{
    static const struct {
        const char *name;
        struct sparse_format format;
    } formats[] = {
        {"torch.sparse_coo", {.compressed = false}},
        {"torch.sparse_csr", {.compressed = true}},
        {"torch.sparse_csc", {.compressed = true, .by_column = true}},
        {"torch.sparse_bsr", {.compressed = true, .blocked = true}},
        {"torch.sparse_bsc", {.compressed = true, .by_column = true, .blocked = true}},
    };
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        *out_format = formats[i].format;
        if (value_is_string(name, formats[i].name))
            return 0;
    }
    return error_set(ENOTSUP, "found a sparse tensor of the unknown layout '%s'",
                     value_text(name).text);
}

static int describe_sparse(struct storage_set *storages, struct call call, struct found *found)
{
    struct value parts = value_item(call.arguments, 1);
    struct sparse_format format;
    struct view views[SPARSE_OPERANDS];
    size_t next = 0, rank;
    int64_t shape[NPYFS_MAX_RANK];
    int rc = parse_sparse_format(value_argument(value_item(call.arguments, 0), 0), &format);
    if (rc == 0 && format.compressed)
        rc = parse_operand(storages, value_item(parts, next++), &views[SPARSE_STARTS]);
    if (rc == 0)
        rc = parse_operand(storages, value_item(parts, next++), &views[SPARSE_INDICES]);
    if (rc == 0)
        rc = parse_operand(storages, value_item(parts, next++), &views[SPARSE_VALUES]);
    if (rc < 0)
        return rc;
    if (!value_to_shape(value_item(parts, next), shape, &rank))
        return error_set(EIO, "damaged: expected the shape of a sparse tensor");
    return sparse_describe(format, views, rank, shape, found);
}

/* A storage that was saved by itself is shown as a vector. */
static int describe_storage(struct storage_set *storages, struct value value, struct found *found)
{
    struct storage storage;
    struct view view;
    int rc = start_view(storages, value, false, &view, &storage);
    if (rc < 0)
        return rc;
    view.rank = 1;
    view.shape[0] = (int64_t)storage.length;
    view.strides[0] = (int64_t)storage.item_size;
    return view_describe(&view, found);
}

int rebuild_describe(struct storage_set *storages, struct value value, struct found *found)
{
    if (storage_probe(value) || value_is_call(value, "torch", "_load_from_bytes"))
        return describe_storage(storages, value, found);
    struct call call = unwrap(value);
    if (ndarray_probe(call.array) || ndarray_probe_wrapped(call.array))
        return ndarray_describe(storages, call.array, found);
    if (!call.function)
        return error_set(ENOTSUP, "found a wrapper around something that is no tensor");

    enum role role = call.function->role;
    if (role == ROLE_NO_ARRAY)
        return error_set(ENOTSUP, "found %s, expected a plain array", call.function->what);
    if (role == ROLE_QUANTIZED || role == ROLE_SPARSE) {
        found->addition = true;
        return role == ROLE_SPARSE ? describe_sparse(storages, call, found)
                                   : describe_quantized(storages, call, found);
    }
    struct view view;
    int rc = parse_view(storages, call, &view);
    return rc < 0 ? rc : view_describe(&view, found);
}
