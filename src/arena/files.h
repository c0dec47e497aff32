/* Opening an arena's folder and the files in it, with the checks of trust.h. */
#ifndef ARENA_FILES_H
#define ARENA_FILES_H

#include <limits.h>
#include <stdbool.h>

/* Opens the folder, and returns as trust_resolve(). */
int files_open_folder(const char *path, bool make, char resolved[PATH_MAX], int *out_fd);

/* Returns 1 or 0. */
int files_have(int folder, const char *name);

/* A regular file, and never through a link. Call files_close() also if it fails. */
int files_open(int folder, const char *name, int flags, int *out_fd);

/* Accepts -1, and leaves that. */
void files_close(int *fd);

#endif
