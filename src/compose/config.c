#include "compose/config.h"

#include "base/util.h"
#include "provider/name.h"

#include <stdlib.h>
#include <string.h>

/* Each level searches its text once more, so a limit keeps the cost linear. */
#define MAX_PART_DEPTH 8

/* Offsets in the text of a member's key, of its value, and of the comma or brace after that. */
struct member {
    size_t key, value, end;
};

int config_read(npyfs_tensor *file, struct text *config)
{
    if (file->layout.bytes > CONFIG_MAX_BYTES)
        return error_set(EFBIG, "found a config of more than the limit of %d bytes",
                         CONFIG_MAX_BYTES);
    char piece[4096];
    int rc = 0;
    text_add(config, "", 0);
    for (uint64_t at = 0; rc == 0 && at < file->layout.bytes; at += sizeof piece) {
        size_t size = min_u64(sizeof piece, file->layout.bytes - at);
        rc = npyfs_tensor_read(file, at, piece, size);
        text_add(config, piece, rc == 0 ? size : 0);
    }
    return rc < 0 ? rc : text_status(config);
}

static bool is_space(char character)
{
    return character && strchr(" \t\r\n", character);
}

static bool is_closing(char character)
{
    return character == '}' || character == ']';
}

static size_t skip_space(const struct text *config, size_t at)
{
    while (at < config->size && is_space(config->data[at]))
        at++;
    return at;
}

static size_t trim_space(const struct text *config, size_t end)
{
    while (end > 0 && is_space(config->data[end - 1]))
        end--;
    return end;
}

/* Passes a whole string or else one character, and follows the depth of brackets. */
static size_t skip_token(const struct text *config, size_t at, long *depth)
{
    char first = config->data[at++];
    *depth += (first == '{' || first == '[') - is_closing(first);
    while (first == '"' && at < config->size) {
        char next = config->data[at++];
        if (next == '"')
            break;
        at += next == '\\' && at < config->size;
    }
    return at;
}

static size_t skip_value(const struct text *config, size_t at)
{
    for (long depth = 0; at < config->size; at = skip_token(config, at, &depth)) {
        if (depth == 0 && (config->data[at] == ',' || is_closing(config->data[at])))
            break;
    }
    return at;
}

/* Whether the token from `start` to `end` is `key` with a colon. The member may be cut off. */
static bool is_member(const struct text *config, size_t start, size_t end, const char *key,
                      struct member *out_member)
{
    size_t key_size = strlen(key);
    if (end - start != key_size + 2 || memcmp(config->data + start + 1, key, key_size) != 0)
        return false;
    size_t colon = skip_space(config, end);
    if (colon == config->size || config->data[colon] != ':')
        return false;
    size_t value = skip_space(config, colon + 1);
    *out_member = (struct member){start, value, skip_value(config, value)};
    return true;
}

/* Searches from `at`, which is outside any string. `outermost` keeps to the object there. */
static bool find(const struct text *config, size_t at, const char *key, bool outermost,
                 struct member *out_member)
{
    for (long depth = 0; at < config->size;) {
        size_t start = at;
        at = skip_token(config, at, &depth);
        if (outermost && depth == 0 && is_closing(config->data[start]))
            break;
        if ((depth == 1 || !outermost) && is_member(config, start, at, key, out_member))
            return out_member->end < config->size;
    }
    return false;
}

bool config_has(const struct text *config, const char *key)
{
    struct member member;
    return find(config, 0, key, true, &member);
}

static void take_over(struct text *config, struct text *changed)
{
    changed->failed |= config->failed;
    text_deinit(config);
    *config = *changed;
}

