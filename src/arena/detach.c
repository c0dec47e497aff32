#include "arena/detach.h"

#include "base/clock.h"
#include "base/file.h"

#include <sys/mman.h>
#include <unistd.h>

/* A file that is missing or cut short reads as zeros. */
static int read_board(int fd, void *out_board, size_t size)
{
    if (fd >= 0 && pread(fd, out_board, size, 0) < 0)
        return error_from_errno("cannot read the lease file");
    return 0;
}

/* Returns 1 with a copy that was taken between two writers, or 0. */
static int try_copy_board(const struct folder *folder, struct board *out_board)
{
    int fd = folder->true_leases;
    uint32_t before = 0;
    int rc = read_board(fd, &before, sizeof before);
    /* A writer goes on to fold the log after it has counted its transaction. */
    if (rc < 0 || (fd >= 0 && leases_gate_is_locked(fd, GATE_WRITE)))
        return rc;
    rc = read_board(fd, out_board, sizeof *out_board);
    return rc < 0 ? rc : out_board->writes == before;
}

static int in_use(void)
{
    return error_set(EBUSY, "it is in use, and only an idle arena can be read without writing to "
                            "its file " FILE_LEASES);
}

/* With the lease file gone no new writer can come, but one that is there could not be noticed. */
static int require_no_users(const struct folder *folder)
{
    int fd;
    int rc = folder_open_for_reading(folder, FILE_CATALOG, &fd);
    if (fd < 0)
        return rc;
    rc = pins_show_users(fd) ? in_use() : 0;
    close(fd);
    return rc;
}

int detach_folder(struct folder *folder, int timeout_ms)
{
    int64_t deadline = clock_now(CLOCK_MONOTONIC) + timeout_ms * NS_PER_MS;
    struct board board = {0};
    int rc = folder_open_for_reading(folder, FILE_LEASES, &folder->true_leases);
    if (rc == 0 && folder->true_leases < 0)
        rc = require_no_users(folder);
    while (rc == 0 && (rc = try_copy_board(folder, &board)) == 0) {
        rc = clock_now(CLOCK_MONOTONIC) < deadline ? 0 : in_use();
        nanosleep(&(struct timespec){.tv_nsec = NS_PER_MS}, NULL);
    }
    if (rc < 0)
        return rc;
    folder->writes = board.writes;
    folder->leases = memfd_create(FILE_LEASES, MFD_CLOEXEC);
    if (folder->leases < 0 || ftruncate(folder->leases, (off_t)2 * BOARD_SIZE) < 0)
        return error_from_errno("cannot make a private lease file");
    return file_write_at(folder->leases, 0, &board, sizeof board);
}

int detach_load(npyfs_arena *arena, unsigned flags, struct image_findings *out_findings)
{
    image_free(&arena->image);
    int rc = image_load(&arena->seal, flags, &arena->image, out_findings);
    return detach_require_unchanged(&arena->folder) < 0 ? in_use() : rc;
}

int detach_require_unchanged(const struct folder *folder)
{
    _Static_assert(offsetof(struct board, writes) == 0, "it is read from the start of the file");
    uint32_t writes = 0;
    int rc = folder->detached ? read_board(folder->true_leases, &writes, sizeof writes) : 0;
    if (rc < 0 || !folder->detached || writes == folder->writes)
        return rc;
    return error_set(EIO, "the arena has changed since it was opened, and only a user who can "
                          "write to it can follow a job; open it again");
}
