/*
 * Text has no end marker, and the kernel reports the close of every copy of a descriptor. A shell
 * makes and closes such copies all the time, so /proc has to tell whether a close was the last.
 */
#ifndef VFS_VIEW_HOLDER_H
#define VFS_VIEW_HOLDER_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum holder_state {
    /* More may be written; also where /proc does not tell. */
    HOLDER_ACTIVE,
    /* Neither the process nor one that it has handed the file to can write any more. */
    HOLDER_DONE,
    /* A signal is ending the process, so what it wrote may be cut short. */
    HOLDER_KILLED,
};

/* For a thread that is in the middle of a close: whether a signal is ending its process. */
bool holder_is_killed(pid_t thread);

/*
 * For a thread that is in the middle of closing the file whose st_ino is `inode`. `shared` tells
 * that another process has been seen to use the file.
 */
enum holder_state holder_state(pid_t thread, uint64_t inode, bool shared);

#endif
