/* An arena's metadata: JSON text in a hidden file, which commits and snapshots treat as any other.
 */
#ifndef ARENA_METADATA_H
#define ARENA_METADATA_H

#include "arena/arena.h"

#define METADATA_PATH ARENA_HIDDEN "/metadata"

int arena_metadata(npyfs_provider *provider, struct json_t **out_object);

/* arena_commit() for changes among which there may be some of the kind CHANGE_METADATA. */
int arena_commit_with_metadata(npyfs_provider *provider, struct change *changes, size_t count,
                               uint64_t *out_version);

#endif
