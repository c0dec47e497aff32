#include "export/pending.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/table.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

struct spare_name spare_name_new(void)
{
    int64_t seed[] = {getpid(), clock_now(CLOCK_REALTIME)};
    struct spare_name name;
    snprintf(name.text, sizeof name.text, ".npyfs-%016" PRIx64, table_hash(seed, sizeof seed));
    return name;
}

static char *take_part(const char *path, char *(*part_of)(char *))
{
    char *copy = strdup(path);
    char *part = copy ? strdup(part_of(copy)) : NULL;
    free(copy);
    return part;
}

int path_ends_init(struct path_ends *ends, const char *path)
{
    ends->folder = take_part(path, dirname);
    ends->leaf = take_part(path, basename);
    return ends->folder && ends->leaf ? 0 : error_no_memory();
}

void path_ends_deinit(struct path_ends *ends)
{
    free(ends->folder);
    free(ends->leaf);
    *ends = (struct path_ends){0};
}

/* Opens a folder that may be written but not read, too. */
static int open_folder(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 && errno == EACCES ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : fd;
}

int inherit_access(int fd, int folder_fd, const char *leaf)
{
    struct stat old;
    if (fstatat(folder_fd, leaf, &old, 0) < 0)
        return 0;
    bool same_group =
        fchown(fd, old.st_uid, old.st_gid) == 0 || fchown(fd, (uid_t)-1, old.st_gid) == 0;
    /* Another group must not get what the old one was allowed. */
    mode_t kept = (S_ISDIR(old.st_mode) ? 07777 : 0777) & (same_group ? ~0u : ~0070u);
    /* Filesystems such as FAT have no modes to set. */
    if (fchmod(fd, old.st_mode & kept) < 0 && errno != EPERM && errno != ENOTSUP && errno != ENOSYS)
        return error_from_errno("cannot keep the mode");
    return 0;
}

struct proc_path {
    char text[32];
};

/* Only through this can a nameless file be given a name. */
static struct proc_path proc_path_of(int fd)
{
    struct proc_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

static int link_as(const struct pending *pending, const char *name)
{
    return linkat(AT_FDCWD, proc_path_of(pending->fd).text, pending->folder_fd, name,
                  AT_SYMLINK_FOLLOW);
}

int pending_open(struct pending *pending, const char *path)
{
    *pending = (struct pending){.fd = -1, .folder_fd = -1};
    int rc = path_ends_init(&pending->ends, path);
    if (rc < 0)
        return rc;
    pending->folder_fd = open_folder(pending->ends.folder);
    if (pending->folder_fd < 0)
        return error_from_errno("cannot open the folder %s", pending->ends.folder);

    if (access(proc_path_of(pending->folder_fd).text, F_OK) == 0)
        pending->fd = openat(pending->folder_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (pending->fd < 0) {
        struct spare_name name = spare_name_new();
        pending->fd =
            openat(pending->folder_fd, name.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (pending->fd < 0)
            return error_from_errno("cannot make a file in %s", pending->ends.folder);
        pending->name = name;
    }
    return inherit_access(pending->fd, pending->folder_fd, pending->ends.leaf);
}

void pending_exclude_others(struct pending *pending)
{
    while (flock(pending->folder_fd, LOCK_EX) < 0 && errno == EINTR)
        continue;
}

static int put_in_place(struct pending *pending)
{
    if (!*pending->name.text) {
        if (link_as(pending, pending->ends.leaf) == 0)
            return 0;
        /* A link cannot replace a file; only a rename can. */
        struct spare_name name = spare_name_new();
        if (errno != EEXIST || link_as(pending, name.text) < 0)
            return error_from_errno("cannot name the new file");
        pending->name = name;
    }
    if (renameat(pending->folder_fd, pending->name.text, pending->folder_fd, pending->ends.leaf) <
        0)
        return error_from_errno("cannot put the new file in place");
    *pending->name.text = '\0';
    return 0;
}

int pending_publish(struct pending *pending)
{
    /* This is also where a network filesystem says that it is full. */
    if (fsync(pending->fd) < 0 && errno != EINVAL)
        return error_from_errno("cannot write");
    int rc = put_in_place(pending);
    /* The file is in place, so a folder that cannot be synced is no failure to report. */
    if (rc == 0)
        fsync(pending->folder_fd);
    return rc;
}

void pending_close(struct pending *pending)
{
    if (pending->fd >= 0)
        close(pending->fd);
    if (*pending->name.text)
        unlinkat(pending->folder_fd, pending->name.text, 0);
    if (pending->folder_fd >= 0)
        close(pending->folder_fd);
    path_ends_deinit(&pending->ends);
}
