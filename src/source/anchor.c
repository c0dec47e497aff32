#include "source/anchor.h"

#include "base/clock.h"
#include "base/util.h"
#include "index/store.h"
#include "provider/relay.h"
#include "source/binding.h"

#include <stdlib.h>

struct anchor {
    struct relay relay;
    npyfs_provider *live;
    uint64_t fingerprint;
    /* Held to replace the target; guards `next_try_ns`. */
    struct lock try_lock;
    /* Keeps a copy of a whole tree from taking a fingerprint for each file that fails. */
    int64_t next_try_ns;
};

static struct anchor *anchor_of(npyfs_provider *provider)
{
    return CONTAINER_OF(provider, struct anchor, relay.provider);
}

/* Gives the provider for npyfs_provider_release() also on failure. */
static int identify(npyfs_provider *live, uint64_t *out_fingerprint, npyfs_provider **out_frozen)
{
    int rc = npyfs_provider_freeze(live, out_frozen);
    return rc < 0 ? rc : binding_fingerprint(*out_frozen, out_fingerprint);
}

static int not_the_same(void)
{
    return error_set(EIO, "the store was rewritten, and is not the one that the overlay was made "
                          "for; put that back");
}

static int renew_locked(struct anchor *anchor)
{
    npyfs_provider *frozen = NULL;
    uint64_t fingerprint = 0;
    /* This makes a store look at its files at once. */
    int rc = npyfs_provider_notify(anchor->live, NPYFS_EVENT_RESUME);
    if (rc == 0)
        rc = identify(anchor->live, &fingerprint, &frozen);
    if (rc == -EIO || (rc == 0 && fingerprint != anchor->fingerprint))
        rc = not_the_same();
    if (rc < 0)
        npyfs_provider_release(frozen);
    else
        relay_replace(&anchor->relay, frozen);
    return rc;
}

static int anchor_open(npyfs_provider *provider, const char *path, struct content **out_content)
{
    struct anchor *anchor = anchor_of(provider);
    int rc = relay_open(provider, path, out_content);
    if (rc != -EIO)
        return rc;

    lock_take(&anchor->try_lock);
    /* Another thread may have renewed it meanwhile. */
    rc = relay_open(provider, path, out_content);
    if (rc == -EIO && clock_now(CLOCK_MONOTONIC) < anchor->next_try_ns) {
        rc = not_the_same();
    } else if (rc == -EIO) {
        rc = renew_locked(anchor);
        if (rc == 0)
            rc = relay_open(provider, path, out_content);
        if (rc < 0)
            anchor->next_try_ns = clock_now(CLOCK_MONOTONIC) + STORE_LOOK_INTERVAL_MS * NS_PER_MS;
    }
    lock_drop(&anchor->try_lock);
    return rc;
}

static void anchor_destroy(npyfs_provider *provider)
{
    struct anchor *anchor = anchor_of(provider);
    npyfs_provider_release(anchor->relay.target);
    npyfs_provider_release(anchor->live);
    free(anchor);
}

static const struct provider_ops anchor_ops = {
    RELAY_OPS,
    .open = anchor_open,
    .notify = relay_notify,
    .destroy = anchor_destroy,
};

int anchor_new(npyfs_provider *live, uint64_t *out_fingerprint, npyfs_provider **out_provider)
{
    *out_provider = NULL;
    struct anchor *anchor = calloc(1, sizeof *anchor);
    if (!anchor)
        return error_no_memory();
    provider_init(&anchor->relay.provider, &anchor_ops);
    anchor->live = npyfs_provider_retain(live);
    int rc = identify(live, &anchor->fingerprint, &anchor->relay.target);
    *out_fingerprint = anchor->fingerprint;
    if (rc < 0)
        anchor_destroy(&anchor->relay.provider);
    else
        *out_provider = &anchor->relay.provider;
    return rc;
}
