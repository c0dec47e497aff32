/*
 * A source in which each quantized layer shows as one float32 weight, and its parts are hidden. See
 * npyfs-quantized(7). It lies above any overlay, so that an overlay means the same with and without
 * it: a save over such a weight stores the new values and removes the parts, in one commit.
 */
#ifndef COMPOSE_DEQUANTIZE_PROVIDER_H
#define COMPOSE_DEQUANTIZE_PROVIDER_H

#include "provider/provider.h"

/* Retains `stored`. Fails, naming the part, if one of its layers is not whole. */
int dequantize_new(npyfs_provider *stored, npyfs_provider **out_provider);

/* Takes what dequantize_new() made. Gives a quant_method that it could not undo, for free(); or
 * NULL. */
char *dequantize_find_unknown_method(npyfs_provider *provider);

/* Gives the name of a quantized weight of `stored`, for free(); NULL if it has none. */
int dequantize_find_example(npyfs_provider *stored, char **out_name);

#endif
