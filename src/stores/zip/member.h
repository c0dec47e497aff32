/* The bytes of an archive's member, stored or deflated, at any offset. */
#ifndef STORES_ZIP_MEMBER_H
#define STORES_ZIP_MEMBER_H

#include "base/file.h"

/* Two bits of deflate can stand for 258 bytes, and no more. */
#define DEFLATE_MAX_RATIO 1032

/* Where a member lies in its file. Plain bytes. */
struct extent {
    uint64_t offset;
    uint64_t size;
    uint64_t packed_size;
    uint32_t crc;
    bool deflated;
    /* Many tensors lie in it, so each had better go on inflating where the last one stopped. */
    bool shared;
};

/* -EIO unless `crc` is the member's. */
int extent_check_crc(const struct extent *extent, uint32_t crc);

struct member {
    struct input *input;
    struct extent extent;
    _Atomic(struct inflater *) inflater; /* made at the first read */
};

/* Retains the input. */
void member_init(struct member *member, struct input *input, const struct extent *extent);
void member_deinit(struct member *member);

/*
 * Copies a range; any thread may call. -EIO if it passes the member's end, if the member does not
 * inflate, or, from the read of its last byte on, if a deflated member has the wrong CRC.
 */
int member_read(struct member *member, uint64_t offset, void *buffer, size_t size);

/* The same, in the form that npy_scan() takes. */
int member_read_any(void *member, uint64_t offset, void *buffer, size_t size);

/* For many small reads in a row, which are only good once input_verify() has passed after them. */
int member_read_unverified(struct member *member, uint64_t offset, void *buffer, size_t size);

/* Reads the start of a member that is needed once. */
int extent_read(struct input *input, const struct extent *extent, void *buffer, size_t size);

#endif
