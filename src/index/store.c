#include "index/store.h"

#include "base/clock.h"
#include "base/util.h"
#include "index/watch.h"
#include "provider/relay.h"
#include "tensor/float_mode.h"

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
    struct relay relay; /* to the current index */
    store_load_fn *load;
    enum edition edition;
    npyfs_options options;
    /* Held to look and to load; guards `failure`, and comes before the relay's. */
    struct lock look_lock;
    struct failure *failure;
    _Atomic int64_t next_look_ns;
    uint64_t mounts; /* find_mounts() at the open */
    char path[];
};

static struct store *store_of(npyfs_provider *provider)
{
    return CONTAINER_OF(provider, struct store, relay.provider);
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

/* Returns whether this is news. */
static bool note_failure(struct store *store, int rc, struct index *attempt)
{
    if (is_lack_of_resources(rc))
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

/* A store that the first release refused has no names from then. */
static int add_aliases(const struct store *store, struct index *index)
{
    struct index *first;
    int rc = index_new(NULL, &first);
    if (rc < 0)
        return rc;
    index_set_edition(first, EDITION_FIRST);
    rc = store->load(first, store->path);
    if (rc == 0)
        index_set_aliases(index, first);
    else
        index_release(first);
    return is_lack_of_resources(rc) ? rc : 0;
}

static int fill(const struct store *store, struct index *index)
{
    index_set_edition(index, store->edition);
    fenv_t mode = float_mode_reset();
    int rc = store->load(index, store->path);
    if (rc == 0 && store->edition == EDITION_CURRENT && index_has_renamed(index))
        rc = add_aliases(store, index);
    float_mode_restore(&mode);
    return rc;
}

static void reload_locked(struct store *store)
{
    struct index *index;
    int rc = index_new(&store->options, &index);
    if (rc == 0)
        rc = fill(store, index);
    if (rc == 0) {
        index_follow(index, index_of(store->relay.target));
        set_failure(store, NULL);
        relay_replace(&store->relay, index_provider(index));
        return;
    }
    if (note_failure(store, rc, index) && store->options.warn) {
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
    bool changed =
        !hidden && watch_set_changed(store->failure ? &store->failure->watches
                                                    : index_watches(index_of(store->relay.target)));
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

/* While another thread loads the next index, this one is still current. */
static void look_if_due(struct relay *relay)
{
    struct store *store = store_of(&relay->provider);
    if (look_is_due(store) && lock_try(&store->look_lock)) {
        if (look_is_due(store))
            look_locked(store);
        lock_drop(&store->look_lock);
    }
}

static int store_open_file(npyfs_provider *provider, const char *path, struct content **out_content)
{
    struct store *store = store_of(provider);
    int rc = relay_open(provider, path, out_content);
    if (rc != -EIO)
        return rc;

    lock_take(&store->look_lock);
    look_locked(store);
    rc = provider_open(store->relay.target, path, out_content);
    if (rc == -EIO && store->failure)
        rc =
            error_set(EIO, "the store was rewritten and does not load: %s", store->failure->reason);
    lock_drop(&store->look_lock);
    return rc;
}

static int store_notify(npyfs_provider *provider, npyfs_event event)
{
    struct store *store = store_of(provider);
    if (event == NPYFS_EVENT_RESUME) {
        lock_take(&store->look_lock);
        look_locked(store);
        lock_drop(&store->look_lock);
    }
    return relay_notify(provider, event);
}

static void store_destroy(npyfs_provider *provider)
{
    struct store *store = store_of(provider);
    set_failure(store, NULL);
    npyfs_provider_release(store->relay.target);
    free(store);
}

static const struct provider_ops store_ops = {
    RELAY_OPS,
    .open = store_open_file,
    .notify = store_notify,
    .destroy = store_destroy,
};

int store_open(const char *path, store_load_fn *load, const npyfs_options *options,
               npyfs_provider **out_provider)
{
    return store_open_edition(path, load, EDITION_CURRENT, options, out_provider);
}

int store_open_edition(const char *path, store_load_fn *load, enum edition edition,
                       const npyfs_options *options, npyfs_provider **out_provider)
{
    *out_provider = NULL;
    size_t path_size = strlen(path) + 1;
    struct store *store = calloc(1, sizeof *store + path_size);
    if (!store)
        return error_no_memory();
    provider_init(&store->relay.provider, &store_ops);
    store->relay.refresh = look_if_due;
    memcpy(store->path, path, path_size);
    store->load = load;
    store->edition = edition;
    store->mounts = find_mounts(path, UINT64_MAX);
    store->options = (npyfs_options){.warn = options->warn, .warn_context = options->warn_context};

    struct index *index;
    int rc = index_new(&store->options, &index);
    if (rc == 0) {
        store->relay.target = index_provider(index);
        rc = fill(store, index);
    }
    if (rc < 0)
        store_destroy(&store->relay.provider);
    else
        *out_provider = &store->relay.provider;
    return rc;
}
