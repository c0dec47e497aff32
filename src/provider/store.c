#include "provider/store.h"

#include "base/clock.h"
#include "base/util.h"
#include "provider/lock.h"
#include "provider/watch.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Looking at a folder of very many files may take at most one part in this many of the time. */
#define LOOK_SHARE 5

/* A load that failed, which is not tried again until its files change. */
struct failure {
    struct watch_set watches;
    char reason[ERROR_MESSAGE_MAX];
};

struct store {
    npyfs_provider provider;
    store_load_fn *load;
    npyfs_options options;
    /* Held only to retain or replace `index`. */
    struct lock index_lock;
    struct index *index;
    /* Held to look and to load; guards `failure`, and comes before `index_lock`. */
    struct lock look_lock;
    struct failure *failure;
    _Atomic int64_t next_look_ns;
    uint64_t mounts; /* find_mounts() at the open */
    char path[];
};

static struct store *store_of(npyfs_provider *provider)
{
    return CONTAINER_OF(provider, struct store, provider);
}

/* Takes `failure`, which may be NULL. */
static void set_failure(struct store *store, struct failure *failure)
{
    struct failure *old = store->failure;
    store->failure = failure;
    if (old)
        watch_set_deinit(&old->watches);
    free(old);
}

/* Returns whether this is news. A lack of resources says nothing about the files. */
static bool note_failure(struct store *store, int rc, struct index *attempt)
{
    if (rc == -ENOMEM || rc == -EMFILE || rc == -ENFILE)
        return false;
    struct failure *failure = malloc(sizeof *failure);
    if (!failure)
        return false;
    snprintf(failure->reason, sizeof failure->reason, "%s", npyfs_last_error());
    failure->watches = *index_watches(attempt);
    *index_watches(attempt) = (struct watch_set){0};
    bool news = !store->failure || strcmp(store->failure->reason, failure->reason) != 0;
    set_failure(store, failure);
    return news;
}

static void reload_locked(struct store *store)
{
    struct index *index;
    int rc = index_new(&store->options, &index);
    if (rc == 0)
        rc = store->load(index, store->path);
    if (rc == 0) {
        struct index *old = store->index;
        index_follow(index, old);
        set_failure(store, NULL);
        lock_take(&store->index_lock);
        store->index = index;
        lock_drop(&store->index_lock);
        index = old;
    } else if (note_failure(store, rc, index) && store->options.warn) {
        error_record_prefix("the store changed, and what is there now does not load");
        store->options.warn(store->options.warn_context, npyfs_last_error());
    }
    index_release(index);
}

/*
 * A bit for each leading part of `path` that is a mount point. It stops at the first that is not
 * among the `known`, since what lies below that is no longer the store.
 */
static uint64_t find_mounts(const char *path, uint64_t known)
{
    char part[PATH_MAX];
    uint64_t found = 0;
    const char *end = path;
    for (uint64_t bit = 1; bit && *end && !(found & ~known); bit <<= 1) {
        end = strchrnul(end + 1, '/');
        snprintf(part, sizeof part, "%.*s", (int)(end - path), path);
        found |= is_mount_point(part) ? bit : 0;
    }
    return found;
}

static void look_locked(struct store *store)
{
    int64_t start = clock_now(CLOCK_MONOTONIC);
    /* A mount that hides the store may be the one that serves it, and would wait for itself. */
    bool hidden = find_mounts(store->path, store->mounts) & ~store->mounts;
    bool changed = !hidden && watch_set_changed(store->failure ? &store->failure->watches
                                                               : index_watches(store->index));
    int64_t pause = (clock_now(CLOCK_MONOTONIC) - start) * LOOK_SHARE;
    if (changed)
        reload_locked(store);
    if (pause < STORE_LOOK_INTERVAL_MS * NS_PER_MS)
        pause = STORE_LOOK_INTERVAL_MS * NS_PER_MS;
    atomic_store(&store->next_look_ns, clock_now(CLOCK_MONOTONIC) + pause);
}

