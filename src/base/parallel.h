/*
 * Large work in pieces, on several threads. The threads last only as long as the call, so there is
 * no pool for a fork to break, and they take none of the program's signals.
 */
#ifndef BASE_PARALLEL_H
#define BASE_PARALLEL_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PARALLEL_MAX_WORKERS 16

/*
 * How many workers `size` units of work deserve if each should get at least `least` of them. It is
 * at least 1, and at most the processors that this thread may use and NPYFS_THREADS. Inside a piece
 * of other parallel work it is 1.
 */
size_t parallel_workers(uint64_t size, uint64_t least);

/* Whether a second thread is allowed, and would have a processor. */
static inline bool parallel_has_second(void)
{
    return parallel_workers(2, 1) > 1;
}

/* Does one piece. `worker` picks that thread's own scratch memory; worker 0 is the caller. */
typedef int piece_fn(void *context, size_t worker, uint64_t piece);

/*
 * Runs pieces 0 to `count` - 1, which are handed out in order, on up to `workers` threads. A
 * failure ends the work early, and the lowest piece that failed gives the result and the message.
 */
int parallel_run(size_t workers, uint64_t count, piece_fn *run, void *context);

/* Starts a joinable thread with every signal blocked. False if there is none to be had. */
bool thread_start(pthread_t *out_thread, void *(*run)(void *context), void *context);

#endif
