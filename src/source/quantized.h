/* Whether quantized layers show as their parts or as weights, and what the user is told of that. */
#ifndef SOURCE_QUANTIZED_H
#define SOURCE_QUANTIZED_H

#include "provider/provider.h"

/*
 * Replaces a store, or stores with their overlay, by what the options want shown of it. On failure
 * it is released, and set to NULL. `path` is for messages.
 */
int show_weights(const char *path, const npyfs_options *options, npyfs_provider **provider);

#endif
