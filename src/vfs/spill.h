/*
 * The bytes of a draft that no header accounts for yet. Usually they are the start of a header, and
 * stay in memory. Data that comes ahead of its header goes to a scratch file.
 */
#ifndef VFS_SPILL_H
#define VFS_SPILL_H

#include "provider/provider.h"

/* Offsets are the draft's. The owner remembers which bytes it wrote, and reads only those. */
struct spill {
    uint64_t start;
    uint8_t *memory; /* from `start` on, while there is no file */
    size_t size;
    size_t capacity;
    int fd;
};

void spill_init(struct spill *spill, uint64_t start);
void spill_deinit(struct spill *spill);

/* -ENOSPC if the provider could never hold an array that reaches so far. */
int spill_write(struct spill *spill, npyfs_provider *provider, uint64_t offset, const void *bytes,
                size_t size);
int spill_read(const struct spill *spill, uint64_t offset, void *buffer, size_t size);

/* Lets go of the bytes before `start`. */
void spill_advance(struct spill *spill, uint64_t start);

/* Lets go of all bytes. */
void spill_reset(struct spill *spill, uint64_t start);

#endif
