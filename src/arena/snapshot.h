/*
 * Snapshots. One is a commit number and a copy of each shared tensor. It is an object, which its
 * name refers to and its readers lease: so a dropped one lasts while it is open, and a freeze is
 * one that never had a name.
 */
#ifndef ARENA_SNAPSHOT_H
#define ARENA_SNAPSHOT_H

#include "arena/describe.h"
#include "arena/list.h"
#include "arena/metadata.h"
#include "arena/read.h"

/* The operations that all views of the past have in common. These two are the present's. */
int view_usage(npyfs_provider *provider, struct usage *out_usage);
int view_check(npyfs_provider *provider, npyfs_visit_fn *report, void *context);

#define VIEW_OPS                                                                                   \
    .stat = arena_stat, .list = arena_list, .describe = arena_describe,                            \
    .metadata = arena_metadata, .usage = view_usage, .check = view_check

int arena_freeze(npyfs_provider *provider, npyfs_provider **out_frozen);
int arena_snapshot_make(npyfs_provider *provider, const char *name);
int arena_snapshot_with(npyfs_provider *provider, const char *name, struct change *changes,
                        size_t count);
int arena_snapshot_drop(npyfs_provider *provider, const char *name);
int arena_snapshot_open(npyfs_provider *provider, const char *name, npyfs_provider **out_frozen);
int arena_snapshot_list(npyfs_provider *provider, const char *name, entry_fn *visit, void *context);

/* -ENOENT if there is none of that name. */
int snapshot_find(struct catalog *catalog, const char *name, struct snapshot *out_snapshot);

/*
 * Records the present state under `name`, with changes that only the snapshot shows. With a NULL
 * name, the caller gets a lease on it instead.
 */
int snapshot_take(npyfs_arena *arena, const char *name, struct change *changes, size_t count,
                  struct snapshot *out_snapshot);

/* If the object that is being freed is a snapshot, lets go of all that only it could see. */
int snapshot_forget(struct writer *writer, uint64_t object);

#endif
