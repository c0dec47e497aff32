#include "arena/folder.h"

#include "arena/arena.h"
#include "arena/detach.h"
#include "arena/fork.h"
#include "arena/heap.h"
#include "arena/kept_error.h"
#include "arena/network.h"
#include "arena/schema.h"
#include "arena/trust.h"
#include "base/clock.h"
#include "index/index.h"
#include "offer/mailbox.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/vfs.h>
#include <unistd.h>

/*
 * The marker names the format, and is read before anything else is touched. It is made first,
 * under its unfinished name, and renamed last: so what a killed maker left is known to be ours.
 */
#define FILE_MARKER "npyfs-arena"
#define FILE_UNFINISHED "npyfs-arena.new"
#define MARKER_PREFIX "format "

static const char *const data_files[] = {FILE_HEAP,      FILE_LEASES,    FILE_CATALOG,
                                         FILE_LOG,       FILE_LOG_INDEX, FILE_CATALOG "-journal",
                                         FILE_CHECKSUMS, FILE_RESERVE};

/* Returns 1 or 0. */
static int has_file(int folder, const char *name)
{
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        return 1;
    return errno == ENOENT ? 0 : error_from_errno("cannot examine its file %s", name);
}

static int open_file(int folder, const char *name, int flags, int *out_fd)
{
    struct stat status, folder_status;
    *out_fd = openat(folder, name, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    if (*out_fd < 0 && errno == ENOENT)
        return error_set(EIO, "the arena is damaged: its file %s is missing", name);
    if (*out_fd < 0 || fstat(*out_fd, &status) < 0 || fstat(folder, &folder_status) < 0)
        return error_from_errno("cannot open its file %s", name);
    if (!S_ISREG(status.st_mode))
        return error_set(EIO, "the arena is damaged: %s is not a regular file", name);
    int rc = trust_entry(name, &status, &folder_status);
    return rc < 0 ? rc : 0;
}

static void close_file(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static int remove_data_files(int folder)
{
    for (size_t i = 0; i < COUNT_OF(data_files); i++)
        if (unlinkat(folder, data_files[i], 0) < 0 && errno != ENOENT)
            return error_from_errno("cannot remove its file %s", data_files[i]);
    return 0;
}

static int require_empty(int folder)
{
    int fd = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    int rc = listing ? 0 : error_from_errno("cannot list it");
    if (!listing) {
        close_file(&fd);
        return rc;
    }
    for (const struct dirent *entry; rc == 0 && (entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && strcmp(name, "lost+found") != 0)
            rc = error_set(ENOTEMPTY,
                           "found a folder with other files in it, expected an arena or an empty "
                           "folder");
    }
    closedir(listing);
    return rc;
}

/* Makes a private file. Unless `text` is NULL it holds that, and is synced. */
static int make_file(int folder, const char *name, const char *text)
{
    int fd;
    int rc = open_file(folder, name, O_RDWR | O_CREAT | (text ? O_TRUNC : O_EXCL), &fd);
    if (rc == 0 && text)
        rc = file_write(fd, text, strlen(text));
    if (rc == 0 && text && fsync(fd) < 0)
        rc = error_from_errno("cannot sync its file %s", name);
    close_file(&fd);
    return rc;
}

/* Also gives the default capacity. */
static int make_heap(int folder, uint64_t *out_capacity)
{
    struct heap heap = {0};
    uint64_t available, total = 0;
    int rc = open_file(folder, FILE_HEAP, O_RDWR | O_CREAT | O_EXCL, &heap.fd);
    if (rc == 0)
        rc = heap_room(&heap, &available, &total);
    if (rc == 0)
        rc = heap_grow(&heap, HEAP_RESERVE);
    if (rc == 0)
        rc = heap_restore_reserve(&heap);
    if (rc == 0)
        rc = heap_sync(&heap);
    close_file(&heap.fd);
    *out_capacity = total / 2;
    return rc;
}

static int make_catalog(const struct folder *folder, uint64_t capacity)
{
    int rc = make_file(folder->fd, FILE_CATALOG, NULL);
    if (rc < 0)
        return rc;
    struct catalog *catalog;
    fork_exclude();
    rc = catalog_connect(folder->catalog_path, DURABILITY_FULL, 0, NULL, &catalog);
    if (rc == 0)
        rc = schema_create(catalog, capacity);
    catalog_close(catalog);
    fork_allow();
    return rc;
}

/* Syncs the folder "." or "..". One that this user cannot read has to go without. */
static int sync_folder(int folder, const char *name)
{
    int fd = openat(folder, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool failed = fd < 0 ? errno != EACCES : fsync(fd) < 0;
    int rc = failed ? error_from_errno("cannot sync the folder") : 0;
    close_file(&fd);
    return rc;
}

static int make_arena_locked(const struct folder *folder)
{
    int rc = has_file(folder->fd, FILE_MARKER);
    if (rc != 0)
        return rc; /* another process was first */
    rc = has_file(folder->fd, FILE_UNFINISHED);
    if (rc >= 0)
        rc = rc ? remove_data_files(folder->fd) : require_empty(folder->fd);

    char marker[32];
    uint64_t capacity;
    snprintf(marker, sizeof marker, MARKER_PREFIX "%d\n", ARENA_FORMAT);
    if (rc == 0)
        rc = make_file(folder->fd, FILE_UNFINISHED, marker);
    if (rc == 0)
        rc = make_heap(folder->fd, &capacity);
    if (rc == 0)
        rc = make_file(folder->fd, FILE_LEASES, NULL);
    if (rc == 0)
        rc = make_file(folder->fd, FILE_CHECKSUMS, NULL);
    if (rc == 0)
        rc = make_catalog(folder, capacity);
    if (rc == 0)
        rc = sync_folder(folder->fd, ".");
    if (rc == 0 && renameat(folder->fd, FILE_UNFINISHED, folder->fd, FILE_MARKER) < 0)
        rc = error_from_errno("cannot finish the arena");
    if (rc == 0)
        rc = sync_folder(folder->fd, ".");
    return rc < 0 ? rc : sync_folder(folder->fd, "..");
}

static int make_arena(const struct folder *folder, int timeout_ms)
{
    int64_t deadline = clock_now(CLOCK_MONOTONIC) + timeout_ms * NS_PER_MS;
    while (flock(folder->fd, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            return error_from_errno("cannot lock it");
        if (clock_now(CLOCK_MONOTONIC) >= deadline)
            return error_set(ETIMEDOUT, "timed out: the process that is making this arena may be "
                                        "stopped; resume or end it");
        nanosleep(&(struct timespec){.tv_nsec = NS_PER_MS}, NULL);
    }
    int rc = make_arena_locked(folder);
    flock(folder->fd, LOCK_UN);
    return rc;
}

static int check_format(int folder)
{
    char text[32] = "";
    int fd;
    int rc = open_file(folder, FILE_MARKER, O_RDONLY, &fd);
    if (rc == 0 && read(fd, text, sizeof text - 1) < 0)
        rc = error_from_errno("cannot read its file " FILE_MARKER);
    close_file(&fd);
    if (rc < 0)
        return rc;

    char *end = text;
    long format = 0;
    if (strncmp(text, MARKER_PREFIX, strlen(MARKER_PREFIX)) == 0)
        format = strtol(text + strlen(MARKER_PREFIX), &end, 10);
    if (format < 1 || *end != '\n')
        return error_set(EIO, "the arena is damaged: " FILE_MARKER " names no format");
    if (format > ARENA_FORMAT)
        return error_set(EPROTONOSUPPORT,
                         "found an arena of format %ld, expected at most %d; use a newer npyfs",
                         format, ARENA_FORMAT);
    return 0;
}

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
    int rc = open_file(folder->fd, FILE_HEAP, folder->detached ? O_RDONLY : O_RDWR, &folder->heap);
    if (rc == 0)
        rc = folder->detached ? detach_folder(folder, timeout_ms)
                              : open_file(folder->fd, FILE_LEASES, O_RDWR, &folder->leases);
    if (rc == -EACCES || rc == -EROFS)
        return folder->detached ? rc
                                : error_prefix(rc, "it opens only read-only here, as with -o ro");
    if (rc == 0)
        rc = open_file(folder->fd, FILE_CATALOG, O_PATH, &folder->catalog);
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

static int find_or_make(struct folder *folder, bool create, int timeout_ms)
{
    int rc = has_file(folder->fd, FILE_MARKER);
    if (rc == 0)
        rc = create ? make_arena(folder, timeout_ms)
                    : error_set(ENOENT, "found a folder with no arena in it");
    return rc < 0 ? rc : check_format(folder->fd);
}

/* Returns as trust_resolve(). */
static int open_trusted(const char *path, bool make, char resolved[PATH_MAX], int *out_fd)
{
    *out_fd = -1;
    int rc = trust_resolve(path, make, resolved);
    if (rc < 0)
        return rc;
    *out_fd = open(resolved, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return *out_fd < 0 ? error_from_errno("cannot open the arena %s", path) : rc;
}

int folder_open(struct folder *folder, const char *path, const npyfs_options *options,
                enum folder_access access, int timeout_ms)
{
    *folder = (struct folder){.fd = -1, .heap = -1, .leases = -1, .catalog = -1, .true_leases = -1};
    char resolved[PATH_MAX];
    bool create = options->flags & NPYFS_OPEN_CREATE;
    int rc = open_trusted(path, create, resolved, &folder->fd);
    if (rc < 0)
        return rc;
    snprintf(folder->catalog_path, sizeof folder->catalog_path, "%s/" FILE_CATALOG, resolved);

    /* Another user's arena may be joined, but their empty folder is never adopted. */
    bool foreign = rc > 0;
    rc = examine_filesystem(folder, path, options);
    if (rc == 0)
        rc = find_or_make(folder, create && !foreign, timeout_ms);
    if (access == FOLDER_DAMAGED && (rc == -EIO || rc == -ENOENT) &&
        has_file(folder->fd, FILE_HEAP) > 0)
        rc = 0;
    if (rc == 0)
        rc = open_files(folder, access, timeout_ms);
    if (rc == -ENOENT && foreign)
        rc = error_set(EACCES, "the folder belongs to another user; choose another name");
    return rc < 0 ? error_prefix(rc, "%s", path) : 0;
}

void folder_close(struct folder *folder)
{
    close_file(&folder->true_leases);
    close_file(&folder->catalog);
    close_file(&folder->leases);
    close_file(&folder->heap);
    close_file(&folder->fd);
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
    int rc = has_file(folder->fd, name);
    if (rc > 0 && (rc = open_file(folder->fd, name, O_RDONLY, out_fd)) < 0)
        close_file(out_fd);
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
    if (make && open_file(folder->fd, name, O_RDWR | O_CREAT | O_EXCL, &fd) == 0) {
        share_like_heap(folder, fd);
    } else {
        close_file(&fd);
        if (open_file(folder->fd, name, folder->detached ? O_RDONLY : O_RDWR, &fd) < 0)
            close_file(&fd);
    }
    error_restore(&kept);
    return fd;
}

int folder_scratch(const struct folder *folder)
{
    int fd = openat(folder->fd, ".", O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 ? error_from_errno("cannot make a file in the arena's folder") : fd;
}

bool arena_probe(const char *path)
{
    int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    bool found =
        folder >= 0 && (has_file(folder, FILE_MARKER) > 0 || has_file(folder, FILE_UNFINISHED) > 0);
    close_file(&folder);
    return found;
}

static int remove_arena(int folder, const char *resolved)
{
    if (renameat(folder, FILE_MARKER, folder, FILE_UNFINISHED) < 0 && errno != ENOENT)
        return error_from_errno("cannot rename its file " FILE_MARKER);
    int rc = has_file(folder, FILE_UNFINISHED);
    if (rc > 0) {
        mailbox_remove_all(folder);
        rc = remove_data_files(folder);
    }
    if (rc == 0 && unlinkat(folder, FILE_UNFINISHED, 0) < 0 && errno != ENOENT)
        rc = error_from_errno("cannot remove its file " FILE_UNFINISHED);
    if (rc == 0 && rmdir(resolved) < 0)
        rc = error_from_errno("cannot remove the folder");
    return rc;
}

int arena_delete(const char *path)
{
    char resolved[PATH_MAX];
    int folder;
    int rc = open_trusted(path, false, resolved, &folder);
    if (rc < 0)
        return rc;
    rc = remove_arena(folder, resolved);
    close_file(&folder);
    return rc < 0 ? error_prefix(rc, "%s", path) : 0;
}
