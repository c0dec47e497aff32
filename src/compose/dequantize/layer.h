/* What a path stands for once weights are dequantized. */
#ifndef COMPOSE_DEQUANTIZE_LAYER_H
#define COMPOSE_DEQUANTIZE_LAYER_H

#include "compose/dequantize/parts.h"
#include "compose/dequantize/settings.h"

struct layer {
    struct layer_parts parts;
    /* The rest applies unless this is NULL, as it is where no quantized weight has the path. */
    npyfs_tensor *tensor;
    struct entry entry;
    /* The parts that the weight replaces, and the one of them that gives it its mode and times. */
    role_set used;
    enum role main;
};

/*
 * Looks for a quantized weight at a path, which it borrows. Fails for one that lacks a part or
 * makes no sense, and with -ESTALE if its parts changed meanwhile. Clear the layer in any case.
 */
int layer_read(struct layer *layer, const struct finder *finder, struct settings_cache *cache,
               const char *path);

void layer_deinit(struct layer *layer);

/* Returns 1 if the parts of a weight at the path claim to be quantized, whole or not; else 0. */
int layer_is_quantized(const struct finder *finder, const char *path);

#endif
