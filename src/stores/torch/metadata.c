#include "stores/torch/metadata.h"

#include <jansson.h>
#include <math.h>
#include <string.h>

static bool is_plain_text(const char *bytes, size_t size)
{
    if (size > METADATA_MAX_STRING)
        return false;
    uint32_t character;
    for (size_t at = 0, length; at < size; at += length)
        if ((length = utf8_decode(bytes + at, size - at, &character)) == 0 || character == 0)
            return false;
    return true;
}

static json_t *to_json(struct value value)
{
    switch (value.kind) {
    case VALUE_BOOL:
        return json_boolean(value.integer);
    case VALUE_INT:
        return json_integer(value.integer);
    case VALUE_FLOAT:
        /* JSON has no word for these, and a best loss starts at infinity. */
        if (!isfinite(value.real))
            return json_string(isnan(value.real) ? "nan" : value.real > 0 ? "inf" : "-inf");
        return json_real(value.real);
    case VALUE_STRING:
        return json_stringn(value.bytes, value.size);
    default:
        return json_null();
    }
}

int metadata_add(struct index *index, const struct text *name, struct value value)
{
    json_t *metadata = index_metadata(index);
    if (value.kind < VALUE_NONE || value.kind > VALUE_STRING ||
        json_object_size(metadata) >= METADATA_MAX_ENTRIES ||
        !is_plain_text(name->data, name->size) ||
        (value.kind == VALUE_STRING && !is_plain_text(value.bytes, value.size)))
        return 0;
    return json_object_set_new(metadata, name->data, to_json(value)) < 0 ? error_no_memory() : 0;
}
