/*
 * Whichever arena is at a path, for a mount, which outlasts the jobs that it shows. When the arena
 * is deleted and made again, the new one takes over, and what is open of the old one stays whole.
 * Until there is a new one, the old one can be read but not changed.
 */
#ifndef SOURCE_FOLLOW_H
#define SOURCE_FOLLOW_H

#include <npyfs/arena.h>

/* Starts with `arena`, which was opened with that path and those options, and may then be closed.
 */
int follow_new(npyfs_arena *arena, const char *path, const npyfs_options *options,
               npyfs_provider **out_provider);

#endif
