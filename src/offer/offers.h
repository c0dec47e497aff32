/*
 * An arena as its users see it: the stored tensors, and over them those that running jobs offer.
 * npyfs-offers(7) explains how a job and its readers work together.
 */
#ifndef OFFER_OFFERS_H
#define OFFER_OFFERS_H

#include "offer/job.h"

/*
 * Retains `stored`. `arena` is the descriptor of its folder, and lasts as long as it does. The
 * folder is `in_memory` on tmpfs. The functions below take only a provider that this gave.
 */
int offers_new(npyfs_provider *stored, int arena, bool in_memory, const npyfs_options *options,
               npyfs_provider **out_provider);

/* Commits through this provider are the job's own: they are stored, and never taken for saves. */
int offers_start_job(npyfs_provider *provider, const struct job_hooks *hooks, struct job **out_job);

/* Changes that a job makes to what is stored, all at once. */
struct keeping {
    /* Items with ITEM_COMPUTED keep their order. */
    const struct manifest *values;
    /* Names to remove first, each followed by a NUL. */
    const char *removed;
    size_t removed_size;
    /* NULL, or as in CHANGE_METADATA. */
    struct json_t *metadata;
};

int offers_store(npyfs_provider *provider, const struct keeping *keeping, uint64_t *out_version);

/* Makes the changes in a new snapshot alone. It has no job's offers, and waits for none. */
int offers_snapshot(npyfs_provider *provider, const char *name, const struct keeping *keeping);

#endif
