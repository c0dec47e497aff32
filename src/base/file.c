#include "base/file.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/util.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22 /* Linux 5.14; older kernels refuse it, which does no harm */
#endif

int file_read_at(int fd, uint64_t offset, void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = pread(fd, (char *)buffer + done, size - done, (off_t)(offset + done));
        if (n == 0)
            return error_set(EIO,
                             "found the end of the file at byte %" PRIu64 ", expected %zu more",
                             offset + done, size - done);
        if (n < 0 && errno != EINTR)
            return error_from_errno("cannot read");
        done += n > 0 ? (size_t)n : 0;
    }
    return 0;
}

int file_write_at(int fd, uint64_t offset, const void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = pwrite(fd, (const char *)buffer + done, size - done, (off_t)(offset + done));
        if (n < 0 && errno != EINTR)
            return error_from_errno("cannot write");
        done += n > 0 ? (size_t)n : 0;
    }
    return 0;
}

int file_write(int fd, const void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = write(fd, (const char *)buffer + done, size - done);
        if (n < 0 && errno != EINTR)
            return error_from_errno("cannot write");
        done += n > 0 ? (size_t)n : 0;
    }
    return 0;
}

void memory_populate(const void *memory, size_t size)
{
    size_t skew = (uintptr_t)memory % (size_t)getpagesize();
    madvise((char *)memory - skew, skew + size, MADV_POPULATE_READ);
}

static int map_input(struct input *input)
{
    /* O_NONBLOCK keeps a named pipe from hanging the open. */
    input->fd = open(input->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (input->fd < 0 || fstat(input->fd, &input->status) < 0)
        return error_from_errno("cannot open %s", input->path);
    if (S_ISDIR(input->status.st_mode))
        return error_set(EISDIR, "%s: found a folder, expected a file", input->path);
    if (!S_ISREG(input->status.st_mode))
        return error_set(EINVAL, "%s: found a pipe or device, expected a file", input->path);

    input->size = (uint64_t)input->status.st_size;
    if (input->size == 0)
        return 0;
    void *map = mmap(NULL, input->size, PROT_READ, MAP_SHARED, input->fd, 0);
    if (map == MAP_FAILED)
        return error_from_errno("cannot map %s", input->path);
    input->map = map;
    return 0;
}

int input_open(const char *path, struct input **out_input)
{
    *out_input = NULL;
    size_t path_size = strlen(path) + 1;
    struct input *input = calloc(1, sizeof *input + path_size);
    if (!input)
        return error_no_memory();
    refs_init(&input->refs);
    memcpy(input->path, path, path_size);

    int rc = map_input(input);
    if (rc < 0)
        input_release(input);
    else
        *out_input = input;
    return rc;
}

struct input *input_retain(struct input *input)
{
    refs_take(&input->refs);
    return input;
}

void input_release(struct input *input)
{
    if (!input || !refs_drop(&input->refs))
        return;
    if (input->map)
        munmap((void *)input->map, input->size);
    if (input->fd >= 0)
        close(input->fd);
    free(input);
}

int input_verify(const struct input *input)
{
    struct stat now;
    if (fstat(input->fd, &now) < 0)
        return error_from_errno("cannot examine %s", input->path);
    if (now.st_size != input->status.st_size ||
        clock_from_timespec(now.st_mtim) != clock_from_timespec(input->status.st_mtim))
        return error_set(EIO, "%s was rewritten or cut short while it was open", input->path);
    return 0;
}

int input_read(const struct input *input, uint64_t offset, void *buffer, size_t size)
{
    if (!range_fits(offset, size, input->size))
        return error_set(EIO, "cut short: found %" PRIu64 " bytes, expected %zu at byte %" PRIu64,
                         input->size, size, offset);
    int rc = file_read_at(input->fd, offset, buffer, size);
    int changed = input_verify(input);
    return changed < 0 ? changed : rc;
}
