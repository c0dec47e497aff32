/* Takes the place of mount.c in a program that is built with `make WITHOUT_FUSE=1`. */
#include "cli/command.h"

int command_mount(int argc, char **argv)
{
    (void)argc;
    (void)argv;
    complain("this program was built without libfuse, so it cannot mount: install libfuse3-dev and "
             "fuse3, and then build or pip install it again");
    return STATUS_FAILED;
}
