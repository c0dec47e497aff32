/* One version of a file, as NPY bytes. */
#ifndef VFS_READER_H
#define VFS_READER_H

#include "npy/image.h"
#include "provider/provider.h"

#include <sys/uio.h>

/* Immutable once made, so threads may share it. */
struct reader {
    struct content *content;
    enum npy_view view;
    uint64_t size;
    bool seekable; /* its first array stays as it is, and costs no more to read out of order */
    struct npy_image first; /* later arrays get an image for each read */
};

/* Retains the content. */
int reader_init(struct reader *reader, struct content *content, enum npy_view view);

/* Accepts a reader that is zero, or whose init failed. */
void reader_deinit(struct reader *reader);

/* Which array covers a byte, and where its header starts. */
int reader_locate(const struct reader *reader, uint64_t offset, uint64_t *out_index,
                  uint64_t *out_start);

/* Copies any range within `size`. */
int reader_copy(const struct reader *reader, uint64_t offset, void *buffer, size_t size);

/* Points at a range within `size`, copying to `scratch` where it must. */
int reader_point(const struct reader *reader, uint64_t offset, size_t size, void *scratch,
                 struct iovec out_parts[2]);

/* For a read that is likely to come: how many of its first bytes are worth copying before it. */
size_t reader_copyable_ahead(const struct reader *reader, uint64_t offset, size_t size);

/* Maps the pages that such a read would point at. */
void reader_map_ahead(const struct reader *reader, uint64_t offset, size_t size);

#endif
