/* The folder that is mounted on. */
#ifndef CLI_MOUNT_POINT_H
#define CLI_MOUNT_POINT_H

#include <stdbool.h>

/* The absolute path, for free(). It also works where the mount's daemon is gone. */
int mount_point_resolve(const char *path, char **out_path);

/* Whether the last mount on a resolved path is ours. It never asks the daemon. */
bool mount_point_is_ours(const char *path);

/*
 * Checks that a resolved path can be mounted on, and returns a descriptor for the daemon to keep
 * until it has finished.
 */
int mount_point_claim(const char *path, bool nonempty);

/* After an unmount, waits a while for that descriptor to be closed. */
void mount_point_await(const char *path);

#endif
