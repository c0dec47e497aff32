/*
 * A lock that survives fork(): one that another thread held is free in the child. What it guards
 * must therefore be whole at every instant, like one pointer or one counter.
 */
#ifndef PROVIDER_LOCK_H
#define PROVIDER_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>

/* Starts as {0}, and needs no cleaning up. */
struct lock {
    atomic_uint word;
};

void lock_take(struct lock *lock);
/* Returns whether it got the lock, and never waits. */
bool lock_try(struct lock *lock);
void lock_drop(struct lock *lock);

#endif