void config_replace(struct text *config, const char *key, const char *json)
{
    struct text changed = {0};
    struct member member;
    bool is_model[MAX_PART_DEPTH + 1] = {false};
    size_t copied = 0, at = 0;
    text_add(&changed, "", 0);
    for (long depth = 0; at < config->size;) {
        size_t start = at;
        at = skip_token(config, at, &depth);
        char first = config->data[start];
        if (depth < 1 || depth > MAX_PART_DEPTH)
            continue;
        if (first == '{' || first == '[') {
            is_model[depth] =
                first == '{' && (depth == 1 || find(config, start, "model_type", true, &member));
        } else if (is_model[depth] && is_member(config, start, at, key, &member)) {
            if (member.end == config->size)
                break;
            text_add(&changed, config->data + copied, member.value - copied);
            text_add_string(&changed, json);
            at = copied = max_u64(trim_space(config, member.end), member.value);
        }
    }
    if (copied < config->size)
        text_add(&changed, config->data + copied, config->size - copied);
    take_over(config, &changed);
}

void config_remove(struct text *config, const char *key)
{
    struct text changed = {0};
    size_t at = 0;
    text_add(&changed, "", 0);
    for (struct member member; !changed.failed && find(config, at, key, false, &member);) {
        text_add(&changed, config->data + at, member.key - at);
        if (config->data[member.end] == ',') {
            at = skip_space(config, member.end + 1);
            continue;
        }
        /* The last member of an object goes with the comma before it. */
        size_t kept = trim_space(&changed, changed.size);
        text_truncate(&changed, kept - (kept > 0 && changed.data[kept - 1] == ','));
        at = max_u64(trim_space(config, member.end), member.value);
    }
    if (at < config->size)
        text_add(&changed, config->data + at, config->size - at);
    take_over(config, &changed);
}

static bool is_quantizers_own(const char *name)
{
    const char *leaf = path_leaf(name);
    return strcmp(leaf, "quantize_config.json") == 0 || strcmp(leaf, "quant_config.json") == 0 ||
           strcmp(leaf, "hf_quant_config.json") == 0;
}

struct filter {
    npyfs_visit_fn *visit;
    void *context;
};

static int visit_kept(void *context, const char *name)
{
    const struct filter *filter = context;
    return is_quantizers_own(name) ? 0 : filter->visit(filter->context, name);
}

static int list_dequantized(void *companions, npyfs_visit_fn *visit, void *context)
{
    return npyfs_provider_list(companions, NULL, visit_kept, &(struct filter){visit, context});
}

static int drop_quantization(npyfs_tensor *file, npyfs_tensor **out_tensor)
{
    struct text config = {0};
    int rc = config_read(file, &config);
    if (rc == 0) {
        config_remove(&config, "quantization_config");
        config_remove(&config, "quantization"); /* This is MLX's name for it. */
        rc = text_status(&config);
    }
    int64_t size = (int64_t)config.size;
    npyfs_array bytes = {.dtype = "uint8", .rank = 1, .shape = &size, .data = config.data};
    if (rc == 0)
        rc = npyfs_tensor_wrap(&bytes, 0, free, config.data, out_tensor);
    if (rc < 0)
        text_deinit(&config);
    return rc;
}

static int load_dequantized(void *companions, const char *name, npyfs_tensor **out_tensor)
{
    if (is_quantizers_own(name))
        return -ENOENT;
    if (strcmp(path_leaf(name), "config.json") != 0)
        return npyfs_provider_load(companions, NULL, name, out_tensor);
    npyfs_tensor *file = NULL;
    int rc = npyfs_provider_load(companions, NULL, name, &file);
    if (rc == 0)
        rc = drop_quantization(file, out_tensor);
    npyfs_tensor_release(file);
    return rc;
}

static void release_companions(void *companions)
{
    npyfs_provider_release(companions);
}

int companions_dequantized(npyfs_provider *companions, npyfs_provider **out_provider)
{
    static const npyfs_provider_ops ops = {.struct_size = sizeof ops,
                                           .list = list_dequantized,
                                           .load = load_dequantized,
                                           .destroy = release_companions};
    int rc = npyfs_provider_new(&ops, companions, out_provider);
    if (rc == 0)
        npyfs_provider_retain(companions);
    return rc;
}
