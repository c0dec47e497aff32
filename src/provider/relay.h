/*
 * The common part of providers that stand for one provider after another. Each call goes
 * to the one that is current when it starts.
 */
#ifndef PROVIDER_RELAY_H
#define PROVIDER_RELAY_H

#include "provider/lock.h"
#include "provider/provider.h"

struct relay {
    npyfs_provider provider;
    /* Unless NULL, runs before each call, and may replace the target. */
    void (*refresh)(struct relay *relay);
    /* Held only to retain or replace `target`. Whoever alone replaces it may read it without. */
    struct lock lock;
    npyfs_provider *target;
};

/* Takes `target`, and releases the one before. */
void relay_replace(struct relay *relay, npyfs_provider *target);

int relay_stat(npyfs_provider *provider, const char *path, struct entry *out_entry);
int relay_open(npyfs_provider *provider, const char *path, struct content **out_content);
int relay_list(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
               void *context);
int relay_freeze(npyfs_provider *provider, npyfs_provider **out_frozen);
int relay_describe(npyfs_provider *provider, const char *path, layout_fn *visit, void *context);
int relay_freeze_part(npyfs_provider *provider, const char *const *paths, size_t count,
                      npyfs_provider **out_frozen);
int relay_await_step(npyfs_provider *provider, const char *path, uint64_t version, int64_t deadline,
                     uint64_t *out_version);
int relay_metadata(npyfs_provider *provider, struct json_t **out_object);
int relay_usage(npyfs_provider *provider, struct usage *out_usage);
int relay_aspect(npyfs_provider *provider, enum aspect aspect, npyfs_provider **out_aspect);
int relay_notify(npyfs_provider *provider, npyfs_event event);

/* The operations that no relay has more to do for. */
#define RELAY_OPS                                                                                  \
    .stat = relay_stat, .list = relay_list, .freeze = relay_freeze, .metadata = relay_metadata,    \
    .usage = relay_usage, .aspect = relay_aspect, .describe = relay_describe,                      \
    .freeze_part = relay_freeze_part, .await_step = relay_await_step

#endif
