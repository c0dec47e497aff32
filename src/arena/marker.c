#include "arena/marker.h"

#include "arena/arena.h"
#include "arena/files.h"
#include "arena/fork.h"
#include "arena/heap.h"
#include "arena/schema.h"
#include "base/clock.h"
#include "offer/mailbox.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/*
 * The marker names the format, and is read before anything else is touched. It is made first,
 * under its unfinished name, and renamed last: so what a killed maker left is known to be ours.
 */
#define FILE_MARKER "npyfs-arena"
#define FILE_UNFINISHED "npyfs-arena.new"
#define MARKER_PREFIX "format "

static const char *const data_files[] = {FILE_HEAP,      FILE_LEASES,    FILE_CATALOG,
                                         FILE_LOG,       FILE_LOG_INDEX, (FILE_CATALOG "-journal"),
                                         FILE_CHECKSUMS, FILE_RESERVE};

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
        files_close(&fd);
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
    int rc = files_open(folder, name, O_RDWR | O_CREAT | (text ? O_TRUNC : O_EXCL), &fd);
    if (rc == 0 && text)
        rc = file_write(fd, text, strlen(text));
    if (rc == 0 && text && fsync(fd) < 0)
        rc = error_from_errno("cannot sync its file %s", name);
    files_close(&fd);
    return rc;
}

/* Also gives the default capacity. */
static int make_heap(int folder, uint64_t *out_capacity)
{
    struct heap heap = {0};
    uint64_t available, total = 0;
    int rc = files_open(folder, FILE_HEAP, O_RDWR | O_CREAT | O_EXCL, &heap.fd);
    if (rc == 0)
        rc = heap_room(&heap, &available, &total);
    if (rc == 0)
        rc = heap_grow(&heap, HEAP_RESERVE);
    if (rc == 0)
        rc = heap_restore_reserve(&heap);
    if (rc == 0)
        rc = heap_sync(&heap);
    files_close(&heap.fd);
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
    files_close(&fd);
    return rc;
}

static int make_arena_locked(const struct folder *folder)
{
    int rc = files_have(folder->fd, FILE_MARKER);
    if (rc != 0)
        return rc; /* another process was first */
    rc = files_have(folder->fd, FILE_UNFINISHED);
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
    int rc = files_open(folder, FILE_MARKER, O_RDONLY, &fd);
    if (rc == 0 && read(fd, text, sizeof text - 1) < 0)
        rc = error_from_errno("cannot read its file " FILE_MARKER);
    files_close(&fd);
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

int marker_find_or_make(const struct folder *folder, bool create, int timeout_ms)
{
    int rc = files_have(folder->fd, FILE_MARKER);
    if (rc == 0)
        rc = create ? make_arena(folder, timeout_ms)
                    : error_set(ENOENT, "found a folder with no arena in it");
    return rc < 0 ? rc : check_format(folder->fd);
}

bool arena_probe(const char *path)
{
    int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    bool found = folder >= 0 &&
                 (files_have(folder, FILE_MARKER) > 0 || files_have(folder, FILE_UNFINISHED) > 0);
    files_close(&folder);
    return found;
}

static int remove_arena(int folder, const char *resolved)
{
    if (renameat(folder, FILE_MARKER, folder, FILE_UNFINISHED) < 0 && errno != ENOENT)
        return error_from_errno("cannot rename its file " FILE_MARKER);
    int rc = files_have(folder, FILE_UNFINISHED);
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
    int rc = files_open_folder(path, false, resolved, &folder);
    if (rc < 0)
        return rc;
    rc = remove_arena(folder, resolved);
    files_close(&folder);
    return rc < 0 ? error_prefix(rc, "%s", path) : 0;
}
