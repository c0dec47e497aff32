/* npyfs unmount: takes a mount away, and waits until its daemon has finished. */
#include "cli/command.h"
#include "cli/mount/point.h"

#include <getopt.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

static const char help[] =
    "Usage: npyfs unmount [--lazy] MOUNTPOINT\n"
    "\n"
    "Takes a mount away, also one whose daemon is gone. An arena with a folder of its own stays.\n"
    "\n"
    "  -z, --lazy  Detach it now although it is in use; open files go on working\n"
    "\n"
    "Example:\n"
    "  npyfs unmount mnt\n";

/* fusermount3 lets a user other than root unmount what that user mounted. */
static int run_fusermount(char *path, bool lazy)
{
    char *words[] = {"fusermount3", lazy ? "-quz" : "-qu", "--", path, NULL};
    pid_t child;
    int ending = 0;
    errno = posix_spawnp(&child, words[0], NULL, NULL, words, environ);
    if (errno != 0 || waitpid(child, &ending, 0) < 0)
        return error_from_errno("cannot run fusermount3, of the package fuse3");
    return ending == 0 ? 0 : -EBUSY;
}

static int unmount(char *path, bool lazy)
{
    if (!mount_point_is_ours(path))
        return error_set(EINVAL, "%s is not an npyfs mount", path);
    int rc = 0;
    if (umount2(path, UMOUNT_NOFOLLOW | (lazy ? MNT_DETACH : 0)) < 0)
        rc = errno == EPERM ? run_fusermount(path, lazy)
                            : error_from_errno("cannot unmount %s", path);
    if (rc == -EBUSY)
        return error_set(EBUSY,
                         "%s is busy, or another user's; close its files and leave its "
                         "folders, or give --lazy",
                         path);
    if (rc == 0 && !lazy)
        mount_point_await(path);
    return rc;
}

int command_unmount(int argc, char **argv)
{
    static const struct option options[] = {
        {"lazy", no_argument, NULL, 'z'}, {"help", no_argument, NULL, 'h'}, {0}};
    bool lazy = false;
    for (int flag; (flag = getopt_long(argc, argv, ":zh", options, NULL)) != -1;) {
        if (flag == 'h')
            return fputs(help, stdout) < 0 ? STATUS_FAILED : STATUS_DONE;
        if (flag != 'z')
            return complain_of_usage("unmount", "unknown option %s", argv[optind - 1]);
        lazy = true;
    }
    if (argc - optind != 1)
        return complain_of_usage("unmount", "expected one mount point");

    char *path;
    if (mount_point_resolve(argv[optind], &path) < 0)
        return complain_of_error();
    int status = conclude(unmount(path, lazy));
    free(path);
    return status;
}
