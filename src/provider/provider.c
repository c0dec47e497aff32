/* Calls through the table of operations, with what each absent one means. */
#include "provider/provider.h"

#include "base/util.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define KNOWN_OPEN_FLAGS                                                                           \
    (NPYFS_OPEN_CREATE | NPYFS_OPEN_READ_ONLY | NPYFS_OPEN_NO_SYNC | NPYFS_OPEN_DEQUANTIZE)

static int read_only(void)
{
    return error_set(EROFS, "the source is read-only; an overlay makes a store writable");
}

static int no_snapshot(const char *name)
{
    return error_set(ENOENT, "there is no snapshot %s", name);
}

int provider_stat(npyfs_provider *provider, const char *path, struct entry *out_entry)
{
    return provider->ops->stat(provider, path, out_entry);
}

int provider_open(npyfs_provider *provider, const char *path, struct content **out_content)
{
    *out_content = NULL;
    return provider->ops->open(provider, path, out_content);
}

int provider_list(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
                  void *context)
{
    return provider->ops->list(provider, folder, deep, visit, context);
}

int provider_metadata(npyfs_provider *provider, struct json_t **out_object)
{
    *out_object = NULL;
    int rc = provider->ops->metadata ? provider->ops->metadata(provider, out_object) : 0;
    if (rc == 0 && !*out_object && !(*out_object = json_object()))
        return error_no_memory();
    return rc;
}

int provider_usage(npyfs_provider *provider, struct usage *out_usage)
{
    *out_usage = (struct usage){0};
    return provider->ops->usage ? provider->ops->usage(provider, out_usage) : 0;
}

int provider_check(npyfs_provider *provider, npyfs_visit_fn *report, void *context)
{
    return provider->ops->check ? provider->ops->check(provider, report, context) : 0;
}

int provider_aspect(npyfs_provider *provider, enum aspect aspect, npyfs_provider **out_aspect)
{
    *out_aspect = NULL;
    return provider->ops->aspect ? provider->ops->aspect(provider, aspect, out_aspect) : 0;
}

int provider_writable(npyfs_provider *provider, const char *path)
{
    if (provider->ops->writable)
        return provider->ops->writable(provider, path);
    return provider->ops->commit ? 0 : read_only();
}

int provider_allocate(npyfs_provider *provider, const char *path, const struct layout *layout,
                      npyfs_tensor **out_draft)
{
    *out_draft = NULL;
    if (!provider->ops->allocate)
        return read_only();
    return provider->ops->allocate(provider, path, layout, out_draft);
}

int provider_scratch(npyfs_provider *provider)
{
    return provider->ops->scratch ? provider->ops->scratch(provider) : read_only();
}

int provider_commit(npyfs_provider *provider, struct change *changes, size_t count,
                    uint64_t *out_version)
{
    uint64_t version = 0;
    int rc = provider->ops->commit ? provider->ops->commit(provider, changes, count, &version)
                                   : read_only();
    if (out_version)
        *out_version = version;
    return rc;
}

int provider_snapshot_make(npyfs_provider *provider, const char *name)
{
    return provider->ops->snapshot_make ? provider->ops->snapshot_make(provider, name)
                                        : read_only();
}

int provider_snapshot_drop(npyfs_provider *provider, const char *name)
{
    return provider->ops->snapshot_drop ? provider->ops->snapshot_drop(provider, name)
                                        : read_only();
}

int provider_snapshot_open(npyfs_provider *provider, const char *name, npyfs_provider **out_frozen)
{
    *out_frozen = NULL;
    if (!provider->ops->snapshot_open)
        return no_snapshot(name);
    return provider->ops->snapshot_open(provider, name, out_frozen);
}

int provider_snapshot_list(npyfs_provider *provider, const char *name, entry_fn *visit,
                           void *context)
{
    if (!provider->ops->snapshot_list)
        return 0;
    return provider->ops->snapshot_list(provider, name, visit, context);
}

int npyfs_provider_freeze(npyfs_provider *provider, npyfs_provider **out_provider)
{
    *out_provider = NULL;
    if (provider->ops->freeze)
        return provider->ops->freeze(provider, out_provider);
    *out_provider = npyfs_provider_retain(provider);
    return 0;
}

int provider_freeze_part(npyfs_provider *provider, const char *const *paths, size_t count,
                         npyfs_provider **out_frozen)
{
    *out_frozen = NULL;
    if (!provider->ops->freeze_part)
        return npyfs_provider_freeze(provider, out_frozen);
    return provider->ops->freeze_part(provider, paths, count, out_frozen);
}

int provider_await_step(npyfs_provider *provider, const char *path, uint64_t version,
                        int64_t deadline, uint64_t *out_version)
{
    *out_version = 0;
    if (!provider->ops->await_step)
        return error_set(ENOENT, "no job offers %s", path);
    return provider->ops->await_step(provider, path, version, deadline, out_version);
}

npyfs_provider *npyfs_provider_retain(npyfs_provider *provider)
{
    refs_take(&provider->refs);
    return provider;
}

void npyfs_provider_release(npyfs_provider *provider)
{
    if (provider && refs_drop(&provider->refs))
        provider->ops->destroy(provider);
}

int npyfs_provider_metadata(npyfs_provider *provider, char **out_json)
{
    *out_json = NULL;
    json_t *object;
    int rc = provider_metadata(provider, &object);
    if (rc < 0)
        return rc;

    /* Not json_dumps(): the program may have given Jansson an allocator that free() does not fit.
     */
    size_t size = json_dumpb(object, NULL, 0, 0);
    char *json = size ? calloc(1, size + 1) : NULL;
    if (json && json_dumpb(object, json, size, 0) == size)
        *out_json = json;
    else
        free(json);
    json_decref(object);
    return *out_json ? 0 : error_no_memory();
}

int npyfs_provider_notify(npyfs_provider *provider, npyfs_event event)
{
    if (event < NPYFS_EVENT_SUSPEND || event > NPYFS_EVENT_LOW_MEMORY)
        return error_set(EINVAL, "found the event %d, expected %d to %d", (int)event,
                         NPYFS_EVENT_SUSPEND, NPYFS_EVENT_LOW_MEMORY);
    return provider->ops->notify ? provider->ops->notify(provider, event) : 0;
}

int struct_read(const void *given, size_t given_size, size_t least, void *out, size_t size)
{
    if (given_size < least)
        return error_set(EINVAL, "found a struct_size of %zu, expected %zu", given_size, size);
    for (size_t at = size; at < given_size; at++)
        if (((const char *)given)[at])
            return error_set(EINVAL, "found a member at byte %zu that version %s does not know", at,
                             NPYFS_VERSION);
    memset(out, 0, size);
    memcpy(out, given, min_u64(given_size, size));
    return 0;
}

int options_read(const npyfs_options *given, npyfs_options *out_options)
{
    npyfs_options options = {0};
    if (given) {
        int rc = struct_read(given, given->struct_size, offsetof(npyfs_options, capacity), &options,
                             sizeof options);
        if (rc < 0)
            return error_prefix(rc, "options");
    }
    if (options.flags & ~KNOWN_OPEN_FLAGS)
        return error_set(EINVAL, "options: found the unknown flags %#x",
                         options.flags & ~KNOWN_OPEN_FLAGS);
    options.struct_size = sizeof options;
    *out_options = options;
    return 0;
}
