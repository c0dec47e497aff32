/* Versions, and sleeping until there is a new one. */
#include "arena/writer.h"
#include "base/futex.h"

#include <inttypes.h>
#include <stdlib.h>

/* A writer that dies in the middle of its commit wakes nobody, so only then do waiters look again.
 */
#define WATCH_NS (20 * NS_PER_MS)
/* A job begins to offer a name without a commit, and so without waking anyone. */
#define OFFER_WATCH_NS (250 * NS_PER_MS)
/* Every sleep has a timeout, since only then does each signal handler end it. */
#define LONGEST_SLEEP_NS (86400 * NS_PER_S)

int npyfs_arena_version(npyfs_arena *arena, const char *name, uint64_t *out_version)
{
    *out_version = 0;
    if (!name) {
        struct totals totals;
        int rc = arena_totals(arena, &totals);
        *out_version = rc < 0 ? 0 : totals.version;
        return rc;
    }
    struct place place;
    int rc = provider_find(arena->offers, name, &place);
    if (rc == 0 && place.exists)
        *out_version = place.entry.version;
    free(place.path);
    return rc;
}

static int64_t deadline_of(int64_t timeout_ms)
{
    int64_t now = clock_now(CLOCK_MONOTONIC);
    bool never = timeout_ms < 0 || timeout_ms >= (INT64_MAX - now) / NS_PER_MS;
    return never ? INT64_MAX : now + timeout_ms * NS_PER_MS;
}

/* Returns 1 if no job offers the name. */
static int wait_for_step(npyfs_arena *arena, const char *name, uint64_t after, int64_t deadline,
                         uint64_t *version)
{
    struct place place;
    int rc = provider_find(arena->offers, name, &place);
    if (rc == 0)
        rc = place.entry.offered
                 ? provider_await_step(arena->offers, place.path, after, deadline, version)
                 : 1;
    free(place.path);
    return rc;
}

static int wait_until(npyfs_arena *arena, const char *name, uint64_t after, int64_t deadline,
                      uint64_t *version)
{
    struct leases *leases = &arena->leases;
    for (;;) {
        int rc = leases_verify(leases, 0);
        if (rc < 0)
            return rc;
        uint32_t writes = leases->board->writes;
        bool writing = (writes & 1) && leases_gate_is_locked(leases->fd, GATE_WRITE);
        rc = npyfs_arena_version(arena, name, version);
        if (rc < 0 || *version > after)
            return rc;
        if (name && (rc = wait_for_step(arena, name, after, deadline, version)) <= 0)
            return rc;

        int64_t left = deadline - clock_now(CLOCK_MONOTONIC);
        int64_t most = writing ? WATCH_NS : name ? OFFER_WATCH_NS : LONGEST_SLEEP_NS;
        if (left <= 0)
            return error_set(ETIMEDOUT, "timed out waiting for %s to pass version %" PRIu64,
                             name ? name : "the arena", after);
        if (!futex_sleep(&leases->board->writes, writes, left < most ? left : most))
            return error_set(EINTR, "a signal interrupted the wait");
    }
}

int npyfs_arena_wait(npyfs_arena *arena, const char *name, uint64_t after, int64_t timeout_ms,
                     uint64_t *out_version)
{
    uint64_t version = 0;
    int rc = wait_until(arena, name, after, deadline_of(timeout_ms), &version);
    if (out_version)
        *out_version = version;
    return rc;
}
