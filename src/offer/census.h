/* A census is a reader's picture of the jobs that offer tensors in an arena. It never changes. */
#ifndef OFFER_CENSUS_H
#define OFFER_CENSUS_H

#include "offer/mailbox.h"
#include "offer/manifest.h"

/* A job's mailbox, as a reader has opened it. */
struct contact {
    struct refs refs;
    struct mailbox mailbox;
};

struct offerer {
    struct contact *contact;
    /* The job's list, or its answer to a freeze. */
    struct manifest *manifest;
};

struct census {
    struct refs refs;
    size_t count;
    /* The newest job comes first, and of two that offer one name it counts. */
    struct offerer offerers[];
};

/*
 * Gives the jobs that live now, or NULL if there are none. It reuses what has not changed in
 * `known`, which may be NULL, and removes the mailboxes of the dead.
 */
int census_read(int arena, struct census *known, struct census **out_census);

/* A new census of the same jobs, whose manifests the caller may still replace. */
int census_copy(const struct census *census, struct census **out_copy);

/* Both accept NULL. */
struct census *census_retain(struct census *census);
void census_release(struct census *census);

/* What jobs offer at a path: a file, a folder, or nothing if `offerer` is NULL. */
struct offer {
    const struct offerer *offerer;
    const struct item *item; /* NULL for a folder */
};

/* The census may be NULL. No job offers the root. */
struct offer census_find(const struct census *census, const char *path);

/* The entry of a folder, or of a file whose item has a tensor. */
struct entry offer_entry(struct offer offer);

/* Whether `stamp` is that of a copy which the job served after it made the offer's list. */
bool offer_was_served_as(struct offer offer, uint64_t stamp);

#endif
