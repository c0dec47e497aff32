/* Sleeping on a word that processes share. */
#ifndef BASE_FUTEX_H
#define BASE_FUTEX_H

#include "base/clock.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Sleeps while the word is `seen`, for at most `ns`. False if a signal handler ran. */
static inline bool futex_sleep(_Atomic uint32_t *word, uint32_t seen, int64_t ns)
{
    struct timespec timeout = clock_to_timespec(ns);
    return syscall(SYS_futex, word, FUTEX_WAIT, seen, &timeout, NULL, 0) == 0 || errno != EINTR;
}

/* True if anyone was asleep. */
static inline bool futex_wake(_Atomic uint32_t *word)
{
    return syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0) > 0;
}

#endif
