/* Arenas: tensors in memory that processes share and that outlives them. See npyfs_arena(3). */
#ifndef NPYFS_ARENA_H
#define NPYFS_ARENA_H

#include <npyfs/provider.h>

typedef struct npyfs_arena npyfs_arena;

/*
 * Opens the arena in the folder `path`, or the one behind the mount point `path`. An arena from a
 * newer version is refused, untouched, with -EPROTONOSUPPORT.
 */
NPYFS_API int npyfs_arena_open(const char *path, const npyfs_options *options,
                               npyfs_arena **out_arena);

/* Tensors, transactions and retained providers of the arena stay valid. */
NPYFS_API void npyfs_arena_close(npyfs_arena *arena);

/* The arena as a provider, for listings and transactions. Retain it to keep it past the close. */
NPYFS_API npyfs_provider *npyfs_arena_provider(npyfs_arena *arena);

/* Copies an array in, as a commit of its own. `out_version` may be NULL. */
NPYFS_API int npyfs_arena_put(npyfs_arena *arena, const char *name, const npyfs_array *array,
                              uint64_t *out_version);

/* The current version, with no copy. -ENOENT if there is none. */
NPYFS_API int npyfs_arena_get(npyfs_arena *arena, const char *name, npyfs_tensor **out_tensor);

/* -ENOENT if there is no such name; -EBUSY for a shared tensor that a job holds. */
NPYFS_API int npyfs_arena_remove(npyfs_arena *arena, const char *name);

/*
 * Holds a shared tensor: writable arena memory, in C order, that viewers see as it changes. A new
 * one is zero. An existing tensor keeps its values, and is -EINVAL if its type or shape differs.
 */
NPYFS_API int npyfs_arena_share(npyfs_arena *arena, const char *name, const char *dtype,
                                size_t rank, const int64_t *shape, npyfs_tensor **out_tensor);

/* npyfs_txn_set_metadata() as a commit of its own. npyfs_provider_metadata() reads it back. */
NPYFS_API int npyfs_arena_set_metadata(npyfs_arena *arena, const char *json);

/* The commit that last changed the name, 0 if it is missing; for a NULL name, the last commit. */
NPYFS_API int npyfs_arena_version(npyfs_arena *arena, const char *name, uint64_t *out_version);

/*
 * Sleeps until npyfs_arena_version() would pass `after`, for ever if `timeout_ms` is negative.
 * Gives -ETIMEDOUT, or -EINTR when a signal handler ran. `out_version` may be NULL.
 */
NPYFS_API int npyfs_arena_wait(npyfs_arena *arena, const char *name, uint64_t after,
                               int64_t timeout_ms, uint64_t *out_version);

/* A snapshot keeps the arena as of one commit, under a name that can be a file name. */
NPYFS_API int npyfs_arena_snapshot(npyfs_arena *arena, const char *name);
NPYFS_API int npyfs_arena_snapshot_drop(npyfs_arena *arena, const char *name);
NPYFS_API int npyfs_arena_snapshot_list(npyfs_arena *arena, npyfs_visit_fn *visit, void *context);
NPYFS_API int npyfs_arena_snapshot_open(npyfs_arena *arena, const char *name,
                                        npyfs_provider **out_provider);

/* Bytes of tensor data that the arena holds, and the most that it may hold. */
NPYFS_API int npyfs_arena_usage(npyfs_arena *arena, uint64_t *out_used, uint64_t *out_capacity);

#endif
