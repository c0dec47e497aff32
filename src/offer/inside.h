/* What the files of the provider of offers share. */
#ifndef OFFER_INSIDE_H
#define OFFER_INSIDE_H

#include "base/util.h"
#include "offer/offers.h"
#include "offer/request.h"
#include "provider/lock.h"

struct offers {
    npyfs_provider provider;
    /* Holds a reference to the arena's present state. */
    struct requester requester;
    /* That again, with no reference of its own; or in a frozen provider, a freeze of it. */
    npyfs_provider *stored;
    bool frozen;
    bool in_memory;
    /* Held only to retain or replace `census`, which is the last that was read. */
    struct lock lock;
    struct census *census;
};

static inline struct offers *offers_of(npyfs_provider *provider)
{
    return CONTAINER_OF(provider, struct offers, provider);
}

/* Gives the jobs for census_release(), or NULL if there are none. */
int offers_census(struct offers *offers, struct census **out_census);

int offers_list(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
                void *context);
int offers_describe(npyfs_provider *provider, const char *path, layout_fn *visit, void *context);

/* The entry of what is offered at `path`. A folder that is also stored has the stored one's. */
int offers_stat_offer(const struct offers *offers, struct offer offer, const char *path,
                      struct entry *out_entry);

int offers_writable(npyfs_provider *provider, const char *path);
int offers_allocate(npyfs_provider *provider, const char *path, const struct layout *layout,
                    npyfs_tensor **out_draft);
int offers_commit(npyfs_provider *provider, struct change *changes, size_t count,
                  uint64_t *out_version);
int offers_snapshot_make(npyfs_provider *provider, const char *name);

#endif
