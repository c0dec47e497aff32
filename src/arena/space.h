/*
 * The allocator: best fit over the free extents in the catalog. A warm extent still has its pages,
 * which makes it several times quicker to fill, so those go first. A cold extent is a hole of whole
 * pages. Neighbours of one temperature are always merged.
 */
#ifndef ARENA_SPACE_H
#define ARENA_SPACE_H

#include "arena/writer.h"

#define SPACE_ALIGNMENT 64
/* From this size on, a tensor has whole pages to itself. */
#define SPACE_LARGE (64 * KIB)
/*
 * From this size on, a tensor starts in the middle of a page. Some processors copy three times more
 * slowly when the target lies just after the source, modulo a page, and the buffers that tensors
 * come from and go to start near the beginning of one.
 */
#define SPACE_SKEWED MIB
#define SPACE_SKEW (HEAP_PAGE / 2)
/* This much may stay warm however little the arena holds. */
#define SPACE_WARM_FLOOR (16 * MIB)

/* The size of the extent that holds `bytes`, which is below HEAP_LIMIT. */
static inline uint64_t space_extent_size(uint64_t bytes)
{
    return align_up(bytes, bytes < SPACE_LARGE ? SPACE_ALIGNMENT : HEAP_PAGE);
}

/* -ENOSPC unless `bytes` more are within the capacity. */
int space_admit(const struct totals *totals, uint64_t bytes);

/*
 * Finds room for `bytes`, more than 0. A large extent may come without pages, which take too long
 * to get under the lock: then the caller owes it a heap_back(), and it has space_padding() more
 * bytes, which the caller adds to the total that is used.
 */
int space_take(struct writer *writer, uint64_t bytes, uint64_t *out_start, bool *out_backed);

/*
 * Only whole pages can be cold, so a tensor that is to be skewed and finds no warm room first gets
 * an extent that is longer by this padding.
 */
static inline uint64_t space_padding(uint64_t bytes, bool backed)
{
    return bytes >= SPACE_SKEWED && !backed ? HEAP_PAGE : 0;
}

/* Frees the padding of an extent that has got its pages. The tensor is SPACE_SKEW into it. */
int space_unpad(struct writer *writer, uint64_t start, uint64_t bytes);

/* Frees an extent. Unless it is known to be `backed`, it cannot stay warm. */
int space_give(struct writer *writer, uint64_t start, uint64_t bytes, bool backed);

/* Cools what is warm beyond the limit. It comes last in a transaction. */
int space_trim(struct writer *writer);

/* Makes sure that cold space has no pages. */
int space_punch_cold(struct writer *writer);

#endif
