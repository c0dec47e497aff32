#include "source/follow.h"

#include "arena/arena.h"
#include "base/clock.h"
#include "base/util.h"
#include "provider/relay.h"

#include <stdlib.h>
#include <string.h>

#define LOOK_INTERVAL_NS (200 * NS_PER_MS)

struct follower {
    struct relay relay;
    _Atomic int64_t next_look_ns;
    /* Held to look at the path and to replace the target; guards `arena`. */
    struct lock look_lock;
    npyfs_arena *arena; /* closed, but kept alive by the target */
    npyfs_options options;
    char path[];
};

static struct follower *follower_of(npyfs_provider *provider)
{
    return CONTAINER_OF(provider, struct follower, relay.provider);
}

/* Any failure means that there is no plain arena at the path, or not yet. */
static void adopt_successor_locked(struct follower *follower)
{
    npyfs_arena *arena = NULL;
    char *binding = NULL;
    if (arena_open(follower->path, &follower->options, &arena) == 0 &&
        arena_bind(arena, NULL, &binding) == 0 && !binding) {
        arena_succeed(arena, follower->arena);
        follower->arena = arena;
        relay_replace(&follower->relay, npyfs_provider_retain(npyfs_arena_provider(arena)));
    }
    free(binding);
    npyfs_arena_close(arena);
}

static void look_locked(struct follower *follower)
{
    if (!arena_is_current(follower->arena))
        adopt_successor_locked(follower);
    follower->next_look_ns = clock_now(CLOCK_MONOTONIC) + LOOK_INTERVAL_NS;
}

static void look_if_due(struct relay *relay)
{
    struct follower *follower = follower_of(&relay->provider);
    if (clock_now(CLOCK_MONOTONIC) < follower->next_look_ns || !lock_try(&follower->look_lock))
        return;
    look_locked(follower);
    lock_drop(&follower->look_lock);
}

/* The arena to call, for release. A change always looks first, so as not to go to a deleted one. */
static npyfs_provider *take(npyfs_provider *provider, bool for_change)
{
    struct follower *follower = follower_of(provider);
    if (for_change) {
        lock_take(&follower->look_lock);
        look_locked(follower);
        lock_drop(&follower->look_lock);
    } else {
        look_if_due(&follower->relay);
    }
    lock_take(&follower->relay.lock);
    npyfs_provider *target = npyfs_provider_retain(follower->relay.target);
    lock_drop(&follower->relay.lock);
    return target;
}

static int give(npyfs_provider *target, int rc)
{
    npyfs_provider_release(target);
    return rc;
}

static int follow_check(npyfs_provider *provider, npyfs_visit_fn *report, void *context)
{
    npyfs_provider *target = take(provider, false);
    return give(target, provider_check(target, report, context));
}

static int follow_writable(npyfs_provider *provider, const char *path)
{
    npyfs_provider *target = take(provider, false);
    return give(target, provider_writable(target, path));
}

static int follow_allocate(npyfs_provider *provider, const char *path, const struct layout *layout,
                           npyfs_tensor **out_draft)
{
    npyfs_provider *target = take(provider, true);
    return give(target, provider_allocate(target, path, layout, out_draft));
}

static int follow_scratch(npyfs_provider *provider)
{
    npyfs_provider *target = take(provider, true);
    return give(target, provider_scratch(target));
}

static int follow_commit(npyfs_provider *provider, struct change *changes, size_t count,
                         uint64_t *out_version)
{
    npyfs_provider *target = take(provider, true);
    return give(target, provider_commit(target, changes, count, out_version));
}

static int follow_snapshot_make(npyfs_provider *provider, const char *name)
{
    npyfs_provider *target = take(provider, true);
    return give(target, provider_snapshot_make(target, name));
}

static int follow_snapshot_drop(npyfs_provider *provider, const char *name)
{
    npyfs_provider *target = take(provider, true);
    return give(target, provider_snapshot_drop(target, name));
}

static int follow_snapshot_open(npyfs_provider *provider, const char *name,
                                npyfs_provider **out_frozen)
{
    npyfs_provider *target = take(provider, false);
    return give(target, provider_snapshot_open(target, name, out_frozen));
}

static int follow_snapshot_list(npyfs_provider *provider, const char *name, entry_fn *visit,
                                void *context)
{
    npyfs_provider *target = take(provider, false);
    return give(target, provider_snapshot_list(target, name, visit, context));
}

static void follow_destroy(npyfs_provider *provider)
{
    struct follower *follower = follower_of(provider);
    npyfs_provider_release(follower->relay.target);
    free(follower);
}

static const struct provider_ops follow_ops = {
    RELAY_OPS,
    .open = relay_open,
    .check = follow_check,
    .notify = relay_notify,
    .writable = follow_writable,
    .allocate = follow_allocate,
    .scratch = follow_scratch,
    .commit = follow_commit,
    .snapshot_make = follow_snapshot_make,
    .snapshot_drop = follow_snapshot_drop,
    .snapshot_open = follow_snapshot_open,
    .snapshot_list = follow_snapshot_list,
    .destroy = follow_destroy,
};

int follow_new(npyfs_arena *arena, const char *path, const npyfs_options *options,
               npyfs_provider **out_provider)
{
    size_t size = strlen(path) + 1;
    struct follower *follower = calloc(1, sizeof *follower + size);
    if (!follower)
        return error_no_memory();
    provider_init(&follower->relay.provider, &follow_ops);
    follower->relay.refresh = look_if_due;
    follower->relay.target = npyfs_provider_retain(npyfs_arena_provider(arena));
    follower->arena = arena;
    follower->options = *options;
    follower->options.flags &= ~NPYFS_OPEN_CREATE;
    memcpy(follower->path, path, size);
    *out_provider = &follower->relay.provider;
    return 0;
}
