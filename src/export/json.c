#include "export/json.h"

#include <inttypes.h>

static int add_to_text(const char *bytes, size_t size, void *text)
{
    text_add(text, bytes, size);
    return ((struct text *)text)->failed ? -1 : 0;
}

void text_add_json(struct text *text, json_t *value, size_t flags)
{
    if (!value || json_dump_callback(value, add_to_text, text, JSON_ENCODE_ANY | flags) < 0)
        text->failed = true;
    json_decref(value);
}

static json_t *strings_of(json_t *metadata)
{
    json_t *strings = json_copy(metadata);
    for (void *at = json_object_iter(strings); at; at = json_object_iter_next(strings, at)) {
        json_t *value = json_object_iter_value(at);
        if (json_is_string(value))
            continue;
        struct text json = {0};
        text_add_json(&json, json_incref(value), JSON_COMPACT);
        bool failed = json.failed || json_object_iter_set_new(strings, at, json_string(json.data));
        text_deinit(&json);
        if (failed) {
            json_decref(strings);
            return NULL;
        }
    }
    return strings;
}

void text_add_json_shape(struct text *text, const struct layout *layout)
{
    text_add_string(text, "[");
    for (size_t axis = 0; axis < layout->rank; axis++)
        text_add_format(text, "%s%" PRId64, axis > 0 ? "," : "", layout->shape[axis]);
    text_add_string(text, "]");
}

int text_add_metadata(struct text *text, npyfs_provider *source, const char *before,
                      size_t before_size, char after)
{
    json_t *metadata = NULL;
    int rc = provider_metadata(source, &metadata);
    if (rc == 0 && json_object_size(metadata) > 0) {
        text_add(text, before, before_size);
        text_add_json(text, strings_of(metadata), JSON_COMPACT);
        text_add(text, &after, 1);
    }
    json_decref(metadata);
    return rc < 0 ? rc : text_status(text);
}
