#include "stores/json.h"

#include "base/text.h"
#include "base/util.h"
#include "stores/damage.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct walk {
    const char *text;
    size_t size;
    size_t at;
    uint64_t file_offset; /* of the text, for messages */
};

size_t space_size(const void *text, size_t size)
{
    const char *bytes = text;
    size_t i = 0;
    while (i < size &&
           (bytes[i] == ' ' || bytes[i] == '\n' || bytes[i] == '\r' || bytes[i] == '\t'))
        i++;
    return i;
}

int walk_peek(struct walk *walk)
{
    walk->at += space_size(walk->text + walk->at, walk->size - walk->at);
    return walk->at < walk->size ? (unsigned char)walk->text[walk->at] : EOF;
}

static bool take(struct walk *walk, char character)
{
    bool found = walk_peek(walk) == character;
    walk->at += found;
    return found;
}

static int unexpected(struct walk *walk, const char *expected)
{
    int found = walk_peek(walk);
    uint64_t where = walk->file_offset + walk->at;
    if (found == EOF)
        return error_set(EINVAL, "JSON cut short at byte %" PRIu64 ", expected %s", where,
                         expected);
    if (found > ' ' && found <= '~')
        return error_set(EINVAL, "bad JSON at byte %" PRIu64 ": found '%c', expected %s", where,
                         found, expected);
    return error_set(EINVAL, "bad JSON at byte %" PRIu64 ": found 0x%02x, expected %s", where,
                     (unsigned)found, expected);
}

int walk_value(struct walk *walk, json_t **out_value)
{
    bool is_string = walk_peek(walk) == '"';
    size_t left = walk->size - walk->at;
    size_t size = is_string ? left : min_u64(left, WALK_MAX_VALUE);
    json_error_t error;
    errno = 0;
    *out_value = json_loadb(walk->text + walk->at, size,
                            JSON_DISABLE_EOF_CHECK | JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    walk->at += (size_t)error.position;
    if (*out_value)
        return 0;

    /* Jansson does not report every failed allocation as one. */
    if (errno == ENOMEM || error.text[0] == '\0')
        return error_no_memory();
    if ((size_t)error.position == size && size < left)
        return error_set(EINVAL, "found a JSON value longer than the limit of 1 MiB");
    bool ended = json_error_code(&error) == json_error_premature_end_of_input;
    return error_set(EINVAL, "%s at byte %" PRIu64 ": %s", ended ? "JSON cut short" : "bad JSON",
                     walk->file_offset + walk->at, error.text);
}

static int walk_member(struct walk *walk, member_fn *visit, void *context)
{
    if (walk_peek(walk) != '"')
        return unexpected(walk, "a key");
    json_t *key;
    int rc = walk_value(walk, &key);
    if (rc < 0)
        return rc;
    rc = take(walk, ':') ? visit(context, walk, json_string_value(key), json_string_length(key))
                         : unexpected(walk, "':'");
    json_decref(key);
    return rc;
}

int walk_object(struct walk *walk, member_fn *visit, void *context)
{
    if (!take(walk, '{'))
        return unexpected(walk, "an object");
    if (take(walk, '}'))
        return 0;
    do {
        int rc = walk_member(walk, visit, context);
        if (rc < 0)
            return rc;
    } while (take(walk, ','));
    return take(walk, '}') ? 0 : unexpected(walk, "',' or '}'");
}

int walk_file(const struct input *input, uint64_t offset, uint64_t size, member_fn *visit,
              void *context)
{
    if (size > INDEX_MAX_BYTES)
        return error_index_too_long();
    char *text = malloc(size + 1);
    if (!text)
        return error_no_memory();

    struct walk walk = {.text = text, .size = size, .file_offset = offset};
    int rc = input_read(input, offset, text, size);
    if (rc == 0)
        rc = walk_object(&walk, visit, context);
    if (rc == 0 && walk_peek(&walk) != EOF)
        rc = unexpected(&walk, "nothing but spaces");
    free(text);
    return rc;
}

bool is_json_string(const json_t *value, const char *expected)
{
    return json_is_string(value) && strcmp(json_string_value(value), expected) == 0 &&
           json_string_length(value) == strlen(expected);
}

enum dtype_id type_from_json(const json_t *value, const char *(*name_of)(enum dtype_id))
{
    for (enum dtype_id id = DTYPE_OTHER + 1; id < DTYPE_COUNT; id++) {
        const char *name = name_of(id);
        if (name && is_json_string(value, name))
            return id;
    }
    return DTYPE_OTHER;
}

int shape_from_json(const json_t *value, int64_t shape[NPYFS_MAX_RANK], size_t *out_rank)
{
    *out_rank = json_array_size(value);
    if (!json_is_array(value))
        return error_set(EINVAL, "found no shape, expected a list of dimensions");
    if (*out_rank > NPYFS_MAX_RANK)
        return error_rank_too_high(*out_rank);
    for (size_t i = 0; i < *out_rank; i++) {
        const json_t *dimension = json_array_get(value, i);
        shape[i] = json_integer_value(dimension);
        if (!json_is_integer(dimension) || shape[i] < 0)
            return error_set(EINVAL, "found a bad dimension %zu, expected an integer from 0 up", i);
    }
    return 0;
}

static int repair(const char *bytes, size_t size, bool keep_nuls, struct text *text)
{
    text_add(text, "", 0);
    for (size_t at = 0; at < size;) {
        uint32_t character = 0;
        size_t length = utf8_decode(bytes + at, size - at, &character);
        if (length > 0 && (character != 0 || keep_nuls))
            text_add(text, bytes + at, length);
        else
            text_add_string(text, "\xef\xbf\xbd");
        at += length > 0 ? length : 1;
    }
    return text_status(text);
}

json_t *bytes_to_json(const char *bytes, size_t size)
{
    struct text text = {0};
    json_t *value =
        repair(bytes, size, true, &text) < 0 ? NULL : json_stringn(text.data, text.size);
    text_deinit(&text);
    return value;
}

int add_json_member(json_t *object, const char *key, size_t key_size, json_t *value)
{
    struct text text = {0};
    int rc = value ? repair(key, key_size, false, &text) : error_no_memory();
    if (rc == 0 && !json_object_get(object, text.data) &&
        json_object_set(object, text.data, value) < 0)
        rc = error_no_memory();
    json_decref(value);
    text_deinit(&text);
    return rc;
}

int add_string_member(void *object, struct walk *walk, const char *key, size_t key_size)
{
    if (walk_peek(walk) != '"')
        return error_set(EINVAL, "%s: found a value that is not a string", key);
    json_t *value;
    int rc = walk_value(walk, &value);
    return rc < 0 ? rc : add_json_member(object, key, key_size, value);
}
