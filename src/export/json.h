/* Writing JSON, for the headers of typed formats and for the commands. */
#ifndef EXPORT_JSON_H
#define EXPORT_JSON_H

#include "provider/provider.h"

#include <jansson.h>

/* Takes over `value`, which is NULL if making it ran out of memory. The flags are Jansson's. */
void text_add_json(struct text *text, json_t *value, size_t flags);

/* Adds a shape as an array. */
void text_add_json_shape(struct text *text, const struct layout *layout);

/*
 * Adds the source's metadata between `before` and `after`, or nothing if it has none. safetensors
 * allows strings alone there, so any other value becomes the string of its JSON.
 */
int text_add_metadata(struct text *text, npyfs_provider *source, const char *before,
                      size_t before_size, char after);

#endif
