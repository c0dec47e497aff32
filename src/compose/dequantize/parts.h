/*
 * The tensors that a quantized weight is stored as. Their names follow from the weight's, so each
 * weight can be looked at by itself, with no plan of the whole model to keep up to date.
 */
#ifndef COMPOSE_DEQUANTIZE_PARTS_H
#define COMPOSE_DEQUANTIZE_PARTS_H

#include "base/text.h"
#include "provider/provider.h"

/* The spellings are in parts.c. */
enum role {
    /* What has the weight's own name. */
    ROLE_WEIGHT,
    /* clang-format off */
    ROLE_PACKED, ROLE_QWEIGHT, ROLE_BLOCKS, ROLE_DOT_BLOCKS,
    ROLE_SCALE, ROLE_SCALE_INV, ROLE_SCALE_2, ROLE_GLOBAL_SCALE, ROLE_ZERO_POINT, ROLE_SHAPE,
    ROLE_WEIGHT_G_IDX, ROLE_LAYER_SCALE, ROLE_SCALE_WEIGHT, ROLE_BLOCK_SCALES, ROLE_DOT_SCALES,
    ROLE_SCALES, ROLE_QZEROS, ROLE_G_IDX, ROLE_BIASES,
    ROLE_NF4_STATE, ROLE_FP4_STATE, ROLE_ABSMAX, ROLE_QUANT_MAP, ROLE_NESTED_ABSMAX,
    ROLE_NESTED_QUANT_MAP, ROLE_SCB, ROLE_FORMAT, ROLE_PRE_QUANT_SCALE, ROLE_COMFY_QUANT,
    /* These are for quantizing the layer's input, and mean nothing for a float weight. */
    ROLE_INPUT_SCALE, ROLE_INPUT_GLOBAL_SCALE, ROLE_INPUT_ZERO_POINT, ROLE_ACTIVATION_SCALE,
    ROLE_SCALE_INPUT,
    /* clang-format on */
    ROLE_COUNT
};

typedef uint64_t role_set;
#define ROLE(name) ((role_set)1 << ROLE_##name)
#define ROLES_OF_INPUT (((role_set)1 << ROLE_COUNT) - ROLE(INPUT_SCALE))

/* Each puts a path into `out`. False if there can be none, or for lack of memory. */
bool path_of_part(const char *weight, enum role role, struct text *out);
bool path_of_weight(const char *part, enum role role, struct text *out);

/* Whether the path is that of a layer's "weight", the only name that has parts beside it. */
bool path_is_layer_weight(const char *path);

/* Where parts are looked for: in a provider, or in a listing of it. */
struct finder {
    npyfs_provider *provider;
    int (*stat)(const struct finder *finder, const char *path, struct entry *out_entry);
};

/* A finder that asks the provider itself. */
struct finder finder_of(npyfs_provider *provider);

struct layer_parts {
    /* Of the weight, borrowed. */
    const char *path;
    role_set present;
    struct entry entries[ROLE_COUNT];
    /* In C order. NULL until layer_parts_open(). */
    npyfs_tensor *tensors[ROLE_COUNT];
};

static inline bool has_part(const struct layer_parts *parts, role_set any)
{
    return (parts->present & any) != 0;
}

/* Sees which of a weight's possible parts exist. */
int layer_parts_find(struct layer_parts *parts, const struct finder *finder, const char *path);

/* Opens them. -ESTALE if one has changed since it was found. */
int layer_parts_open(struct layer_parts *parts, npyfs_provider *provider);

void layer_parts_deinit(struct layer_parts *parts);

/* A part's name, for a message. Use it in place: `part_name(parts, role).text`. */
struct part_name {
    char text[256];
} part_name(const struct layer_parts *parts, enum role role);

#endif
