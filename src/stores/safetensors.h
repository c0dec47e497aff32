/* What the safetensors reader shares with the writer and the list of shards. */
#ifndef STORES_SAFETENSORS_H
#define STORES_SAFETENSORS_H

#include "tensor/dtype.h"

#define SAFETENSORS_METADATA_KEY "__metadata__"

/* As in "F32"; NULL for a type that the format cannot hold. */
static inline const char *safetensors_type_name(enum dtype_id id)
{
    static const char *const names[DTYPE_COUNT] = {
        [DTYPE_BOOL] = "BOOL",
        [DTYPE_INT8] = "I8",
        [DTYPE_INT16] = "I16",
        [DTYPE_INT32] = "I32",
        [DTYPE_INT64] = "I64",
        [DTYPE_UINT8] = "U8",
        [DTYPE_UINT16] = "U16",
        [DTYPE_UINT32] = "U32",
        [DTYPE_UINT64] = "U64",
        [DTYPE_FLOAT16] = "F16",
        [DTYPE_FLOAT32] = "F32",
        [DTYPE_FLOAT64] = "F64",
        [DTYPE_COMPLEX64] = "C64",
        [DTYPE_BFLOAT16] = "BF16",
        [DTYPE_FLOAT8_E4M3FN] = "F8_E4M3",
        [DTYPE_FLOAT8_E4M3FNUZ] = "F8_E4M3FNUZ",
        [DTYPE_FLOAT8_E5M2] = "F8_E5M2",
        [DTYPE_FLOAT8_E5M2FNUZ] = "F8_E5M2FNUZ",
        [DTYPE_FLOAT8_E8M0FNU] = "F8_E8M0",
        [DTYPE_FLOAT6_E2M3FN] = "F6_E2M3",
        [DTYPE_FLOAT6_E3M2FN] = "F6_E3M2",
        [DTYPE_FLOAT4_E2M1FN] = "F4",
    };
    return names[id];
}

struct index;
struct index_item;
struct input;
struct json_t;

/* Whether a shard's tensor belongs to the model. */
typedef bool shard_filter_fn(void *context, const char *name, size_t name_size);

/* Loads one file. With a `filter`, only the tensors that pass it. */
int safetensors_load(struct index *index, struct input *input, shard_filter_fn *filter,
                     void *context);

typedef int safetensors_item_fn(void *context, const struct index_item *item);

/*
 * Reads the header at `start`, and hands each tensor to `visit` instead of the index, which only
 * warns. The object `metadata`, unless NULL, has been filled by then.
 */
int safetensors_scan(struct index *index, struct input *input, uint64_t start,
                     struct json_t *metadata, safetensors_item_fn *visit, void *context);

#endif
