/* Refusals that several formats word alike. */
#ifndef STORES_DAMAGE_H
#define STORES_DAMAGE_H

#include "base/util.h"
#include "index/index.h"
#include "npy/describe.h"
#include "stores/format.h"

#include <inttypes.h>

static inline int error_cut_short(const struct input *input, uint64_t expected_size)
{
    return error_set(EIO,
                     "cut short: found %" PRIu64 " bytes, expected at least %" PRIu64
                     "; download or copy the file again",
                     input->size, expected_size);
}

/* For a part of a store that turns out to be something else, such as an HTML page. */
static inline int error_other_kind(const struct input *input, const char *expected)
{
    uint8_t head[FORMAT_HEAD_SIZE];
    size_t size = min_u64(input->size, sizeof head);
    int rc = input_read(input, 0, head, size);
    return rc < 0 ? rc
                  : error_set(EINVAL, "found %s, expected %s; download the file again",
                              describe_bytes(head, size), expected);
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
