#include "stores/torch/rebuild.h"

#include "base/util.h"
#include "stores/damage.h"
#include "stores/torch/ndarray.h"
#include "stores/torch/view.h"

#include <inttypes.h>

/* How many wrappers may surround a tensor. PyTorch nests two. */
#define MAX_WRAPPERS 8

enum role {
    /* (storage, offset, shape, strides, requires_grad, hooks, [dtype], [flags]) */
    ROLE_TENSOR,
    ROLE_TYPED_TENSOR,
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
    {"_rebuild_sparse_tensor", ROLE_NO_ARRAY, 0, "a sparse tensor"},
    {"_rebuild_sparse_csr_tensor", ROLE_NO_ARRAY, 0, "a sparse tensor"},
    {"_rebuild_qtensor", ROLE_NO_ARRAY, 0, "a quantized tensor"},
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

/* Finds the view's storage in the file. */
static int describe_view(struct storage_set *storages, const struct storage *storage,
                         struct view *view, struct found *found)
{
    int rc = storages->locate(storages, storage->key, &view->storage);
    if (rc < 0)
        return rc;
    uint64_t size = storage->count * storage->item_size;
    if (view->storage.size < size)
        return error_set(EIO, "damaged: found %" PRIu64 " bytes in storage %.*s, expected %" PRIu64,
                         view->storage.size, shown_size(storage->key.size), storage->key.bytes,
                         size);
    view->offset += storage->first * storage->item_size;
    view->flags |= storages->big_endian ? VIEW_BIG_ENDIAN : 0;
    return view_describe(view, found);
}

static int start_view(struct view *view, enum dtype_id id)
{
    if (id == DTYPE_OTHER)
        return error_set(ENOTSUP, "found a quantized storage, expected a plain array");
    *view = (struct view){.id = id};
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

static int describe_tensor(struct storage_set *storages, struct value arguments, bool typed,
                           struct found *found)
{
    struct storage storage;
    int rc = storage_parse(value_item(arguments, ARG_STORAGE), &storage);
    if (rc == 0 && typed)
        rc = storage_parse_dtype(value_item(arguments, ARG_EXTRA), &storage.id);

    struct view view;
    if (rc < 0 || (rc = start_view(&view, storage.id)) < 0 ||
        (rc = parse_flags(value_item(arguments, typed ? ARG_EXTRA + 1 : ARG_EXTRA), &view)) < 0)
        return rc;
    struct value offset = value_item(arguments, ARG_OFFSET);
    if (!value_is_size(offset) ||
        !checked_mul((uint64_t)offset.integer, dtype_of(view.id)->block_bytes, &view.offset))
        return error_set(EIO, "damaged: expected an offset into its storage");
    rc = parse_axes(value_item(arguments, ARG_SHAPE), value_item(arguments, ARG_STRIDES), &view);
    return rc < 0 ? rc : describe_view(storages, &storage, &view, found);
}

/* A storage that was saved by itself is shown as a vector. */
static int describe_storage(struct storage_set *storages, struct value value, struct found *found)
{
    struct storage storage;
    struct view view;
    int rc = storage_parse(value, &storage);
    if (rc < 0 || (rc = start_view(&view, storage.id)) < 0)
        return rc;
    view.rank = 1;
    view.shape[0] = (int64_t)storage.length;
    view.strides[0] = (int64_t)storage.item_size;
    return describe_view(storages, &storage, &view, found);
}

int rebuild_describe(struct storage_set *storages, struct value value, struct found *found)
{
    if (ndarray_probe(value))
        return ndarray_describe(value, found);
    if (storage_probe(value))
        return describe_storage(storages, value, found);

    struct value callee = value_part(value, OBJECT_CALLEE);
    struct value arguments = value_part(value, OBJECT_ARGUMENTS);
    const struct function *function;
    for (int i = 0; i < MAX_WRAPPERS && (function = find_function(callee)); i++) {
        struct value first = value_item(arguments, 0);
        switch (function->role) {
        case ROLE_TENSOR:
        case ROLE_TYPED_TENSOR:
            return describe_tensor(storages, arguments, function->role == ROLE_TYPED_TENSOR, found);
        case ROLE_WRAPPER:
            if (ndarray_probe(first))
                return ndarray_describe(first, found);
            callee = value_part(first, OBJECT_CALLEE);
            arguments = value_part(first, OBJECT_ARGUMENTS);
            break;
        case ROLE_SUBCLASS:
            callee = first;
            arguments = value_item(arguments, 2);
            break;
        case ROLE_NO_ARRAY:
            return error_set(ENOTSUP, "found %s, expected a plain array", function->what);
        }
    }
    return error_set(ENOTSUP, "found a wrapper around something that is no tensor");
}