static bool look_is_due(struct store *store)
{
    return clock_now(CLOCK_MONOTONIC) >= atomic_load(&store->next_look_ns);
}

/* The current index, retained. While another thread loads the next, this one is still current. */
static npyfs_provider *current(npyfs_provider *provider)
{
    struct store *store = store_of(provider);
    if (look_is_due(store) && lock_try(&store->look_lock)) {
        if (look_is_due(store))
            look_locked(store);
        lock_drop(&store->look_lock);
    }
    lock_take(&store->index_lock);
    npyfs_provider *index = npyfs_provider_retain(index_provider(store->index));
    lock_drop(&store->index_lock);
    return index;
}

static int done_with(npyfs_provider *index, int rc)
{
    npyfs_provider_release(index);
    return rc;
}

static int store_stat(npyfs_provider *provider, const char *path, struct entry *out_entry)
{
    npyfs_provider *index = current(provider);
    return done_with(index, provider_stat(index, path, out_entry));
}

static int store_open_file(npyfs_provider *provider, const char *path, struct content **out_content)
{
    struct store *store = store_of(provider);
    npyfs_provider *index = current(provider);
    int rc = done_with(index, provider_open(index, path, out_content));
    if (rc != -EIO)
        return rc;

    lock_take(&store->look_lock);
    look_locked(store);
    rc = provider_open(index_provider(store->index), path, out_content);
    if (rc == -EIO && store->failure)
        rc =
            error_set(EIO, "the store was rewritten and does not load: %s", store->failure->reason);
    lock_drop(&store->look_lock);
    return rc;
}

static int store_list(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
                      void *context)
{
    npyfs_provider *index = current(provider);
    return done_with(index, provider_list(index, folder, deep, visit, context));
}

static int store_freeze(npyfs_provider *provider, npyfs_provider **out_frozen)
{
    *out_frozen = current(provider);
    return 0;
}

static int store_metadata(npyfs_provider *provider, struct json_t **out_object)
{
    npyfs_provider *index = current(provider);
    return done_with(index, provider_metadata(index, out_object));
}

static int store_usage(npyfs_provider *provider, struct usage *out_usage)
{
    npyfs_provider *index = current(provider);
    return done_with(index, provider_usage(index, out_usage));
}

static int store_notify(npyfs_provider *provider, npyfs_event event)
{
    struct store *store = store_of(provider);
    if (event == NPYFS_EVENT_RESUME) {
        lock_take(&store->look_lock);
        look_locked(store);
        lock_drop(&store->look_lock);
    }
    npyfs_provider *index = current(provider);
    return done_with(index, npyfs_provider_notify(index, event));
}

static void store_destroy(npyfs_provider *provider)
{
    struct store *store = store_of(provider);
    set_failure(store, NULL);
    index_release(store->index);
    free(store);
}

static const struct provider_ops store_ops = {
    .stat = store_stat,
    .open = store_open_file,
    .list = store_list,
    .freeze = store_freeze,
    .metadata = store_metadata,
    .usage = store_usage,
    .notify = store_notify,
    .destroy = store_destroy,
};

int store_open(const char *path, store_load_fn *load, const npyfs_options *options,
               npyfs_provider **out_provider)
{
    *out_provider = NULL;
    size_t path_size = strlen(path) + 1;
    struct store *store = calloc(1, sizeof *store + path_size);
    if (!store)
        return error_no_memory();
    provider_init(&store->provider, &store_ops);
    memcpy(store->path, path, path_size);
    store->load = load;
    store->mounts = find_mounts(path, UINT64_MAX);
    store->options = (npyfs_options){.warn = options->warn, .warn_context = options->warn_context};

    int rc = index_new(&store->options, &store->index);
    if (rc == 0)
        rc = load(store->index, path);
    if (rc < 0)
        store_destroy(&store->provider);
    else
        *out_provider = &store->provider;
    return rc;
}
