/*
 * Drafts: tensors on their way into the arena. One in the heap is a leased object that nothing
 * refers to, so it goes when its process does. A tiny one stays in private memory until its commit
 * copies it, which saves a transaction.
 */
#ifndef ARENA_DRAFT_H
#define ARENA_DRAFT_H

#include "arena/record.h"

struct arena_draft;

int arena_allocate(npyfs_provider *provider, const char *path, const struct layout *layout,
                   npyfs_tensor **out_draft);

/* One tensor of a commit. The caller sets `source`, which is borrowed, and leaves the rest zero. */
struct parcel {
    npyfs_tensor *source;
    struct arena_draft *draft;
    /* The object of the file that this run of the transaction has put it in; else 0. */
    uint64_t file;
};

/*
 * Gives each parcel a draft: its source if that is a draft of this arena, else a copy. On a disk it
 * syncs them. Call it with no lock held, and parcels_finish() whatever it returns.
 */
int parcels_prepare(npyfs_arena *arena, struct parcel *parcels, size_t count);

npyfs_tensor *parcel_tensor(const struct parcel *parcel);

/* Adds a parcel behind the arrays of `file`, which gets an object if it has none. */
int parcel_store(struct writer *writer, struct parcel *parcel, struct record *file);

/* Lets the drafts go; if `committed`, as part of `version` and no longer writable. */
void parcels_finish(struct parcel *parcels, size_t count, bool committed, uint64_t version);

#endif
