/* The command line of `npyfs mount`. */
#ifndef CLI_MOUNT_OPTIONS_H
#define CLI_MOUNT_OPTIONS_H

#include "vfs/vfs.h"

#define MOUNT_OPTIONS_HELP                                                                         \
    "  --arena DIR, -o arena=DIR  The arena to show; made if missing\n"                            \
    "  -o size=N[K|M|G]           Most bytes of tensor data that the arena may hold\n"             \
    "  -o ro                      Refuse changes\n"                                                \
    "  -o overlay=DIR             Make stores writable; changes go to an arena in DIR\n"           \
    "  -o raw                     Show stored bits, with nothing widened to float32\n"             \
    "  -o dequantize              Show each quantized layer as one float32 weight\n"               \
    "  -o wait=SECONDS            How long an open waits for a job that offers the tensor\n"       \
    "  -o views=png:csv           List those views of each tensor, for file managers\n"            \
    "  -o noviews                 Have no views, such as w.txt or w.npy[42]\n"                     \
    "  -o nosync                  Skip the sync that each commit costs on a disk\n"                \
    "  -o nonempty                Mount over a folder that is not empty\n"                         \
    "  -o allow_other             Let other users in, as file modes allow\n"                       \
    "  -f                         Stay in the foreground\n"                                        \
    "  -d                         The same, and trace each request\n"                              \
    "  -s                         Use one thread\n"

/* Its strings point into the arguments. */
struct mount_options {
    char **sources;
    size_t source_count;
    const char *mountpoint;

    const char *arena;
    const char *overlay;
    uint64_t size;
    uint64_t max_threads;
    uint64_t wait_ms;
    bool foreground;
    bool read_only;
    bool raw;
    bool no_sync;
    bool no_direct;
    bool nonempty;
    bool many_threads;
    bool dequantize;
    struct view_options views;
    struct text for_fuse; /* the -o options that libfuse or the kernel is to see */
};

/* Returns false if the command is over, with `out_status`. Free `for_fuse` either way. */
bool mount_options_parse(int argc, char **argv, struct mount_options *options, int *out_status);

#endif
