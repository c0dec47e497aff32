/* Refusals that several formats word alike. */
#ifndef STORES_DAMAGE_H
#define STORES_DAMAGE_H

#include "provider/index.h"

#include <inttypes.h>

static inline int error_cut_short(const struct input *input, uint64_t expected_size)
{
    return error_set(EIO,
                     "cut short: found %" PRIu64 " bytes, expected at least %" PRIu64
                     "; download or copy the file again",
                     input->size, expected_size);
}

static inline int error_index_too_long(void)
{
    return error_set(EFBIG, "found an index longer than the limit of %d MB",
                     INDEX_MAX_BYTES / 1000000);
}

static inline int error_too_many_tensors(void)
{
    return error_set(EFBIG, "found more tensors than the limit of %d million",
                     INDEX_MAX_TENSORS / 1000000);
}

static inline int error_rank_too_high(uint64_t rank)
{
    return error_set(EINVAL, "found rank %" PRIu64 ", past the limit of %d", rank, NPYFS_MAX_RANK);
}

/* The precision for "%.*s" with a name from a file, which need not end in a NUL. */
static inline int shown_size(size_t name_size)
{
    return name_size < 256 ? (int)name_size : 256;
}

#endif
