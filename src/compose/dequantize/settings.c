#include "compose/dequantize/settings.h"

#include "base/text.h"
#include "base/util.h"
#include "provider/name.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* In the order in which they are tried. */
static const struct location {
    const char *file;
    const char *key;    /* NULL for the whole file */
    const char *method; /* what is meant there by settings that name none */
} locations[] = {
    {"config.json", "quantization", "mlx"},
    {"config.json", "quantization_config", ""},
    {"quantize_config.json", NULL, "gptq"},
    {"quant_config.json", NULL, "awq"},
    {"hf_quant_config.json", "quantization", "modelopt"},
};

struct cached {
    struct table_link link;
    struct stat status;
    /* The settings; NULL for none; or a string that says why they could not be read. */
    json_t *value;
    char path[];
};

struct settings_cache *settings_cache_new(void)
{
    struct settings_cache *cache = calloc(1, sizeof *cache);
    if (cache)
        refs_init(&cache->refs);
    return cache;
}

void settings_cache_release(struct settings_cache *cache)
{
    if (!cache || !refs_drop(&cache->refs))
        return;
    for (struct table_link *link = table_next(&cache->table, NULL), *next; link; link = next) {
        next = table_next(&cache->table, link);
        struct cached *cached = CONTAINER_OF(link, struct cached, link);
        json_decref(cached->value);
        free(cached);
    }
    table_deinit(&cache->table);
    free(cache);
}

/*
 * Python writes Infinity and NaN into configs, and JSON has no such words. No setting that we read
 * is one, so they become a zero and blanks.
 */
static void blank_nonfinite(char *text)
{
    bool quoted = false;
    for (; *text; text++) {
        size_t size = strncmp(text, "Infinity", 8) == 0 ? 8 : strncmp(text, "NaN", 3) == 0 ? 3 : 0;
        if (*text == '"')
            quoted = !quoted;
        else if (*text == '\\' && text[1])
            text++;
        else if (!quoted && size > 0)
            *(char *)memset(text, ' ', size) = '0';
    }
}

static int parse(const struct input *input, json_t **out_root)
{
    if (input->size > SETTINGS_MAX_SIZE)
        return error_set(EFBIG, "%s: found more than the limit of %d MiB", input->path,
                         SETTINGS_MAX_SIZE >> 20);
    char *text = calloc(1, input->size + 1);
    int rc = text ? input_read(input, 0, text, input->size) : error_no_memory();
    if (rc == 0) {
        json_error_t error;
        blank_nonfinite(text);
        *out_root = json_loadb(text, input->size, JSON_DECODE_INT_AS_REAL, &error);
        if (!*out_root)
            rc = error_set(EINVAL, "%s: found bad JSON in line %d: %s", input->path, error.line,
                           error.text);
    }
    free(text);
    return rc;
}

/* Gives NULL for a file that is not there. */
static int read_beside(const struct input *weights, const char *name, json_t **out_root)
{
    *out_root = NULL;
    struct text path = {0};
    struct input *input = NULL;
    text_add(&path, weights->path, (size_t)(path_leaf(weights->path) - weights->path));
    text_add_string(&path, name);
    int rc = path.failed ? text_status(&path) : input_open(path.data, &input);
    if (rc == 0)
        rc = parse(input, out_root);
    input_release(input);
    text_deinit(&path);
    return rc == -ENOENT ? 0 : rc;
}

static int read_settings(const struct input *weights, json_t **out_settings)
{
    json_t *root = NULL, *found = NULL;
    int rc = 0;
    for (size_t i = 0; rc == 0 && !found && i < COUNT_OF(locations); i++) {
        const struct location *at = &locations[i];
        if (i == 0 || strcmp(at->file, at[-1].file) != 0) {
            json_decref(root);
            rc = read_beside(weights, at->file, &root);
        }
        json_t *value = at->key ? json_object_get(root, at->key) : root;
        if (!value)
            value = json_object_get(json_object_get(root, "text_config"), at->key);
        found = json_is_object(value) ? json_incref(value) : NULL;
        if (found && !*settings_string(found, "quant_method") &&
            json_object_set_new(found, "quant_method", json_string(at->method)) < 0)
            rc = error_no_memory();
    }
    json_decref(root);
    if (rc < 0)
        json_decref(found);
    *out_settings = rc < 0 ? NULL : found;
    return rc;
}

