#include "compose/dequantize/inside.h"

#include "compose/config.h"

#include <stdlib.h>

static npyfs_provider *stored_of(npyfs_provider *provider)
{
    return dequantizer_of(provider)->stored;
}

int dequantize_read_layer(const struct dequantizer *self, const char *path, struct layer *out_layer)
{
    struct finder finder = finder_of(self->stored);
    for (int attempt = 1;; attempt++) {
        int rc = layer_read(out_layer, &finder, self->settings, path);
        if (rc != -ESTALE || attempt == PROVIDER_MAX_ATTEMPTS)
            return rc;
        layer_deinit(out_layer);
    }
}

int dequantize_check_shown(const struct dequantizer *self, const char *path, int code)
{
    struct text weight = {0};
    int rc = 0;
    for (enum role role = ROLE_WEIGHT + 1; rc == 0 && role < ROLE_COUNT; role++) {
        if (!path_of_weight(path, role, &weight))
            continue;
        struct layer layer;
        rc = dequantize_read_layer(self, weight.data, &layer);
        if (rc == 0 && layer.tensor && layer.used >> role & 1)
            rc = error_set(code, "%s is hidden as a part of the dequantized %s", path, weight.data);
        layer_deinit(&layer);
    }
    if (rc == 0)
        rc = text_status(&weight);
    text_deinit(&weight);
    return rc;
}

static int dequantize_stat(npyfs_provider *provider, const char *path, struct entry *out_entry)
{
    const struct dequantizer *self = dequantizer_of(provider);
    struct layer layer;
    int rc = dequantize_read_layer(self, path, &layer);
    if (rc == 0 && layer.tensor)
        *out_entry = layer.entry;
    else if (rc == 0 && has_part(&layer.parts, ROLE(WEIGHT)))
        *out_entry = layer.parts.entries[ROLE_WEIGHT];
    else if (rc == 0)
        rc = provider_stat(self->stored, path, out_entry);
    if (rc == 0 && !layer.tensor)
        rc = dequantize_check_shown(self, path, ENOENT);
    layer_deinit(&layer);
    return rc;
}

/* -ESTALE if the file is not the one that was found to be plain: the new one may be codes. */
static int open_plain(const struct dequantizer *self, const struct layer_parts *parts,
                      struct content **out_content)
{
    struct content *content = NULL;
    int rc = dequantize_check_shown(self, parts->path, ENOENT);
    if (rc == 0)
        rc = provider_open(self->stored, parts->path, &content);
    if (rc == 0 && has_part(parts, ROLE(WEIGHT)) &&
        content->entry.stamp != parts->entries[ROLE_WEIGHT].stamp) {
        content_release(content);
        return error_set(ESTALE, "%s keeps changing", parts->path);
    }
    *out_content = content;
    return rc;
}

static int dequantize_open(npyfs_provider *provider, const char *path, struct content **out_content)
{
    const struct dequantizer *self = dequantizer_of(provider);
    struct finder finder = finder_of(self->stored);
    int rc = -ESTALE;
    for (int attempt = 0; rc == -ESTALE && attempt < PROVIDER_MAX_ATTEMPTS; attempt++) {
        struct layer layer;
        rc = layer_read(&layer, &finder, self->settings, path);
        if (rc == 0)
            rc = layer.tensor ? content_new(&layer.entry, layer.tensor, out_content)
                              : open_plain(self, &layer.parts, out_content);
        layer_deinit(&layer);
    }
    return rc;
}

static int wrap(npyfs_provider *stored, struct settings_cache *settings,
                npyfs_provider **out_provider);

/* Replaces what an operation on the stored provider gave, if anything, with its dequantized view.
 */
static int derive(npyfs_provider *provider, int rc, npyfs_provider **derived)
{
    npyfs_provider *stored = *derived;
    if (rc == 0 && stored) {
        rc = wrap(stored, dequantizer_of(provider)->settings, derived);
        npyfs_provider_release(stored);
    }
    return rc;
}

static int dequantize_freeze(npyfs_provider *provider, npyfs_provider **out_frozen)
{
    return derive(provider, npyfs_provider_freeze(stored_of(provider), out_frozen), out_frozen);
}

static int dequantize_aspect(npyfs_provider *provider, enum aspect aspect,
                             npyfs_provider **out_aspect)
{
    int rc = provider_aspect(stored_of(provider), aspect, out_aspect);
    npyfs_provider *files = *out_aspect;
    if (aspect != ASPECT_COMPANIONS || !files)
        return derive(provider, rc, out_aspect);
    rc = companions_dequantized(files, out_aspect);
    npyfs_provider_release(files);
    return rc;
}

