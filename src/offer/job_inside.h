/* What job.c and answer.c share. */
#ifndef OFFER_JOB_INSIDE_H
#define OFFER_JOB_INSIDE_H

#include "offer/job.h"
#include "provider/lock.h"

struct job {
    struct refs refs;
    npyfs_provider *stored;
    struct job_hooks hooks;
    struct mailbox mailbox;
    atomic_bool running;
    /* The board's count of messages at the last search for requests. */
    _Atomic uint32_t seen;
    /* When it next looks for a message that nobody told it of. */
    _Atomic int64_t next_search_ns;
    /* Held only to retain or replace `list`. */
    struct lock lock;
    struct manifest *list;
    /* Unless 0, stored tensors of offered names and older versions are still to be removed. */
    _Atomic uint64_t replaces_before;
    struct job *next; /* in the list of this process's running jobs */
};

/* The present list, for manifest_release(). */
struct manifest *job_retain_list(struct job *job);

/* Returns the descriptor of a request whose reader still waits. Else -ENOENT, and it is removed. */
int job_open_request(const struct job *job, uint64_t request);

#endif
