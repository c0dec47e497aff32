/* Nothing that is read here makes the kernel ask the filesystem, so it cannot wait for us. */
#include "vfs/view_holder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* So many generations of children are searched. */
#define MAX_GENERATIONS 32
#define PATH_SIZE (NAME_MAX + 64)

/* The descriptors to look for: those of this file that have none of these flags. */
struct target {
    uint64_t inode;
    int ignored_flags;
};

static bool read_start(int folder, const char *path, char *text, size_t room)
{
    int fd = openat(folder, path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, text, room - 1);
    if (fd >= 0)
        close(fd);
    text[size < 0 ? 0 : size] = '\0';
    return size > 0;
}

/* A thread that is exiting has given up its table of descriptors by the time it closes them. */
static bool is_exiting(pid_t thread)
{
    char path[PATH_SIZE], text[1024];
    snprintf(path, sizeof path, "/proc/%d/status", (int)thread);
    return read_start(AT_FDCWD, path, text, sizeof text) && strstr(text, "\nFDSize:\t0\n");
}

/* Reading this file waits for an exec, which may be waiting for us. So ask is_exiting() first. */
static bool was_killed(pid_t thread)
{
    /* The exit status is field 52. The name, which may hold blanks, is field 2. */
    char path[PATH_SIZE], text[2048];
    snprintf(path, sizeof path, "/proc/%d/stat", (int)thread);
    const char *at = read_start(AT_FDCWD, path, text, sizeof text) ? strrchr(text, ')') : NULL;
    for (int field = 2; at && field < 52; field++)
        at = strchr(at + 1, ' ');
    return at && WIFSIGNALED((int)strtol(at, NULL, 10));
}

/* Kernels before 5.14 do not give the inode, and then any file that is open to write may be it. */
static bool may_write_to(const char *fdinfo, struct target target)
{
    const char *flags = strstr(fdinfo, "\nflags:"), *number = strstr(fdinfo, "\nino:");
    long mode = flags ? strtol(flags + strlen("\nflags:"), NULL, 8) : O_RDWR;
    if ((mode & O_ACCMODE) == O_RDONLY || mode & target.ignored_flags)
        return false;
    return !number || strtoull(number + strlen("\nino:"), NULL, 10) == (unsigned long)target.inode;
}

/* Returns 1 if one of the thread's descriptors may write to the file, 0 if not, or an error.
 */
static int holds(pid_t thread, struct target target)
{
    char path[PATH_SIZE], text[256];
    snprintf(path, sizeof path, "/proc/%d/fdinfo", (int)thread);
    DIR *folder = opendir(path);
    if (!folder)
        return -errno;
    int rc = 0;
    for (const struct dirent *entry; rc == 0 && (entry = readdir(folder));) {
        if (entry->d_name[0] == '.')
            continue;
        if (read_start(dirfd(folder), entry->d_name, text, sizeof text))
            rc = may_write_to(text, target);
        else if (errno != ENOENT)
            rc = -EACCES;
    }
    closedir(folder);
    return rc;
}

static bool descendant_holds(pid_t process, struct target target, int generations);

static bool child_holds(const char *children_path, struct target target, int generations)
{
    FILE *children = fopen(children_path, "re");
    char word[16];
    bool found = false;
    while (children && !found && fscanf(children, "%15s", word) == 1) {
        pid_t child = (pid_t)strtol(word, NULL, 10);
        found = holds(child, target) > 0 || descendant_holds(child, target, generations);
    }
    if (children)
        fclose(children);
    return found;
}

static bool descendant_holds(pid_t process, struct target target, int generations)
{
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "/proc/%d/task", (int)process);
    DIR *threads = generations > 0 ? opendir(path) : NULL;
    bool found = false;
    for (const struct dirent *entry; threads && !found && (entry = readdir(threads));) {
        snprintf(path, sizeof path, "/proc/%d/task/%s/children", (int)process, entry->d_name);
        found = entry->d_name[0] != '.' && child_holds(path, target, generations - 1);
    }
    if (threads)
        closedir(threads);
    return found;
}

bool holder_is_killed(pid_t thread)
{
    return is_exiting(thread) && was_killed(thread);
}

enum holder_state holder_state(pid_t thread, uint64_t inode, bool shared)
{
    bool exiting = is_exiting(thread);
    if (exiting && was_killed(thread))
        return HOLDER_KILLED;
    if (!exiting && holds(thread, (struct target){inode, 0}) != 0)
        return HOLDER_ACTIVE;
    /* A fork inherits even what closes on exec, but as a rule it has no use for that. */
    struct target target = {inode, shared ? 0 : O_CLOEXEC};
    return descendant_holds(thread, target, MAX_GENERATIONS) ? HOLDER_ACTIVE : HOLDER_DONE;
}
