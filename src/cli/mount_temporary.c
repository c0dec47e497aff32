#include "cli/mount_temporary.h"

#include "arena/arena.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

/* Hidden, and unlike any name that a person would give to an arena that is to stay. */
#define PREFIX "%s/.npyfs-mount-%u-"

static int open_locked(const char *path)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || (fstat(fd, &status) == 0 && status.st_uid == geteuid() &&
                   flock(fd, LOCK_EX | LOCK_NB) == 0))
        return fd;
    close(fd);
    return -1;
}

static void remove_orphans(const char *parent)
{
    char pattern[64];
    snprintf(pattern, sizeof pattern, PREFIX "??????", parent, geteuid());
    glob_t found = {0};
    bool any = glob(pattern, GLOB_NOSORT, NULL, &found) == 0;
    for (size_t i = 0; any && i < found.gl_pathc; i++) {
        /* A folder that is no arena yet may belong to a daemon that is about to lock it. */
        int fd = arena_probe(found.gl_pathv[i]) ? open_locked(found.gl_pathv[i]) : -1;
        if (fd >= 0) {
            (void)arena_delete(found.gl_pathv[i]);
            close(fd);
        }
    }
    globfree(&found);
}

int temporary_init(struct temporary *temporary)
{
    const char *parent = access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp";
    remove_orphans(parent);
    char *path;
    if (asprintf(&path, PREFIX "XXXXXX", parent, geteuid()) < 0)
        return error_no_memory();

    bool made = mkdtemp(path);
    temporary->lock = made ? open_locked(path) : -1;
    if (temporary->lock >= 0) {
        temporary->path = path;
        return 0;
    }
    int rc = error_from_errno("cannot make an arena in %s", parent);
    if (made)
        rmdir(path);
    free(path);
    return rc;
}

void temporary_deinit(struct temporary *temporary)
{
    if (!temporary->path)
        return;
    (void)arena_delete(temporary->path);
    close(temporary->lock);
    free(temporary->path);
}
