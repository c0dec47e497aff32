/* A source or a mount point may have the name of a command that came after it. */
#ifndef CLI_OLD_MOUNT_H
#define CLI_OLD_MOUNT_H

#include <stdbool.h>

/*
 * Whether the program's whole command line makes a mount that can work: it has only a mount's
 * options, its first word is the mount point or a source, and the mount point is an empty folder.
 */
bool is_workable_mount(int argc, char **argv);

#endif