static bool is_current(const struct cached *cached, const struct input *weights)
{
    const struct stat *a = &cached->status, *b = &weights->status;
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

static int find_locked(struct settings_cache *cache, const char *path, struct cached **out_cached)
{
    size_t size = strlen(path) + 1;
    uint64_t hash = table_hash(path, size);
    for (struct table_link *link = table_find(&cache->table, hash); link;
         link = table_find_next(link)) {
        *out_cached = CONTAINER_OF(link, struct cached, link);
        if (strcmp((*out_cached)->path, path) == 0)
            return 0;
    }
    struct cached *cached = calloc(1, sizeof *cached + size);
    if (!cached)
        return error_no_memory();
    memcpy(cached->path, path, size);
    int rc = table_insert(&cache->table, &cached->link, hash);
    if (rc < 0)
        free(cached);
    else
        *out_cached = cached;
    return rc;
}

static int renew_locked(struct cached *cached, const struct input *weights)
{
    json_t *value, *old = cached->value;
    int rc = read_settings(weights, &value);
    if (rc == -ENOMEM || rc == -EMFILE || rc == -ENFILE)
        return rc;
    if (rc < 0 && !(value = json_string_nocheck(npyfs_last_error())))
        return error_no_memory();
    cached->value = value;
    cached->status = weights->status;
    json_decref(old);
    return 0;
}

int settings_find(struct settings_cache *cache, const struct input *weights, json_t **out_settings)
{
    *out_settings = NULL;
    struct cached *cached = NULL;
    lock_take(&cache->lock);
    int rc = find_locked(cache, weights->path, &cached);
    if (rc == 0 && !is_current(cached, weights))
        rc = renew_locked(cached, weights);
    if (rc == 0 && json_is_string(cached->value))
        rc = error_set(EINVAL, "%s", json_string_value(cached->value));
    if (rc == 0)
        *out_settings = json_incref(cached->value);
    lock_drop(&cache->lock);
    return rc;
}

static bool is_known_method(const json_t *settings)
{
    static const char *const methods[] = {
        "awq",  "bitsandbytes", "compressed-tensors", "fbgemm_fp8", "fp8",
        "gptq", "mlx",          "modelopt",           "mxfp4",      ""};
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (settings_say(settings, "quant_method", methods[i]))
            return true;
    return false;
}

char *settings_find_unknown_method(struct settings_cache *cache)
{
    char *method = NULL;
    lock_take(&cache->lock);
    for (struct table_link *link = NULL; !method && (link = table_next(&cache->table, link));) {
        const json_t *settings = CONTAINER_OF(link, struct cached, link)->value;
        if (!is_known_method(settings))
            method = strdup(settings_string(settings, "quant_method"));
    }
    lock_drop(&cache->lock);
    return method;
}

/* These store weights under names that no family has, so their layers would pass unnoticed. */
static int check_format(const json_t *settings)
{
    static const char *const refused[] = {"marlin", "marlin-24",      "bitblas",
                                          "lut-b",  "sparse-bitmask", "sparse-24-bitmask"};
    const char *found =
        json_is_true(json_object_get(settings, "is_marlin_format")) ? "marlin" : NULL;
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (settings_say(settings, "format", refused[i]) ||
            settings_say(settings, "checkpoint_format", refused[i]))
            found = refused[i];
    return found ? error_set(ENOTSUP, "found the format %s, which npyfs cannot dequantize", found)
                 : 0;
}

/* Weights that were rotated to meet rotated activations are wrong in a model that rotates none. */
static int check_transform(const json_t *transform)
{
    const json_t *steps = json_object_get(transform, "apply");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const char *location = settings_string(json_array_get(steps, i), "location");
        if (strcmp(location, "weight_input") != 0 && strcmp(location, "weight_output") != 0)
            return error_set(ENOTSUP,
                             "found a transform of the %s in its transform_config, expected "
                             "only those of weights",
                             location);
    }
    return 0;
}

static int check_groups(const json_t *settings, int (*check)(const json_t *group))
{
    const char *name;
    json_t *group;
    json_object_foreach(json_object_get(settings, "config_groups"), name, group)
    {
        int rc = check(group);
        if (rc < 0)
            return rc;
    }
    return 0;
}

int settings_check(const json_t *settings)
{
    int rc = check_format(settings);
    if (rc == 0)
        rc = check_format(json_object_get(settings, "sparsity_config"));
    if (rc == 0)
        rc = check_groups(settings, check_format);
    return rc < 0 ? rc
                  : check_groups(json_object_get(settings, "transform_config"), check_transform);
}

const char *settings_string(const json_t *settings, const char *key)
{
    const char *value = json_string_value(json_object_get(settings, key));
    return value ? value : "";
}

bool settings_say(const json_t *settings, const char *key, const char *expected)
{
    return strcasecmp(settings_string(settings, key), expected) == 0;
}

uint64_t json_count(const json_t *value)
{
    double number = json_number_value(value);
    return number >= 1 && number <= 0x1p53 && (double)(uint64_t)number == number ? (uint64_t)number
                                                                                 : 0;
}
