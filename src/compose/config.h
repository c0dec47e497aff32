/*
 * Small changes to a model's config.json. They are made in its text, so that all else stays as it
 * was written, including the NaN and Infinity that Python writes and JSON parsers refuse.
 */
#ifndef COMPOSE_CONFIG_H
#define COMPOSE_CONFIG_H

#include "provider/provider.h"

#define CONFIG_MAX_BYTES 100000000

/* Adds the bytes of a companion to `config`. -EFBIG past the limit. */
int config_read(npyfs_tensor *file, struct text *config);

/* Whether the outermost object has the key. */
bool config_has(const struct text *config, const char *key);

/*
 * Gives the key another value wherever a model has it: in the outermost object, and in those of the
 * model's parts, such as its text encoder, which are known by their "model_type". It looks no
 * deeper than eight levels.
 */
void config_replace(struct text *config, const char *key, const char *json);

/* Removes the key from every object that has it. */
void config_remove(struct text *config, const char *key);

/* The companions of a model whose weights show dequantized: none of them speaks of quantization. */
int companions_dequantized(npyfs_provider *companions, npyfs_provider **out_provider);

#endif
