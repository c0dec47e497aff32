#include "arena/files.h"

#include "arena/trust.h"
#include "base/error.h"

#include <fcntl.h>
#include <unistd.h>

int files_open_folder(const char *path, bool make, char resolved[PATH_MAX], int *out_fd)
{
    *out_fd = -1;
    int rc = trust_resolve(path, make, resolved);
    if (rc < 0)
        return rc;
    *out_fd = open(resolved, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return *out_fd < 0 ? error_from_errno("cannot open the arena %s", path) : rc;
}

int files_have(int folder, const char *name)
{
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        return 1;
    return errno == ENOENT ? 0 : error_from_errno("cannot examine its file %s", name);
}

int files_open(int folder, const char *name, int flags, int *out_fd)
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

void files_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}
