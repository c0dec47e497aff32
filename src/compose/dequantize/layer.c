#include "compose/dequantize/layer.h"

#include "base/util.h"
#include "compose/dequantize/family.h"
#include "compose/overlay.h"
#include "tensor/float_mode.h"

/* The first that claims the parts has them. */
static const struct family *const families[] = {
    &family_bitsandbytes_4bit,
    &family_bitsandbytes_8bit,
    &family_gptq_or_awq,
    &family_packed,
    &family_mxfp4,
    &family_mlx,
    &family_scaled,
};

static const struct family *find_family(const struct reading *reading)
{
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (families[i]->claims(reading))
            return families[i];
    return NULL;
}

static int find_settings(const struct layer_parts *parts, struct settings_cache *cache,
                         json_t **out_settings)
{
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (parts->tensors[role] && parts->tensors[role]->input)
            return settings_find(cache, parts->tensors[role]->input, out_settings);
    return 0;
}

/* Whether all parts were written through an overlay, whose user may name tensors freely. */
static bool is_all_new(const struct layer_parts *parts)
{
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (parts->tensors[role] &&
            (parts->entries[role].read_only || parts->entries[role].version == 1))
            return false;
    return true;
}

/*
 * The weight changes whenever one of its parts does. While an overlay has changed none of them, its
 * stamp differs from that of the store's weight by the same bit as any untouched file's.
 */
static uint64_t stamp_of(const struct layer *layer)
{
    uint64_t untouched = OVERLAY_STORE_STAMP, hash = 0;
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (layer->used >> role & 1)
            untouched &= layer->parts.entries[role].stamp;
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (layer->used >> role & 1)
            hash = hash_keyed(hash, &(uint64_t){layer->parts.entries[role].stamp ^ untouched},
                              sizeof hash);
    return (hash & ~OVERLAY_STORE_STAMP) | untouched | 1;
}

static void describe(struct layer *layer)
{
    layer->main = (enum role)__builtin_ctzll(layer->used);
    struct entry *entry = &layer->entry;
    *entry = layer->parts.entries[layer->main];
    entry->shared = false;
    entry->stamp = stamp_of(layer);
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (layer->used >> role & 1)
            entry->version = max_u64(entry->version, layer->parts.entries[role].version);
    entry_measure(entry, layer->tensor);
    layer->tensor->version = entry->version;
}

static int apply_family(struct layer *layer, const struct family *family, struct reading *reading)
{
    formula_init(&reading->formula);
    fenv_t mode = float_mode_reset();
    int rc = family->read(reading);
    float_mode_restore(&mode);
    if (rc == 0 && has_part(&layer->parts, ROLE(WEIGHT) & ~reading->used))
        rc = error_set(EEXIST, "found a tensor of that name beside its parts");
    if (rc == 0)
        rc = formula_tensor(&reading->formula, &layer->tensor);
    formula_deinit(&reading->formula);
    if (rc == 0) {
        layer->used = reading->used | (layer->parts.present & ROLES_OF_INPUT);
        describe(layer);
    }
    return rc;
}

static int make_sense(struct layer *layer, struct settings_cache *cache)
{
    json_t *settings = NULL;
    int rc = find_settings(&layer->parts, cache, &settings);
    struct reading reading = {.parts = &layer->parts, .settings = settings};
    const struct family *family = find_family(&reading);
    /* A config that cannot be read is no concern of a plain model. */
    if (rc == -EINVAL && !family)
        rc = 0;
    if (rc == 0)
        rc = settings_check(settings);
    if (rc == 0 && family)
        rc = apply_family(layer, family, &reading);
    json_decref(settings);
    if (rc < 0 && rc != -ENOMEM && is_all_new(&layer->parts))
        return 0;
    return rc < 0
               ? error_prefix(rc, "quantized tensor %s", part_name(&layer->parts, ROLE_WEIGHT).text)
               : 0;
}

int layer_read(struct layer *layer, const struct finder *finder, struct settings_cache *cache,
               const char *path)
{
    layer->tensor = NULL;
    int rc = layer_parts_find(&layer->parts, finder, path);
    bool alone = !has_part(&layer->parts, ~ROLE(WEIGHT));
    if (rc < 0 || !layer->parts.present || (alone && !path_is_layer_weight(path)))
        return rc;
    rc = layer_parts_open(&layer->parts, finder->provider);
    /* A plain tensor that does not open is listed all the same, and fails when it is read. */
    if (rc == -EIO && alone)
        return 0;
    return rc < 0 ? rc : make_sense(layer, cache);
}

void layer_deinit(struct layer *layer)
{
    npyfs_tensor_release(layer->tensor);
    layer->tensor = NULL;
    layer_parts_deinit(&layer->parts);
}

int layer_is_quantized(const struct finder *finder, const char *path)
{
    struct layer_parts parts;
    int rc = layer_parts_find(&parts, finder, path);
    if (rc == 0)
        rc = layer_parts_open(&parts, finder->provider);
    if (rc == 0)
        rc = find_family(&(struct reading){.parts = &parts}) != NULL;
    layer_parts_deinit(&parts);
    return rc;
}
