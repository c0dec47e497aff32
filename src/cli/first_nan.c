#include "cli/first_nan.h"

#include "cli/terminal.h"
#include "provider/name.h"

#include <jansson.h>
#include <string.h>

static void add_member(struct text *line, const char *label, const char *value)
{
    if (!value)
        return;
    text_add_string(line, label);
    text_add_printable(line, value);
}

static void add_record(struct text *text, json_t *record)
{
    json_t *step = json_object_get(record, "step");
    const char *phase = json_string_value(json_object_get(record, "phase"));
    const char *module = json_string_value(json_object_get(record, "module"));
    if (!json_is_integer(step) || !phase)
        return;

    struct text line = {0};
    text_add_format(&line, "first NaN or Inf: step %lld", (long long)json_integer_value(step));
    add_member(&line, ", phase ", phase);
    add_member(&line, ", module ", module && !*module ? "(the model)" : module);
    add_member(&line, ", tensor ", json_string_value(json_object_get(record, "tensor")));
    add_member(&line, "; ", json_string_value(json_object_get(record, "note")));
    text->failed |= line.failed;
    text_add_styled(text, STYLE_ALARM, line.failed ? "" : line.data);
    text_add_string(text, "\n");
    text_deinit(&line);
}

int text_add_first_nan(struct text *text, npyfs_provider *source)
{
    json_t *metadata = NULL;
    int rc = provider_metadata(source, &metadata);
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at)) {
        if (strcmp(path_leaf(json_object_iter_key(at)), "first_nan") != 0)
            continue;
        /* A snapshot that was exported to safetensors has the record as a string of JSON. */
        json_t *value = json_object_iter_value(at);
        json_t *record = json_is_string(value) ? json_loads(json_string_value(value), 0, NULL)
                                               : json_incref(value);
        add_record(text, record);
        json_decref(record);
    }
    json_decref(metadata);
    return rc < 0 ? rc : text_status(text);
}
