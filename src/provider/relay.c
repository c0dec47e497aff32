#include "provider/relay.h"

#include "base/util.h"

static npyfs_provider *current(npyfs_provider *provider)
{
    struct relay *relay = CONTAINER_OF(provider, struct relay, provider);
    if (relay->refresh)
        relay->refresh(relay);
    lock_take(&relay->lock);
    npyfs_provider *target = npyfs_provider_retain(relay->target);
    lock_drop(&relay->lock);
    return target;
}

void relay_replace(struct relay *relay, npyfs_provider *target)
{
    lock_take(&relay->lock);
    npyfs_provider *old = relay->target;
    relay->target = target;
    lock_drop(&relay->lock);
    npyfs_provider_release(old);
}

static int done_with(npyfs_provider *target, int rc)
{
    npyfs_provider_release(target);
    return rc;
}

int relay_stat(npyfs_provider *provider, const char *path, struct entry *out_entry)
{
    npyfs_provider *target = current(provider);
    return done_with(target, provider_stat(target, path, out_entry));
}

int relay_open(npyfs_provider *provider, const char *path, struct content **out_content)
{
    npyfs_provider *target = current(provider);
    return done_with(target, provider_open(target, path, out_content));
}

int relay_list(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
               void *context)
{
    npyfs_provider *target = current(provider);
    return done_with(target, provider_list(target, folder, deep, visit, context));
}

int relay_describe(npyfs_provider *provider, const char *path, layout_fn *visit, void *context)
{
    npyfs_provider *target = current(provider);
    return done_with(target, provider_describe(target, path, visit, context));
}

int relay_freeze(npyfs_provider *provider, npyfs_provider **out_frozen)
{
    npyfs_provider *target = current(provider);
    return done_with(target, npyfs_provider_freeze(target, out_frozen));
}

int relay_freeze_part(npyfs_provider *provider, const char *const *paths, size_t count,
                      npyfs_provider **out_frozen)
{
    npyfs_provider *target = current(provider);
    return done_with(target, provider_freeze_part(target, paths, count, out_frozen));
}

int relay_await_step(npyfs_provider *provider, const char *path, uint64_t version, int64_t deadline,
                     uint64_t *out_version)
{
    npyfs_provider *target = current(provider);
    return done_with(target, provider_await_step(target, path, version, deadline, out_version));
}

int relay_metadata(npyfs_provider *provider, struct json_t **out_object)
{
    npyfs_provider *target = current(provider);
    return done_with(target, provider_metadata(target, out_object));
}

int relay_usage(npyfs_provider *provider, struct usage *out_usage)
{
    npyfs_provider *target = current(provider);
    return done_with(target, provider_usage(target, out_usage));
}

int relay_aspect(npyfs_provider *provider, enum aspect aspect, npyfs_provider **out_aspect)
{
    npyfs_provider *target = current(provider);
    return done_with(target, provider_aspect(target, aspect, out_aspect));
}

int relay_notify(npyfs_provider *provider, npyfs_event event)
{
    npyfs_provider *target = current(provider);
    return done_with(target, npyfs_provider_notify(target, event));
}
