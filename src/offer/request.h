/* The side of a reader: asking jobs for tensors, and waiting for them. See provider/waiter.h. */
#ifndef OFFER_REQUEST_H
#define OFFER_REQUEST_H

#include "offer/census.h"

/* What a reader needs of its handle of the arena. */
struct requester {
    npyfs_provider *stored;
    int arena; /* The descriptor of its folder, which lasts as long as `stored`. */
    int64_t wait_ns;
    void (*warn)(void *context, const char *message);
    void *warn_context;
};

/* Asks for one file, and gives the answer. -ESRCH if the job ends first. */
int request_file(const struct requester *requester, struct offer offer,
                 struct manifest **out_answer);

/*
 * Asks, all at once, each job that has outlines at or below `paths`. In the census that it gives,
 * their answers have replaced their manifests. It warns of the offers that have no value now.
 */
int request_part(const struct requester *requester, const struct census *census,
                 const char *const *paths, size_t count, struct census **out_census);

/* See provider_ops.await_step. */
int request_step(struct offer offer, uint64_t version, int64_t deadline, uint64_t *out_version);

#endif
