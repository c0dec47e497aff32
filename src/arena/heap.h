/* The heap: one sparse file of tensor bytes, and its mappings. Thread-safe. */
#ifndef ARENA_HEAP_H
#define ARENA_HEAP_H

#include "arena/windows.h"
#include "base/util.h"

/* The unit in which the heap takes and returns memory, whatever the machine's own. */
#define HEAP_PAGE (4 * KIB)
/* The first bytes hold nothing. See reserve.h. */
#define HEAP_RESERVE MIB
/* No position, size or count reaches this, so sums of a few cannot overflow. */
#define HEAP_LIMIT ((uint64_t)1 << WINDOWS_LAST_BITS)

struct heap {
    int fd;
    struct windows read_only, writable;
};

/* Unmaps. The descriptor is borrowed. */
void heap_deinit(struct heap *heap);

int heap_size(const struct heap *heap, uint64_t *out_size);

/* The address of a range; -EIO if the file does not reach that far. */
int heap_map(struct heap *heap, uint64_t start, uint64_t size, bool writable, void **out_data);

/* Lengthens the file. Needs the writer lock. */
int heap_grow(const struct heap *heap, uint64_t size);

/* Bytes that the filesystem has left, and has in all. */
int heap_room(const struct heap *heap, uint64_t *out_available, uint64_t *out_total);

/* Gives a range pages of its own, so that writing to it cannot raise SIGBUS. */
int heap_back(const struct heap *heap, uint64_t start, uint64_t size);

/* Returns a range's pages to the system. */
void heap_punch(const struct heap *heap, uint64_t start, uint64_t size);

/* Takes back as much of the reserve as there is room for. -ENOSPC if that is not all. */
int heap_restore_reserve(const struct heap *heap);

int heap_sync(const struct heap *heap);

/* Empties this process's page tables for the heap; the next touch fills them again. */
void heap_forget_pages(struct heap *heap);

#endif
