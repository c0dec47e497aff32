/* The command line of `npyfs mount`. */
#ifndef CLI_MOUNT_OPTIONS_H
#define CLI_MOUNT_OPTIONS_H

#include "base/text.h"

/* Its strings point into the arguments. */
struct mount_options {
    char **sources;
    size_t source_count;
    const char *mountpoint;

    const char *arena;
    const char *overlay;
    uint64_t size;
    uint64_t max_threads;
    bool foreground;
    bool read_only;
    bool raw;
    bool no_sync;
    bool no_direct;
    bool nonempty;
    struct text for_fuse; /* the -o options that libfuse or the kernel is to see */
};

/* Returns false if the command is over, with `out_status`. Free `for_fuse` either way. */
bool mount_options_parse(int argc, char **argv, struct mount_options *options, int *out_status);

#endif
