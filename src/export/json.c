#include "export/json.h"

#include "provider/name.h"

#include <string.h>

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

/* A header of many tensors is mostly these numbers, and printf would take most of its time. */
void text_add_json_integers(struct text *text, const int64_t *values, size_t count)
{
    text_add_string(text, "[");
    for (size_t i = 0; i < count; i++) {
        char digits[24], *end = digits + sizeof digits, *at = end;
        for (int64_t value = values[i]; value > 0 || at == end; value /= 10)
            *--at = (char)('0' + value % 10);
        if (i > 0)
            *--at = ',';
        text_add(text, at, (size_t)(end - at));
    }
    text_add_string(text, "]");
}

static bool needs_no_escape(const char *name)
{
    while (*name >= ' ' && *name <= '~' && *name != '"' && *name != '\\')
        name++;
    return !*name;
}

bool text_add_json_name(struct text *text, const char *name)
{
    if (needs_no_escape(name)) {
        text_add_string(text, "\"");
        text_add_string(text, name);
        text_add_string(text, "\"");
        return true;
    }
    struct text bytes = {0};
    name_to_bytes(name, &bytes);
    bool valid = is_utf8(bytes.data, bytes.size);
    if (valid)
        text_add_json(text, bytes.failed ? NULL : json_stringn(bytes.data, bytes.size), 0);
    text_deinit(&bytes);
    return valid;
}

int metadata_as_strings(npyfs_provider *source, json_t **out_object)
{
    json_t *metadata = NULL;
    int rc = provider_metadata(source, &metadata);
    *out_object = rc == 0 ? strings_of(metadata) : NULL;
    json_decref(metadata);
    return rc < 0 || *out_object ? rc : error_no_memory();
}
