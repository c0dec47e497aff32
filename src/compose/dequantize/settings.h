/* How a model was quantized, as the JSON files beside its weights tell. */
#ifndef COMPOSE_DEQUANTIZE_SETTINGS_H
#define COMPOSE_DEQUANTIZE_SETTINGS_H

#include "base/file.h"
#include "base/table.h"
#include "provider/lock.h"

#include <jansson.h>

#define SETTINGS_MAX_SIZE (16 << 20)

/*
 * The settings of each file of weights that has been met. They are read again only when that file
 * is replaced: at any other time its folder may lie hidden under the very mount that asks.
 */
struct settings_cache {
    struct refs refs;
    struct lock lock; /* guards the table */
    struct table table;
};

struct settings_cache *settings_cache_new(void);
void settings_cache_release(struct settings_cache *cache);

/*
 * Gives a new reference to an object whose "quant_method" is a string, or NULL where nothing says
 * that the model is quantized. Fails for a file of settings that is there and cannot be read.
 */
int settings_find(struct settings_cache *cache, const struct input *weights, json_t **out_settings);

/* Gives the first quant_method met so far that no family has, for free(); or NULL. */
char *settings_find_unknown_method(struct settings_cache *cache);

/* -ENOTSUP for settings, which may be NULL, of a model whose weights no family can give. */
int settings_check(const json_t *settings);

/* These take NULL for the settings. The string is "" if the member is none. */
const char *settings_string(const json_t *settings, const char *key);
bool settings_say(const json_t *settings, const char *key, const char *expected);

/* The value, if that is a positive integer; else 0. */
uint64_t json_count(const json_t *value);

#endif
