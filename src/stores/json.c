#include "stores/json.h"

#include "base/text.h"
#include "base/util.h"
#include "stores/damage.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define JSON_FLAGS (JSON_DECODE_ANY | JSON_ALLOW_NUL)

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

/* The length of the string, number, word or punctuation mark at the start of some text. */
static size_t token_size(const char *text, size_t size)
{
    size_t at = 1;
    if (text[0] == '"') {
        while (at < size && text[at] != '"')
            at += text[at] == '\\' ? 2 : 1;
        return min_u64(at + 1, size);
    }
    while ((isalnum((unsigned char)text[0]) || text[0] == '-') && at < size &&
           (isalnum((unsigned char)text[at]) || (text[at] && strchr("+-.", text[at]))))
        at++;
    return at;
}

/* Adds a token, or a string in place of a number that Python writes and Jansson does not take. */
static void add_token(struct text *out, const char *token, size_t size)
{
    char number[32] = "", *end = number;
    memcpy(number, token, min_u64(size, sizeof number - 1));
    errno = 0;
    (void)!strtoll(number, &end, 10);
    if (errno == ERANGE && !*end)
        text_add_format(out, "\"%.*s\"", (int)size, token);
    else if (strcmp(number, "NaN") == 0)
        text_add_string(out, "\"nan\"");
    else if (strcmp(number, "Infinity") == 0 || strcmp(number, "-Infinity") == 0)
        text_add_string(out, number[0] == '-' ? "\"-inf\"" : "\"inf\"");
    else
        text_add(out, token, size);
}

/* Takes the next value with such numbers as strings, if it is sound but for them; else NULL. */
static json_t *take_python_value(struct walk *walk, size_t size)
{
    const char *text = walk->text + walk->at;
    struct text plain = {0};
    size_t at = 0;
    for (long depth = 0; at < size && (at == 0 || depth > 0);) {
        size_t length = token_size(text + at, size - at);
        depth += (text[at] == '{' || text[at] == '[') - (text[at] == '}' || text[at] == ']');
        add_token(&plain, text + at, length);
        at += length;
    }
    errno = plain.failed ? ENOMEM : 0;
    json_t *value =
        plain.failed || !plain.data ? NULL : json_loadb(plain.data, plain.size, JSON_FLAGS, NULL);
    walk->at += value ? at : 0;
    text_deinit(&plain);
    return value;
}

int walk_value(struct walk *walk, json_t **out_value)
{
    bool is_string = walk_peek(walk) == '"';
    size_t left = walk->size - walk->at;
    size_t size = is_string ? left : min_u64(left, WALK_MAX_VALUE);
    json_error_t error;
    errno = 0;
    *out_value =
        json_loadb(walk->text + walk->at, size, JSON_FLAGS | JSON_DISABLE_EOF_CHECK, &error);
    /* Jansson does not report every failed allocation as one. */
    if (!*out_value && (errno == ENOMEM || error.text[0] == '\0'))
        return error_no_memory();
    if (!*out_value && !is_string && (*out_value = take_python_value(walk, size)))
        return 0;
    walk->at += (size_t)error.position;
    if (*out_value)
        return 0;

    if (errno == ENOMEM)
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

int walk_text(const char *text, size_t size, uint64_t offset, member_fn *visit, void *context)
{
    struct walk walk = {.text = text, .size = size, .file_offset = offset};
    int rc = walk_object(&walk, visit, context);
    return rc == 0 && walk_peek(&walk) != EOF ? unexpected(&walk, "nothing but spaces") : rc;
}

int walk_file(const struct input *input, uint64_t offset, uint64_t size, member_fn *visit,
              void *context)
{
    if (size > INDEX_MAX_BYTES)
        return error_index_too_long();
    char *text = malloc(size + 1);
    if (!text)
        return error_no_memory();

    int rc = input_read(input, offset, text, size);
    if (rc == 0)
        rc = walk_text(text, size, offset, visit, context);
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
