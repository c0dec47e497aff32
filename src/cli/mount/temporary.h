/* The arena of a mount that names none, which is gone at unmount. */
#ifndef CLI_MOUNT_TEMPORARY_H
#define CLI_MOUNT_TEMPORARY_H

/* Starts as {0}. */
struct temporary {
    char *path;
    int lock; /* shows that its daemon lives */
};

/* Makes an empty folder for it, and removes the arenas of this user's daemons that were killed. */
int temporary_init(struct temporary *temporary);

/* Removes the arena and its folder. */
void temporary_deinit(struct temporary *temporary);

#endif
