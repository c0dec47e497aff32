/*
 * On whose behalf a thread calls a provider. It matters only to calls that wait for a job, and it
 * is kept by thread, like the error message, so that the providers in between need not pass it on.
 */
#ifndef PROVIDER_WAITER_H
#define PROVIDER_WAITER_H

#include <stdbool.h>
#include <sys/types.h>

struct waiter {
    /*
     * The thread of another process that is blocked until the call returns; else 0. If that is the
     * thread that would have to serve, the call is -EDEADLK.
     */
    pid_t thread;
    /*
     * Asked before the first sleep of a wait and then about every 20 ms. True ends the wait with
     * -EINTR. With no waiter set, any signal handler that runs ends it.
     */
    bool (*interrupted)(void *context);
    void *context;
};

/* Borrows `waiter`, which may be NULL, for the calling thread. Returns the one that it replaces. */
const struct waiter *waiter_set(const struct waiter *waiter);
const struct waiter *waiter_get(void);

#endif
