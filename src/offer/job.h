/*
 * The side of a job: it lists its offers, and at its safe points answers the requests that wait.
 * Nothing here waits for a reader. Any thread may call. A job that has ended, or that a forked
 * child has inherited, has no requests and no saves, and lists nothing.
 */
#ifndef OFFER_JOB_H
#define OFFER_JOB_H

#include "offer/mailbox.h"
#include "offer/manifest.h"

struct job;

struct job_hooks {
    /* The serving thread has made this request itself, and needs it answered before the return. */
    int (*answer_now)(void *context, uint64_t request);
    /* Runs when the job is freed. It may be NULL. */
    void (*release)(void *context);
    void *context;
};

/* Retains `stored`, the provider of the arena whose folder has the descriptor `arena`. */
int job_new(npyfs_provider *stored, int arena, const struct job_hooks *hooks, struct job **out_job);

/* Withdraws all offers. */
void job_end(struct job *job);
void job_release(struct job *job);
bool job_is_running(const struct job *job);

/* Replaces the list with one of outlines, and removes the stored tensors of its new names. */
int job_list(struct job *job, struct manifest *list);

/* Whether a request or a save has come since job_find_requests(). It makes no system call. */
bool job_is_wanted(const struct job *job);

/* Counts a step, and returns the same. */
bool job_step(struct job *job);

/* Sleeps until job_is_wanted(), a signal or the timeout. */
void job_sleep(struct job *job, int64_t timeout_ns);

/* The requests whose readers still wait, oldest first. */
int job_find_requests(struct job *job, struct numbers *out_requests);

/*
 * Visits and removes the saves, oldest first. The tensor of one that is only noted is NULL. If the
 * name has an index added, as in "w[42]", the tensor has the values of that slice.
 */
typedef int job_save_fn(void *context, const char *name, npyfs_tensor *tensor);
int job_take_saves(struct job *job, job_save_fn *visit, void *context);

/*
 * The answer to one request. Each name that answer_next() gives is followed by answer_give() or
 * answer_refuse(), or by nothing if the answer is not to be sent. What fails on the way is the
 * reader's failure, not the job's.
 */
struct answer;

/* Gives NULL if the reader has left, or if another thread is answering it. */
int answer_begin(struct job *job, uint64_t request, struct answer **out_answer);
const char *answer_next(struct answer *answer);
void answer_give(struct answer *answer, npyfs_tensor *tensor);
void answer_refuse(struct answer *answer, int error, const char *reason);

/* Frees the answer. Without `send` the request goes on waiting. */
void answer_end(struct answer *answer, bool send);

/* For readers in the job's own process. */

/* The running job that has this mailbox, for job_release(); or NULL if it is another process's. */
struct job *job_find(const struct mailbox *mailbox);

/* Whether it was made for this handle of the arena. */
bool job_belongs_to(const struct job *job, const npyfs_provider *stored);

/* Answers a request now if waiting for a safe point would never end. Else it does nothing. */
int job_answer_if_own(struct job *job, uint64_t request);

#endif
