/* An arena's metadata: JSON text in a hidden file, which commits and snapshots treat as any other.
 */
#ifndef ARENA_METADATA_H
#define ARENA_METADATA_H

#include "arena/arena.h"

#define METADATA_PATH ARENA_HIDDEN "/metadata"

int arena_metadata(npyfs_provider *provider, struct json_t **out_object);

typedef int commit_fn(void *context, struct change *changes, size_t count);

/*
 * Has `commit` make the changes. If any is to the metadata, it adds a put of the hidden file, and
 * starts again for as long as other writers replace that file in between.
 */
int metadata_resolve(npyfs_provider *provider, struct change *changes, size_t count,
                     commit_fn *commit, void *context);

#endif
