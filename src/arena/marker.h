/* Making, recognising and deleting an arena, all of which turn on the file that names its format.
 */
#ifndef ARENA_MARKER_H
#define ARENA_MARKER_H

#include "arena/folder.h"

/* Sees that the folder, whose `fd` and `catalog_path` are set, is an arena of a known format. */
int marker_find_or_make(const struct folder *folder, bool create, int timeout_ms);

#endif
