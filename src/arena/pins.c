#include "arena/pins.h"

#include "arena/fork.h"
#include "arena/handle.h"

#include <fcntl.h>
#include <unistd.h>

/* The bytes on which each open connection keeps a read lock, from SQLite's file format. */
static const struct {
    const char *file;
    off_t byte;
} places[PIN_COUNT] = {
    [PIN_CATALOG] = {FILE_CATALOG, 0x40000002},
    [PIN_LOG_INDEX] = {FILE_LOG_INDEX, 128},
};

/* Another handle of this process on the same arena. With `holder`, the one that has the pins. */
static npyfs_arena *find_sibling(const npyfs_arena *arena, bool holder)
{
    for (npyfs_arena *other = fork_watched(); other; other = other->next)
        if (other != arena && folder_same(&other->folder, &arena->folder) &&
            (other->pins.held || !holder))
            return other;
    return NULL;
}

static int take_one(const struct folder *folder, size_t pin, int *out_fd)
{
    struct flock lock = {.l_type = F_RDLCK, .l_start = places[pin].byte, .l_len = 1};
    *out_fd = openat(folder->fd, places[pin].file, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (*out_fd < 0 && errno == ENOENT)
        return error_set(EIO, "the arena is damaged: its file %s is missing", places[pin].file);
    if (*out_fd < 0 || fcntl(*out_fd, F_OFD_SETLK, &lock) < 0)
        return error_from_errno("cannot lock its file %s", places[pin].file);
    return 0;
}

int pins_take(npyfs_arena *arena)
{
    int rc = 0;
    fork_exclude();
    if (!arena->pins.held && !find_sibling(arena, true)) {
        arena->pins = (struct pins){true, {-1, -1}};
        for (size_t pin = 0; rc == 0 && pin < PIN_COUNT; pin++)
            rc = take_one(&arena->folder, pin, &arena->pins.fds[pin]);
    }
    fork_allow();
    return rc;
}

void pins_drop(npyfs_arena *arena)
{
    if (!arena->pins.held)
        return;
    /* Closing them would itself take SQLite's locks from a sibling's transactions. */
    npyfs_arena *heir = find_sibling(arena, false);
    if (heir)
        heir->pins = arena->pins;
    for (size_t pin = 0; !heir && pin < PIN_COUNT; pin++)
        if (arena->pins.fds[pin] >= 0)
            close(arena->pins.fds[pin]);
}

bool pins_show_users(int catalog)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = places[PIN_CATALOG].byte, .l_len = 1};
    return fcntl(catalog, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}
