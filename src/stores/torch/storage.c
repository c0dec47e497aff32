#include "stores/torch/storage.h"

#include "base/util.h"
#include "stores/damage.h"

static const struct storage_class {
    const char *name;
    enum dtype_id id;
    unsigned item_size;
} classes[] = {
    {"FloatStorage", DTYPE_FLOAT32, 4},
    {"BFloat16Storage", DTYPE_BFLOAT16, 2},
    {"HalfStorage", DTYPE_FLOAT16, 2},
    {"DoubleStorage", DTYPE_FLOAT64, 8},
    {"LongStorage", DTYPE_INT64, 8},
    {"IntStorage", DTYPE_INT32, 4},
    {"ShortStorage", DTYPE_INT16, 2},
    {"CharStorage", DTYPE_INT8, 1},
    {"ByteStorage", DTYPE_UINT8, 1},
    {"BoolStorage", DTYPE_BOOL, 1},
    {"ComplexFloatStorage", DTYPE_COMPLEX64, 8},
    {"ComplexDoubleStorage", DTYPE_COMPLEX128, 16},
    {"UntypedStorage", DTYPE_UINT8, 1},
    {"_UntypedStorage", DTYPE_UINT8, 1},
    {"QInt8Storage", DTYPE_OTHER, 1},
    {"QUInt8Storage", DTYPE_OTHER, 1},
    {"QInt32Storage", DTYPE_OTHER, 4},
    {"QUInt4x2Storage", DTYPE_OTHER, 1},
    {"QUInt2x4Storage", DTYPE_OTHER, 1},
};

/* The id is ('storage', class, key, device, count), and in legacy files also a view or None. */
enum {
    ID_TAG,
    ID_CLASS,
    ID_KEY,
    ID_DEVICE,
    ID_COUNT,
    ID_VIEW
};
enum {
    VIEW_KEY,
    VIEW_FIRST,
    VIEW_LENGTH
};

bool storage_probe(struct value value)
{
    return value.kind == VALUE_PERSISTENT &&
           value_is_string(value_item(value_item(value, 0), ID_TAG), "storage");
}

static int parse_class(struct value global, struct storage *storage)
{
    struct value name = value_global_in(global, "torch");
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        if (value_is_string(name, classes[i].name)) {
            storage->id = classes[i].id;
            storage->item_size = classes[i].item_size;
            return 0;
        }
    }
    if (name.kind != VALUE_STRING)
        return error_set(ENOTSUP, "found a storage of a class that is not PyTorch's");
    return error_set(ENOTSUP, "found a storage of the unknown class %.*s", shown_size(name.size),
                     name.bytes);
}

int storage_parse(struct value value, struct storage *out_storage)
{
    /* Keys are numbers in decimal. A longer one would be hashed again for each of its tensors. */
    enum {
        KEY_MAX = 255
    };
    struct value id = value_item(value, 0);
    struct value key = value_item(id, ID_KEY), count = value_item(id, ID_COUNT);
    if (!storage_probe(value) || key.kind != VALUE_STRING || key.size > KEY_MAX ||
        !value_is_size(count))
        return error_set(EIO, "damaged: expected a storage with a class, a key and a size");
    *out_storage = (struct storage){
        .key = key, .count = (uint64_t)count.integer, .length = (uint64_t)count.integer};
    int rc = parse_class(value_item(id, ID_CLASS), out_storage);
    if (rc < 0)
        return rc;

    struct value view = value_item(id, ID_VIEW);
    struct value first = value_item(view, VIEW_FIRST), length = value_item(view, VIEW_LENGTH);
    if (value_is_size(first) && value_is_size(length)) {
        out_storage->first = (uint64_t)first.integer;
        out_storage->length = (uint64_t)length.integer;
    }
    uint64_t bytes;
    if (!checked_mul(out_storage->count, out_storage->item_size, &bytes) ||
        !range_fits(out_storage->first, out_storage->length, out_storage->count))
        return error_set(EIO, "damaged: storage %.*s has an impossible size", shown_size(key.size),
                         key.bytes);
    return 0;
}

int storage_parse_dtype(struct value global, enum dtype_id *out_id)
{
    struct value name = value_global_in(global, "torch");
    if (name.kind != VALUE_STRING)
        return error_set(EIO, "damaged: expected one of PyTorch's dtypes");
    *out_id = DTYPE_FLOAT4_E2M1FN;
    if (value_is_string(name, "float4_e2m1fn_x2"))
        return 0;
    /* PyTorch spells the others as we do. */
    for (*out_id = DTYPE_BOOL; *out_id <= DTYPE_FLOAT8_E8M0FNU; ++*out_id)
        if (value_is_string(name, dtype_of(*out_id)->name))
            return 0;
    return error_set(ENOTSUP, "found the unknown type torch.%.*s", shown_size(name.size),
                     name.bytes);
}
