#include "arena/trust.h"

#include "base/error.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_LINKS 40

int trust_entry(const char *path, const struct stat *entry, const struct stat *folder)
{
    bool is_public = (folder->st_mode & S_ISVTX) && (folder->st_mode & S_IWOTH);
    if (!is_public || entry->st_uid == geteuid() || entry->st_uid == 0 ||
        entry->st_uid == folder->st_uid)
        return 0;
    if (S_ISLNK(entry->st_mode))
        return error_set(EACCES, "%s is a link that user %u left in a public folder; not followed",
                         path, entry->st_uid);
    if ((entry->st_mode & (S_IRGRP | S_IWOTH)) == S_IRGRP &&
        (entry->st_gid == getegid() || group_member(entry->st_gid)))
        return 1;
    return error_set(EACCES,
                     "%s belongs to user %u; choose another name, or have its owner open it to a "
                     "group of yours as npyfs(5) describes",
                     path, entry->st_uid);
}

static int too_long(void)
{
    return error_set(ENAMETOOLONG, "the arena's path is longer than %d bytes", PATH_MAX - 1);
}

/* What is checked so far has no links and no final slash, so the root is "". */
struct walk {
    char *done;
    char rest[PATH_MAX];
    int links;
};

/* Replaces the link that `done` ends in by its target. */
static int follow(struct walk *walk)
{
    char target[PATH_MAX];
    if (++walk->links > MAX_LINKS)
        return error_set(ELOOP, "%s: too many links", walk->done);
    ssize_t size = readlink(walk->done, target, sizeof target);
    if (size < 0)
        return error_from_errno("cannot follow %s", walk->done);
    size_t rest_size = strlen(walk->rest) + 1;
    if ((size_t)size + rest_size > sizeof walk->rest)
        return too_long();
    memmove(walk->rest + size, walk->rest, rest_size);
    memcpy(walk->rest, target, (size_t)size);
    *(walk->rest[0] == '/' ? walk->done : strrchr(walk->done, '/')) = '\0';
    return 0;
}

static int descend(struct walk *walk, const char *part, bool make)
{
    struct stat folder, entry;
    if (stat(*walk->done ? walk->done : "/", &folder) < 0)
        return error_from_errno("cannot open %s", walk->done);
    size_t used = strlen(walk->done);
    if ((size_t)snprintf(walk->done + used, PATH_MAX - used, "/%s", part) >= PATH_MAX - used)
        return too_long();

    int result = lstat(walk->done, &entry);
    if (result < 0 && errno == ENOENT && make) {
        if (mkdir(walk->done, 0700) < 0 && errno != EEXIST)
            return error_from_errno("cannot make %s", walk->done);
        result = lstat(walk->done, &entry);
    }
    if (result < 0)
        return error_from_errno("cannot open %s", walk->done);
    int rc = trust_entry(walk->done, &entry, &folder);
    return rc >= 0 && S_ISLNK(entry.st_mode) ? follow(walk) : rc;
}

/* Moves the first part of `rest` to `part`. False if there is none. */
static bool next_part(struct walk *walk, char part[PATH_MAX])
{
    const char *start = walk->rest + strspn(walk->rest, "/");
    size_t size = strcspn(start, "/");
    memcpy(part, start, size);
    part[size] = '\0';
    memmove(walk->rest, start + size, strlen(start + size) + 1);
    return size > 0;
}

int trust_resolve(const char *path, bool make, char resolved[PATH_MAX])
{
    struct walk walk = {.done = resolved};
    char part[PATH_MAX] = "";
    *resolved = '\0';
    if (!*path)
        return error_set(ENOENT, "the arena's path is empty");
    if (*path != '/' && !getcwd(part, sizeof part))
        return error_from_errno("cannot find the current folder");
    if ((size_t)snprintf(walk.rest, sizeof walk.rest, "%s/%s", part, path) >= sizeof walk.rest)
        return too_long();

    int rc = 0;
    while (rc >= 0 && next_part(&walk, part)) {
        bool last = walk.rest[strspn(walk.rest, "/")] == '\0';
        if (strcmp(part, "..") == 0)
            *(*resolved ? strrchr(resolved, '/') : resolved) = '\0';
        else if (strcmp(part, ".") != 0)
            rc = descend(&walk, part, make && last);
    }
    if (!*resolved)
        memcpy(resolved, "/", 2);
    return rc;
}
