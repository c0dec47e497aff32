/* What the layers below need of arenas, beyond <npyfs/arena.h>. */
#ifndef ARENA_ARENA_H
#define ARENA_ARENA_H

#include "provider/provider.h"

#include <npyfs/arena.h>

/*
 * A folder in the root for the library's own files, to which no tensor's name leads. Its files are
 * opened, listed and committed by their paths like any others, and snapshots keep them. But the
 * root's listing leaves the folder out, and provider_writable() refuses it to mounts.
 */
#define ARENA_HIDDEN "%%npyfs"

/* Whether the folder holds an arena, of any version and in any state. */
bool arena_probe(const char *path);

/* npyfs_arena_open() of a folder that is no mount point, with options from options_read(). */
int arena_open(const char *path, const npyfs_options *options, npyfs_arena **out_arena);

/* False once the handle's path leads to another arena or to none, or the handle has gone stale. */
bool arena_is_current(const npyfs_arena *arena);

/* Makes the stamps of a handle that was just opened differ from all that `earlier` has shown. */
void arena_succeed(npyfs_arena *arena, npyfs_arena *earlier);

/* Makes a handle that was just opened time out at once behind a writer that is stopped. */
void arena_shun_stopped(npyfs_arena *arena);

/* After a timeout: whether the writer in the way is stopped, so that waiting longer is no use. */
bool arena_writer_is_stopped(const npyfs_arena *arena);

/* Removes an arena's files and then its folder. Processes that have it open can go on reading. */
int arena_delete(const char *path);

/*
 * Binds an overlay's arena to its store. The first call stores `value`; every call gives the one
 * that is stored, for free(). With a NULL `value` it only reads, and gives NULL if there is none.
 */
int arena_bind(npyfs_arena *arena, const char *value, char **out_stored);

#endif
