#include "cli/mount/temporary.h"

#include "arena/arena.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Hidden, and unlike any name that a person would give to an arena that is to stay. */
#define PREFIX "%s/.npyfs-mount-%u-"

/* A daemon holds a record lock on its folder, since flock(2) there is the arena's own. */
static int open_locked(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK}) == 0)
        return fd;
    close(fd);
    return -1;
}

static bool is_orphan(const char *path)
{
    /* A folder that is no arena yet may belong to a daemon that is about to lock it. */
    int fd = arena_probe(path) ? open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    struct stat status;
    struct flock lock = {.l_type = F_WRLCK};
    bool orphan = fstat(fd, &status) == 0 && status.st_uid == geteuid() &&
                  fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
    close(fd);
    return orphan;
}

static void remove_orphans(const char *parent)
{
    char pattern[64];
    snprintf(pattern, sizeof pattern, PREFIX "??????", parent, geteuid());
    glob_t found = {0};
    bool any = glob(pattern, GLOB_NOSORT, NULL, &found) == 0;
    for (size_t i = 0; any && i < found.gl_pathc; i++)
        if (is_orphan(found.gl_pathv[i]))
            (void)arena_delete(found.gl_pathv[i]);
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
