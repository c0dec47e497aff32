#include "cli/mount/point.h"

#include "base/clock.h"
#include "provider/name.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <mntent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* A daemon lives on for as long as its mount is also bound elsewhere. */
#define DAEMON_WAIT_MS 2000

static int resolve_parent(const char *path, char **out_path)
{
    char *for_parent = strdup(path), *for_leaf = strdup(path);
    char *parent = for_parent && for_leaf ? realpath(dirname(for_parent), NULL) : NULL;
    int rc = parent ? 0 : error_from_errno("cannot find %s", path);
    if (parent) {
        struct text whole = {0};
        text_add_format(&whole, "%s/%s", parent[1] ? parent : "", basename(for_leaf));
        rc = text_finish(&whole, out_path);
    }
    free(parent);
    free(for_leaf);
    free(for_parent);
    return rc;
}

int mount_point_resolve(const char *path, char **out_path)
{
    /* realpath(3) would examine the mount itself, whose daemon may be dead or stopped. */
    if (resolve_parent(path, out_path) == 0) {
        if (mount_point_is_ours(*out_path))
            return 0;
        free(*out_path);
    }
    *out_path = realpath(path, NULL);
    if (!*out_path && errno == ENOENT)
        return error_set(ENOENT, "the mount point %s does not exist; make it with mkdir", path);
    return *out_path ? 0 : error_from_errno("cannot use the mount point %s", path);
}

bool mount_point_is_ours(const char *path)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return false;
    bool ours = false;
    for (const struct mntent *mount; (mount = getmntent(table));)
        if (strcmp(mount->mnt_dir, path) == 0)
            ours = strcmp(mount->mnt_type, "fuse.npyfs") == 0;
    endmntent(table);
    return ours;
}

static bool is_empty(const char *path)
{
    DIR *folder = opendir(path);
    const struct dirent *entry = NULL;
    while (folder && (entry = readdir(folder)))
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            break;
    if (folder)
        closedir(folder);
    return !entry;
}

int mount_point_claim(const char *path, bool nonempty)
{
    struct statvfs status;
    if (statvfs(path, &status) < 0 && (errno == ENOTCONN || errno == ECONNABORTED))
        return error_set(ENOTCONN,
                         "%s is a stale mount, whose daemon is gone; run 'npyfs unmount %s'", path,
                         path);
    if (!nonempty && mount_point_is_ours(path))
        return error_set(EBUSY, "%s is already mounted; run 'npyfs unmount %s' first", path, path);

    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == ENOTDIR)
        return error_set(
            ENOTDIR, "%s is a file; the last argument must be an empty folder to mount on", path);
    if (fd < 0)
        return error_from_errno("cannot use the mount point %s", path);
    if (!nonempty && !is_empty(path)) {
        close(fd);
        return error_set(ENOTEMPTY,
                         "the mount point %s is not empty; name an empty folder last, or "
                         "give -o nonempty",
                         path);
    }
    /* Only mount_point_await() needs the lock, and it manages without. */
    (void)flock(fd, LOCK_SH | LOCK_NB);
    return fd;
}

void mount_point_await(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return;
    for (int ms = 0;
         ms < DAEMON_WAIT_MS && flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK; ms++)
        nanosleep(&(struct timespec){.tv_nsec = NS_PER_MS}, NULL);
    close(fd);
}
