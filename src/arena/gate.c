#include "arena/gate.h"

#include "base/error.h"
#include "base/futex.h"
#include "base/process.h"

#include <fcntl.h>
#include <inttypes.h>

/* File locks have no timed wait, so waiters sleep on a futex. A death wakes nobody. */
#define DEATH_CHECK_NS (5 * NS_PER_MS)
/* How long a process that has had its turn stands back for one that was waiting. */
#define COURTESY_NS NS_PER_MS

int gate_init(struct gate *gate, struct leases *leases, enum gate_kind kind)
{
    *gate = (struct gate){.leases = leases, .kind = kind};
    pthread_mutex_init(&gate->mutex, NULL);
    gate->fd = leases_reopen(leases);
    if (gate->fd < 0)
        return error_from_errno("cannot open the lease file");
    return kind == GATE_WRITE ? leases_lock_presence(gate->fd) : 0;
}

void gate_deinit(struct gate *gate)
{
    if (!gate->leases)
        return;
    if (gate->fd >= 0)
        close(gate->fd);
    pthread_mutex_destroy(&gate->mutex);
}

void gate_reset(struct gate *gate)
{
    if (gate->fd >= 0)
        close(gate->fd);
    bool shuns_stopped = gate->shuns_stopped;
    gate_init(gate, gate->leases, gate->kind); /* a failure shows at the next entry */
    gate->shuns_stopped = shuns_stopped;
}

static uint32_t holder_of(const struct gate *gate)
{
    return gate->leases->board->gates[gate->kind].holder;
}

bool gate_holder_is_stopped(const struct gate *gate)
{
    return process_is_stopped((pid_t)holder_of(gate));
}

static int timed_out(const struct gate *gate, int timeout_ms)
{
    return error_set(ETIMEDOUT,
                     "timed out after %d ms: process %" PRIu32
                     " is writing to the arena; if it is stopped, resume or end it",
                     timeout_ms, holder_of(gate));
}

static int found_stopped(const struct gate *gate)
{
    return error_set(ETIMEDOUT, "process %" PRIu32 " is stopped within a write to the arena",
                     holder_of(gate));
}

static int lock_file(struct gate *gate, int64_t deadline, int timeout_ms)
{
    _Atomic uint32_t *exits = &gate->leases->board->gates[gate->kind].exits;
    if (gate->contended)
        futex_sleep(exits, gate->left_at, COURTESY_NS);
    gate->contended = false;
    for (bool stalled = false;;) {
        uint32_t seen = *exits;
        int rc = leases_lock_gate(gate->fd, gate->kind, F_WRLCK);
        if (rc != -EAGAIN)
            return rc;
        if (clock_now(CLOCK_MONOTONIC) >= deadline)
            return timed_out(gate, timeout_ms);
        if (stalled && gate->shuns_stopped && gate_holder_is_stopped(gate))
            return found_stopped(gate);
        futex_sleep(exits, seen, DEATH_CHECK_NS);
        stalled = *exits == seen;
    }
}

int gate_enter(struct gate *gate, int timeout_ms)
{
    int rc = leases_verify(gate->leases, 0);
    if (rc < 0)
        return rc;
    int64_t deadline = clock_now(CLOCK_MONOTONIC) + timeout_ms * NS_PER_MS;
    struct timespec until = clock_to_timespec(clock_now(CLOCK_REALTIME) + timeout_ms * NS_PER_MS);
    if (pthread_mutex_timedlock(&gate->mutex, &until) != 0)
        return timed_out(gate, timeout_ms);
    rc = lock_file(gate, deadline, timeout_ms);
    if (rc < 0)
        pthread_mutex_unlock(&gate->mutex);
    else
        gate->leases->board->gates[gate->kind].holder = (uint32_t)getpid();
    return rc;
}

void gate_leave(struct gate *gate)
{
    _Atomic uint32_t *exits = &gate->leases->board->gates[gate->kind].exits;
    leases_lock_gate(gate->fd, gate->kind, F_UNLCK);
    gate->left_at = ++*exits;
    gate->contended = futex_wake(exits);
    pthread_mutex_unlock(&gate->mutex);
}