static int dequantize_snapshot_open(npyfs_provider *provider, const char *name,
                                    npyfs_provider **out_frozen)
{
    return derive(provider, provider_snapshot_open(stored_of(provider), name, out_frozen),
                  out_frozen);
}

static int dequantize_snapshot_make(npyfs_provider *provider, const char *name)
{
    return provider_snapshot_make(stored_of(provider), name);
}

static int dequantize_snapshot_drop(npyfs_provider *provider, const char *name)
{
    return provider_snapshot_drop(stored_of(provider), name);
}

static int dequantize_snapshot_list(npyfs_provider *provider, const char *name, entry_fn *visit,
                                    void *context)
{
    return provider_snapshot_list(stored_of(provider), name, visit, context);
}

static int dequantize_metadata(npyfs_provider *provider, json_t **out_object)
{
    return provider_metadata(stored_of(provider), out_object);
}

static int dequantize_usage(npyfs_provider *provider, struct usage *out_usage)
{
    return provider_usage(stored_of(provider), out_usage);
}

static int dequantize_check(npyfs_provider *provider, npyfs_visit_fn *report, void *context)
{
    return provider_check(stored_of(provider), report, context);
}

static int dequantize_notify(npyfs_provider *provider, npyfs_event event)
{
    return npyfs_provider_notify(stored_of(provider), event);
}

static int dequantize_writable(npyfs_provider *provider, const char *path)
{
    int rc = provider_writable(stored_of(provider), path);
    return rc < 0 ? rc : dequantize_check_shown(dequantizer_of(provider), path, EROFS);
}

static int dequantize_allocate(npyfs_provider *provider, const char *path,
                               const struct layout *layout, npyfs_tensor **out_draft)
{
    return provider_allocate(stored_of(provider), path, layout, out_draft);
}

static int dequantize_scratch(npyfs_provider *provider)
{
    return provider_scratch(stored_of(provider));
}

static void dequantize_destroy(npyfs_provider *provider)
{
    struct dequantizer *self = dequantizer_of(provider);
    npyfs_provider_release(self->stored);
    settings_cache_release(self->settings);
    free(self);
}

#define READING_OPS                                                                                \
    .stat = dequantize_stat, .open = dequantize_open, .list = dequantize_list,                     \
    .freeze = dequantize_freeze, .metadata = dequantize_metadata, .usage = dequantize_usage,       \
    .check = dequantize_check, .notify = dequantize_notify, .aspect = dequantize_aspect,           \
    .destroy = dequantize_destroy

static const struct provider_ops store_ops = {READING_OPS};

static const struct provider_ops overlay_ops = {
    READING_OPS,
    .writable = dequantize_writable,
    .allocate = dequantize_allocate,
    .scratch = dequantize_scratch,
    .commit = dequantize_commit,
    .snapshot_make = dequantize_snapshot_make,
    .snapshot_drop = dequantize_snapshot_drop,
    .snapshot_open = dequantize_snapshot_open,
    .snapshot_list = dequantize_snapshot_list,
};

static int wrap(npyfs_provider *stored, struct settings_cache *settings,
                npyfs_provider **out_provider)
{
    *out_provider = NULL;
    struct dequantizer *self = malloc(sizeof *self);
    if (!self)
        return error_no_memory();
    provider_init(&self->provider, stored->ops->commit ? &overlay_ops : &store_ops);
    self->stored = npyfs_provider_retain(stored);
    self->settings = settings;
    refs_take(&settings->refs);
    *out_provider = &self->provider;
    return 0;
}

static int ignore_entry(void *context, const char *path, const char *name,
                        const struct entry *entry)
{
    (void)context;
    (void)path;
    (void)name;
    (void)entry;
    return 0;
}

int dequantize_new(npyfs_provider *stored, npyfs_provider **out_provider)
{
    npyfs_provider *provider = NULL;
    struct settings_cache *settings = settings_cache_new();
    int rc = settings ? wrap(stored, settings, &provider) : error_no_memory();
    settings_cache_release(settings);
    /* A listing looks at every layer, and reads all settings before a mount can hide them. */
    if (rc == 0)
        rc = dequantize_list(provider, "", true, ignore_entry, NULL);
    if (rc < 0)
        npyfs_provider_release(provider);
    *out_provider = rc < 0 ? NULL : provider;
    return rc;
}

char *dequantize_find_unknown_method(npyfs_provider *provider)
{
    return settings_find_unknown_method(dequantizer_of(provider)->settings);
}
