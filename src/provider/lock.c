#include "provider/lock.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CONTENDED 1u

/* A held lock has this value, which each fork changes in the child, and perhaps CONTENDED. */
static unsigned held_here = 2;

static void forget_holders(void)
{
    held_here += 2;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_holders);
}

static bool is_held(unsigned word)
{
    return (word & ~CONTENDED) == held_here;
}

bool lock_try(struct lock *lock)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);

    unsigned word = atomic_load_explicit(&lock->word, memory_order_relaxed);
    return !is_held(word) && atomic_compare_exchange_strong(&lock->word, &word, held_here);
}

void lock_take(struct lock *lock)
{
    if (lock_try(lock))
        return;
    while (is_held(atomic_exchange(&lock->word, held_here | CONTENDED)))
        syscall(SYS_futex, &lock->word, FUTEX_WAIT_PRIVATE, held_here | CONTENDED, NULL, NULL, 0);
}

void lock_drop(struct lock *lock)
{
    if (atomic_exchange(&lock->word, 0) & CONTENDED)
        syscall(SYS_futex, &lock->word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}
