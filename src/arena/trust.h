/* Paths that lead through nothing that another user planted in a public folder like /dev/shm. */
#ifndef ARENA_TRUST_H
#define ARENA_TRUST_H

#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

/*
 * -EACCES for an entry of a public folder that belongs neither to this user, nor to root, nor to
 * that folder's owner. Returns 1 for the exception: it is no link, and its owner has opened it to
 * one of this user's groups and not to everyone.
 */
int trust_entry(const char *path, const struct stat *entry, const struct stat *folder);

/*
 * Like realpath(), with each step checked by trust_entry(), whose result for the last step it
 * returns. With `make`, a missing last part becomes a private folder.
 */
int trust_resolve(const char *path, bool make, char resolved[PATH_MAX]);

#endif
