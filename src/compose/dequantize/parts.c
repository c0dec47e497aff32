#include "compose/dequantize/parts.h"

#include "provider/name.h"

#include <stdio.h>
#include <string.h>

#define WEIGHT "weight"

/* A spelling that begins with a letter replaces the "weight" of a layer; any other follows a name.
 */
static const char *const spellings[ROLE_COUNT] = {
    [ROLE_WEIGHT] = "",
    [ROLE_PACKED] = "weight_packed",
    [ROLE_QWEIGHT] = "qweight",
    [ROLE_BLOCKS] = "_blocks",
    [ROLE_DOT_BLOCKS] = ".blocks",
    [ROLE_SCALE] = "_scale",
    [ROLE_SCALE_INV] = "_scale_inv",
    [ROLE_SCALE_2] = "_scale_2",
    [ROLE_GLOBAL_SCALE] = "weight_global_scale",
    [ROLE_ZERO_POINT] = "weight_zero_point",
    [ROLE_SHAPE] = "weight_shape",
    [ROLE_WEIGHT_G_IDX] = "weight_g_idx",
    [ROLE_LAYER_SCALE] = "scale",
    [ROLE_SCALE_WEIGHT] = "scale_weight",
    [ROLE_BLOCK_SCALES] = "_scales",
    [ROLE_DOT_SCALES] = ".scales",
    [ROLE_SCALES] = "scales",
    [ROLE_QZEROS] = "qzeros",
    [ROLE_G_IDX] = "g_idx",
    [ROLE_BIASES] = "biases",
    [ROLE_NF4_STATE] = ".quant_state.bitsandbytes__nf4",
    [ROLE_FP4_STATE] = ".quant_state.bitsandbytes__fp4",
    [ROLE_ABSMAX] = ".absmax",
    [ROLE_QUANT_MAP] = ".quant_map",
    [ROLE_NESTED_ABSMAX] = ".nested_absmax",
    [ROLE_NESTED_QUANT_MAP] = ".nested_quant_map",
    [ROLE_SCB] = "SCB",
    [ROLE_FORMAT] = "weight_format",
    [ROLE_PRE_QUANT_SCALE] = "pre_quant_scale",
    [ROLE_COMFY_QUANT] = "comfy_quant",
    [ROLE_INPUT_SCALE] = "input_scale",
    [ROLE_INPUT_GLOBAL_SCALE] = "input_global_scale",
    [ROLE_INPUT_ZERO_POINT] = "input_zero_point",
    [ROLE_ACTIVATION_SCALE] = "activation_scale",
    [ROLE_SCALE_INPUT] = "scale_input",
};

static bool replaces_weight(enum role role)
{
    return !strchr("._", spellings[role][0]);
}

/* Finds how much of the path comes before `ending` and the file's suffix. */
static bool find_stem(const char *path, const char *ending, bool whole_word, size_t *out_size)
{
    size_t size = strlen(path), tail = strlen(ending) + strlen(NAME_SUFFIX);
    if (size < tail || memcmp(path + size - tail, ending, strlen(ending)) != 0 ||
        strcmp(path + size - strlen(NAME_SUFFIX), NAME_SUFFIX) != 0)
        return false;
    *out_size = size - tail;
    bool starts_leaf = size == tail || path[size - tail - 1] == '/';
    return whole_word ? starts_leaf || path[size - tail - 1] == '.' : !starts_leaf;
}

static bool respell(const char *path, const char *from, const char *to, bool whole_word,
                    struct text *out)
{
    size_t stem;
    if (!find_stem(path, from, whole_word, &stem))
        return false;
    text_truncate(out, 0);
    text_add(out, path, stem);
    text_add_string(out, to);
    text_add_string(out, NAME_SUFFIX);
    return !out->failed;
}

bool path_of_part(const char *weight, enum role role, struct text *out)
{
    bool beside = replaces_weight(role);
    return respell(weight, beside ? WEIGHT : "", spellings[role], beside, out);
}

bool path_of_weight(const char *part, enum role role, struct text *out)
{
    bool beside = replaces_weight(role);
    return respell(part, spellings[role], beside ? WEIGHT : "", beside, out);
}

bool path_is_layer_weight(const char *path)
{
    size_t stem;
    return find_stem(path, WEIGHT, true, &stem);
}

static int stat_provider(const struct finder *finder, const char *path, struct entry *out_entry)
{
    return provider_stat(finder->provider, path, out_entry);
}

struct finder finder_of(npyfs_provider *provider)
{
    return (struct finder){provider, stat_provider};
}

int layer_parts_find(struct layer_parts *parts, const struct finder *finder, const char *path)
{
    parts->path = path;
    parts->present = 0;
    memset(parts->tensors, 0, sizeof parts->tensors);
    struct text part = {0};
    int rc = 0;
    for (enum role role = 0; rc == 0 && role < ROLE_COUNT; role++) {
        struct entry *entry = &parts->entries[role];
        rc = path_of_part(path, role, &part) ? finder->stat(finder, part.data, entry) : -ENOENT;
        if (rc == 0 && !entry->folder && entry->array_count == 1)
            parts->present |= (role_set)1 << role;
        if (rc == -ENOENT)
            rc = text_status(&part);
    }
    text_deinit(&part);
    return rc;
}

static int open_part(npyfs_provider *provider, const char *path, uint64_t stamp,
                     npyfs_tensor **out_tensor)
{
    struct content *content;
    npyfs_tensor *stored = NULL;
    int rc = provider_open(provider, path, &content);
    if (rc == -ENOENT || rc == -EISDIR || (rc == 0 && content->entry.stamp != stamp))
        rc = error_set(ESTALE, "%s keeps changing", path);
    if (rc == 0)
        rc = content->ops->array(content, 0, &stored);
    if (rc == 0 && stored->layout.fortran && stored->layout.dtype->block_items == 1)
        rc = tensor_reorder(stored, out_tensor);
    else if (rc == 0)
        *out_tensor = npyfs_tensor_retain(stored);
    npyfs_tensor_release(stored);
    content_release(content);
    return rc;
}

int layer_parts_open(struct layer_parts *parts, npyfs_provider *provider)
{
    struct text part = {0};
    int rc = 0;
    for (enum role role = 0; rc == 0 && role < ROLE_COUNT; role++) {
        if (!has_part(parts, (role_set)1 << role))
            continue;
        rc = path_of_part(parts->path, role, &part)
                 ? open_part(provider, part.data, parts->entries[role].stamp, &parts->tensors[role])
                 : error_no_memory();
    }
    text_deinit(&part);
    return rc;
}

void layer_parts_deinit(struct layer_parts *parts)
{
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        npyfs_tensor_release(parts->tensors[role]);
        parts->tensors[role] = NULL;
    }
}

struct part_name part_name(const struct layer_parts *parts, enum role role)
{
    struct part_name name = {"?"};
    struct text path = {0};
    if (path_of_part(parts->path, role, &path))
        snprintf(name.text, sizeof name.text, "%.*s", (int)(path.size - strlen(NAME_SUFFIX)),
                 path.data);
    text_deinit(&path);
    return name;
}
