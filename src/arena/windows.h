/*
 * Mappings of a file that grows. Each covers the first 2^N bytes, is made when first needed and is
 * kept to the end. So no address ever moves, and a small file takes little address space.
 * Thread-safe.
 */
#ifndef ARENA_WINDOWS_H
#define ARENA_WINDOWS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define WINDOWS_FIRST_BITS 22
#define WINDOWS_LAST_BITS 60

/* Starts as {0}. */
struct windows {
    _Atomic(char *) by_bits[WINDOWS_LAST_BITS + 1];
};

/* The address of byte 0 in the smallest mapping that reaches `end`, or NULL if there is none. */
char *windows_find(const struct windows *windows, uint64_t end);

/* The same, but maps all `file_size` bytes if it has to. NULL, with errno set, if that fails. */
char *windows_reach(struct windows *windows, int fd, int protection, uint64_t end,
                    uint64_t file_size);

/* Empties this process's page tables for them. The next touch fills those again. */
void windows_forget_pages(struct windows *windows);

void windows_deinit(struct windows *windows);

#endif
