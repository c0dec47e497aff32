/*
 * Conventions of the whole library.
 *
 * A function that can fail returns a negative errno value and leaves a sentence for
 * npyfs_last_error(). Its `out_` handles are then NULL. Calls are synchronous and thread-safe, and
 * handles survive fork(). Every release function accepts NULL. The library never prints or exits.
 *
 * A struct that begins with `struct_size` can grow: set that member to its sizeof, and leave the
 * members that you do not need zero.
 */
#ifndef NPYFS_BASE_H
#define NPYFS_BASE_H

#include <stddef.h>
#include <stdint.h>

#define NPYFS_VERSION "1.1.0"

#ifdef __cplusplus
#define NPYFS_API extern "C" __attribute__((visibility("default")))
#else
#define NPYFS_API __attribute__((visibility("default")))
#endif

/* The version of the library that is running, spelled like NPYFS_VERSION. */
NPYFS_API const char *npyfs_version(void);

/* Why this thread's last failed call failed. Valid until its next call into the library. */
NPYFS_API const char *npyfs_last_error(void);

#endif
