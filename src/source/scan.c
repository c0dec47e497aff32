#include "source/scan.h"

#include "index/watch.h"
#include "provider/name.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* The watch comes first, so that a change during the scan is noticed. */
int folder_scan(struct folder *folder)
{
    int rc = index_watch_path(folder->index, folder->path);
    if (rc < 0)
        return rc;
    struct dirent **entries;
    int count = scandir(folder->path, &entries, is_child, versionsort);
    if (count < 0)
        return error_from_errno("cannot list %s", folder->path);
    folder->entries = entries;
    folder->count = count;
    return 0;
}

void folder_deinit(struct folder *folder)
{
    for (int i = 0; i < folder->count; i++)
        free(folder->entries[i]);
    free(folder->entries);
}

bool matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_EXTMATCH | FNM_PERIOD) == 0;
}

const char *folder_find(const struct folder *folder, const char *pattern)
{
    for (int i = 0; i < folder->count; i++)
        if (matches(pattern, folder->entries[i]->d_name))
            return folder->entries[i]->d_name;
    return NULL;
}

/* It does not ask the filesystem that a link leads to, which may be our own. */
bool leads_to_folder(const char *path)
{
    struct statx status;
    return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, STATX_TYPE, &status) == 0 &&
           S_ISDIR(status.stx_mode);
}

bool folder_has_folder(const struct folder *folder, const char *name)
{
    char *path = NULL;
    bool found = path_join(folder->path, name, &path) == 0 && leads_to_folder(path);
    free(path);
    return found;
}

bool folder_may_enter(const struct dirent *entry, const char *path)
{
    struct stat status;
    bool folder = entry->d_type == DT_DIR || (entry->d_type == DT_UNKNOWN &&
                                              lstat(path, &status) == 0 && S_ISDIR(status.st_mode));
    return folder && strcmp(entry->d_name, ".git") != 0 && !is_mount_point(path);
}
