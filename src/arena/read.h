/* Looking files up and opening them, without the writer lock. */
#ifndef ARENA_READ_H
#define ARENA_READ_H

#include "arena/handle.h"

/* Looks something up, and gives the object that holds it, or 0 if none is needed. */
typedef int find_fn(struct catalog *catalog, void *context, uint64_t *out_object);

/*
 * Leases what `find` finds, and makes sure that it was not freed in between. On success the caller
 * owns that lease and the connection, whose transaction is still the one in which it was found.
 */
int view_find_and_lease(const struct view *view, find_fn *find, void *context, uint64_t *out_object,
                        struct catalog **out_catalog);

int arena_stat(npyfs_provider *provider, const char *path, struct entry *out_entry);
int arena_open_file(npyfs_provider *provider, const char *path, struct content **out_content);

#endif
