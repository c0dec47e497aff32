/*
 * The threads that take requests from the kernel.
 *
 * One thread at a time, the leader, reads a request. So requests are taken in order, which lets a
 * release be announced before any later request looks. The leader then steps down and handles its
 * request, but wakes nobody: most take microseconds, and it is back before a follower could be.
 * Followers are called when bulk transfers queue up, and by loop_watch() when a request drags on.
 *
 * A request that waits for a job does not count against the limit on threads, so there is always
 * one to take the others, and to take the interrupt that ends the wait.
 */
#ifndef FUSE_LOOP_H
#define FUSE_LOOP_H

#include "fuse/session.h"

struct loop;

int loop_start(struct fuse_session *session, const struct server_config *config,
               struct loop **out_loop);

/* Ends the requests under way. Returns 1 if the mount was taken away, 0 if not, or an error. */
int loop_stop(struct loop *loop);

/* Becomes readable when loop_watch() is due sooner than it said. */
int loop_alarm(const struct loop *loop);

enum loop_state {
    LOOP_BUSY, /* watch again in LOOP_WATCH_MS */
    LOOP_IDLE,
    LOOP_ENDED,
};

#define LOOP_WATCH_MS 2

enum loop_state loop_watch(struct loop *loop);

/* For callbacks. That of RELEASE is entered as the leader, and has to step down itself. */
void loop_step_down(void);

/* Memory of this thread's, until it takes its next request; or NULL. */
void *loop_scratch(size_t size);

/* This thread's scratch for reads, which holds that memory; or NULL. */
struct scratch *loop_read_scratch(void);

#endif
