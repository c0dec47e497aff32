/* Dense bytes from items that lie anywhere: transposed, sliced, reversed or broadcast. */
#ifndef TENSOR_STRIDED_H
#define TENSOR_STRIDED_H

#include "tensor/layout.h"

/* Strides are in bytes and of any sign. The two that copy need checked ones. */

/*
 * Checks the strides, and gives the bytes that the items take up before the first one's address
 * and from there on. -EINVAL if those overflow, or if the type is stored in blocks.
 */
int strided_reach(const struct layout *layout, const int64_t *strides, uint64_t *out_before,
                  uint64_t *out_after);

/* Whether the items are dense in the layout's order. */
bool strided_is_dense(const struct layout *layout, const int64_t *strides);

/* Gives the layout the order that numpy.save would, and says whether the items are dense in it. */
bool strided_pick_order(struct layout *layout, const int64_t *strides);

/* Copies a range of the dense bytes, in the layout's order. `data` is the first item. */
void strided_copy(const struct layout *layout, const int64_t *strides, const void *data,
                  uint64_t offset, void *buffer, size_t size);

/* Bytes that can only be had by asking, such as a file's. */
struct strided_source {
    int (*read)(void *context, uint64_t offset, void *buffer, size_t size);
    void *context;
    uint64_t origin; /* where the first item is */
    /* Where a file with the same bytes is mapped, or NULL. Only the kernel gets to touch it. */
    const uint8_t *mapping;
};

/* The same, with few reads and a small buffer. It asks for nothing beyond the items' reach. */
int strided_gather(const struct layout *layout, const int64_t *strides,
                   const struct strided_source *source, uint64_t offset, void *buffer, size_t size);

#endif
