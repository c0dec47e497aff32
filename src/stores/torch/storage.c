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
    {"QInt8Storage", DTYPE_INT8, 1},
    {"QUInt8Storage", DTYPE_UINT8, 1},
    {"QInt32Storage", DTYPE_INT32, 4},
    {"QUInt4x2Storage", DTYPE_OTHER, 1},
    {"QUInt2x4Storage", DTYPE_OTHER, 1},
};

enum {
    VIEW_KEY,
    VIEW_FIRST,
    VIEW_LENGTH
};

bool storage_probe(struct value value)
{
    return value.kind == VALUE_PERSISTENT &&
           value_is_string(value_item(value_item(value, 0), STORAGE_ID_TAG), "storage");
}

int storage_parse_class(struct value global, struct storage *storage)
{
    struct value name = value_global_in(global, "torch");
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        if (value_is_string(name, classes[i].name)) {
            storage->id = classes[i].id;
            storage->quantized = classes[i].name[0] == 'Q';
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
    struct value id = value_item(value, 0);
    struct value key = value_item(id, STORAGE_ID_KEY), count = value_item(id, STORAGE_ID_COUNT);
    /* Keys are numbers. A long one would be hashed again for each of its tensors. */
    bool short_key =
        key.kind == VALUE_INT || (key.kind == VALUE_STRING && key.size <= VALUE_TEXT_MAX);
    if (!storage_probe(value) || !short_key || !value_is_size(count))
        return error_set(EIO, "damaged: expected a storage with a class, a key and a size");
    *out_storage = (struct storage){
        .key = key, .count = (uint64_t)count.integer, .length = (uint64_t)count.integer};
    int rc = storage_parse_class(value_item(id, STORAGE_ID_CLASS), out_storage);
    if (rc < 0)
        return rc;

    struct value view = value_item(id, STORAGE_ID_VIEW);
    struct value first = value_item(view, VIEW_FIRST), length = value_item(view, VIEW_LENGTH);
    if (value_is_size(first) && value_is_size(length)) {
        out_storage->first = (uint64_t)first.integer;
        out_storage->length = (uint64_t)length.integer;
    }
    uint64_t bytes;
    if (!checked_mul(out_storage->count, out_storage->item_size, &bytes) ||
        !range_fits(out_storage->first, out_storage->length, out_storage->count))
        return error_set(EIO, "damaged: storage %s has an impossible size", value_text(key).text);
    return 0;
}

int storage_find(struct storage_set *set, struct value value, struct storage *out_storage)
{
    if (value_is_call(value, "torch", "_load_from_bytes")) {
        struct value saved = value_argument(value, 0);
        value.node->used = true;
        if (saved.kind == VALUE_BLOB)
            return set->unwrap(set, saved, out_storage);
        return error_set(ENOTSUP, "found a storage that is encoded in the pickle; save it with "
                                  "torch.save, or with protocol 3 or later");
    }
    int rc = storage_parse(value, out_storage);
    if (rc < 0 || (rc = set->locate(set, out_storage->key, &out_storage->extent)) < 0)
        return rc;
    value.node->used = true;
    uint64_t size = out_storage->count * out_storage->item_size;
    if (out_storage->extent.size < size)
        return error_set(EIO, "damaged: found %" PRIu64 " bytes in storage %s, expected %" PRIu64,
                         out_storage->extent.size, value_text(out_storage->key).text, size);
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
