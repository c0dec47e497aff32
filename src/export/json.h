/* Writing JSON, for the headers of typed formats and for the commands. */
#ifndef EXPORT_JSON_H
#define EXPORT_JSON_H

#include "provider/provider.h"

#include <jansson.h>

/* Takes over `value`, which is NULL if making it ran out of memory. The flags are Jansson's. */
void text_add_json(struct text *text, json_t *value, size_t flags);

/* Adds an array of numbers that are not negative. */
void text_add_json_integers(struct text *text, const int64_t *values, size_t count);

/* Adds a shape as an array. */
static inline void text_add_json_shape(struct text *text, const struct layout *layout)
{
    text_add_json_integers(text, layout->shape, layout->rank);
}

/* Adds a tensor's name as a string. Returns false, and adds nothing, if it is not UTF-8. */
bool text_add_json_name(struct text *text, const char *name);

/*
 * A new object with the source's metadata. safetensors allows strings alone there, so any other
 * value becomes the string of its JSON.
 */
int metadata_as_strings(npyfs_provider *source, json_t **out_object);

#endif
