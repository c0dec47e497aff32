/* Whole reads and writes, and input files that notice being changed underneath. */
#ifndef BASE_FILE_H
#define BASE_FILE_H

#include "base/refs.h"

#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

/* These carry on after short transfers and signals. A file that ends early is -EIO. */
int file_read_at(int fd, uint64_t offset, void *buffer, size_t size);
int file_write_at(int fd, uint64_t offset, const void *buffer, size_t size);
int file_write(int fd, const void *buffer, size_t size);

/* A read of this size is most likely one of a series. */
#define BULK_READ ((size_t)256 << 10)

/* Maps the pages of a range at once, which is quicker than a fault for each. It may do nothing. */
void memory_populate(const void *memory, size_t size);

/* A regular file that someone else owns, open and mapped for reading. */
struct input {
    struct refs refs;
    int fd;
    uint64_t size;
    /* Raises SIGBUS once the file is cut short: parse and decode through input_read() instead. */
    const uint8_t *map;
    struct stat status; /* at the open */
    char path[];        /* as it was given: links are not resolved */
};

int input_open(const char *path, struct input **out_input);
struct input *input_retain(struct input *input);
void input_release(struct input *input);

/* -EIO if the file was written or cut since the open. Being renamed or replaced is no change. */
int input_verify(const struct input *input);

/* Reads, then verifies, so the bytes are never a mix of two contents. -EIO past the end. */
int input_read(const struct input *input, uint64_t offset, void *buffer, size_t size);

#endif
