#include "arena/folder.h"

#include "arena/catalog.h"
#include "arena/detach.h"
#include "arena/files.h"
#include "arena/kept_error.h"
#include "arena/marker.h"
#include "arena/network.h"
#include "index/index.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/vfs.h>
#include <unistd.h>

static bool may_write(int folder, const char *name)
{
    return faccessat(folder, name, W_OK, AT_EACCESS) == 0;
}

/* Even a reader writes, to take leases, and SQLite makes the log's files if they are missing. */
static bool may_write_all(int folder)
{
    static const char *const logs[] = {FILE_LOG, FILE_LOG_INDEX};
    for (size_t i = 0; i < COUNT_OF(logs); i++)
        if (!may_write(folder, logs[i]) && (errno != ENOENT || !may_write(folder, ".")))
            return false;
    return may_write(folder, FILE_HEAP) && may_write(folder, FILE_LEASES) &&
           may_write(folder, FILE_CATALOG);
}

static int examine_files(struct folder *folder)
{
    struct stat heap, catalog;
    if (fstat(folder->heap, &heap) < 0 || fstat(folder->catalog, &catalog) < 0)
        return error_from_errno("cannot examine its files");
    folder->uid = heap.st_uid;
    folder->gid = heap.st_gid;
    folder->mode = heap.st_mode & 0666;
    folder->device = catalog.st_dev;
    folder->inode = catalog.st_ino;
    /* SQLite would take it for a new database, and delete the log. */
    if (catalog.st_size < CATALOG_PAGE && !folder->detached)
        return catalog_damaged("it is cut short; `npyfs salvage` copies what is sound");
    return 0;
}

static int open_files(struct folder *folder, enum folder_access access, int timeout_ms)
{
    folder->detached = access == FOLDER_READ ? !may_write_all(folder->fd) : access != FOLDER_WRITE;
    int rc = files_open(folder->fd, FILE_HEAP, folder->detached ? O_RDONLY : O_RDWR, &folder->heap);
    if (rc == 0)
        rc = folder->detached ? detach_folder(folder, timeout_ms)
                              : files_open(folder->fd, FILE_LEASES, O_RDWR, &folder->leases);
    if (rc == -EACCES || rc == -EROFS)
        return folder->detached ? rc
                                : error_prefix(rc, "it opens only read-only here, as with -o ro");
    if (rc == 0)
        rc = files_open(folder->fd, FILE_CATALOG, O_PATH, &folder->catalog);
    return rc < 0 ? rc : examine_files(folder);
}

static int examine_filesystem(struct folder *folder, const char *path, const npyfs_options *options)
{
    struct statfs filesystem;
    if (fstatfs(folder->fd, &filesystem) < 0)
        return error_from_errno("cannot examine its filesystem");
    folder->in_memory = filesystem.f_type == TMPFS_MAGIC;
    const char *network = network_filesystem((uint32_t)filesystem.f_type);
    if (network && options->warn) {
        char message[ERROR_MESSAGE_MAX];
        snprintf(message, sizeof message,
                 INDEX_NOTE
                 "%s is on %s: use the arena from one host only, since a second would damage it",
                 path, network);
        options->warn(options->warn_context, message);
    }
    return 0;
}

int folder_open(struct folder *folder, const char *path, const npyfs_options *options,
                enum folder_access access, int timeout_ms)
{
    *folder = (struct folder){.fd = -1, .heap = -1, .leases = -1, .catalog = -1, .true_leases = -1};
    char resolved[PATH_MAX];
    bool create = options->flags & NPYFS_OPEN_CREATE;
    int rc = files_open_folder(path, create, resolved, &folder->fd);
    if (rc < 0)
        return rc;
    snprintf(folder->catalog_path, sizeof folder->catalog_path, "%s/" FILE_CATALOG, resolved);

    /* Another user's arena may be joined, but their empty folder is never adopted. */
    bool foreign = rc > 0;
    rc = examine_filesystem(folder, path, options);
    if (rc == 0)
        rc = marker_find_or_make(folder, create && !foreign, timeout_ms);
    if (access == FOLDER_DAMAGED && (rc == -EIO || rc == -ENOENT) &&
        files_have(folder->fd, FILE_HEAP) > 0)
        rc = 0;
    if (rc == 0)
        rc = open_files(folder, access, timeout_ms);
    if (rc == -ENOENT && foreign)
        rc = error_set(EACCES, "the folder belongs to another user; choose another name");
    return rc < 0 ? error_prefix(rc, "%s", path) : 0;
}

void folder_close(struct folder *folder)
{
    files_close(&folder->true_leases);
    files_close(&folder->catalog);
    files_close(&folder->leases);
    files_close(&folder->heap);
    files_close(&folder->fd);
}

bool folder_same(const struct folder *a, const struct folder *b)
{
    return a->device == b->device && a->inode == b->inode;
}

bool folder_is_in_place(const struct folder *folder)
{
    struct stat named;
    return stat(folder->catalog_path, &named) == 0 && named.st_dev == folder->device &&
           named.st_ino == folder->inode;
}

int folder_require_writable(const struct folder *folder)
{
    struct stat status;
    if (folder->detached)
        return error_set(EROFS, "the arena's files cannot be written");
    if (fstat(folder->catalog, &status) == 0 && status.st_nlink == 0)
        return error_set(EIO, "%s was removed while it was open, so nobody would see this change%s",
                         folder->catalog_path,
                         folder->in_memory ? " (systemd's RemoveIPC empties /dev/shm at logout)"
                                           : "");
    return 0;
}

int folder_open_for_reading(const struct folder *folder, const char *name, int *out_fd)
{
    *out_fd = -1;
    int rc = files_have(folder->fd, name);
    if (rc > 0 && (rc = files_open(folder->fd, name, O_RDONLY, out_fd)) < 0)
        files_close(out_fd);
    return rc;
}

/* Whoever may write the heap may write this too. Only root can also keep the owner. */
static bool share_like_heap(const struct folder *folder, int fd)
{
    if (fchown(fd, folder->uid, folder->gid) < 0 && fchown(fd, (uid_t)-1, folder->gid) < 0)
        return false;
    return fchmod(fd, folder->mode) == 0;
}

int folder_open_extra(const struct folder *folder, const char *name, bool make)
{
    struct kept_error kept = error_keep();
    int fd = -1;
    if (make && files_open(folder->fd, name, O_RDWR | O_CREAT | O_EXCL, &fd) == 0) {
        share_like_heap(folder, fd);
    } else {
        files_close(&fd);
        if (files_open(folder->fd, name, folder->detached ? O_RDONLY : O_RDWR, &fd) < 0)
            files_close(&fd);
    }
    error_restore(&kept);
    return fd;
}

int folder_scratch(const struct folder *folder)
{
    int fd = openat(folder->fd, ".", O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 ? error_from_errno("cannot make a file in the arena's folder") : fd;
}
