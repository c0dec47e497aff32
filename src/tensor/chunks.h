/* A tensor that is assembled from chunks as it is read. A chunk is a box of its elements. */
#ifndef TENSOR_CHUNKS_H
#define TENSOR_CHUNKS_H

#include "tensor/tensor.h"

/* The most memory that one tensor spends on keeping chunks open between reads. */
#define CHUNKS_CACHE_BYTES (64 << 20)

/* Where the chunks of a tensor lie. */
struct tiling {
    size_t count;
    /* For each chunk, its first index on every axis and then its length on every axis. */
    const int64_t *boxes;
    /* The bytes of the element that stands wherever no chunk is. NULL if there must be no gap. */
    const void *fill;
};

/* Embedded in whatever knows how to get at the chunks. */
struct chunk_source {
    /*
     * Opens a chunk, on any thread and as often as it is needed. The result has the whole tensor's
     * type and rank, in either order. Where it is longer than its box, the excess is ignored.
     */
    int (*open)(struct chunk_source *source, size_t number, npyfs_tensor **out_chunk);
    void (*destroy)(struct chunk_source *source);
};

/*
 * Checks, in linear time, that the boxes lie within the shape, and without a fill that they cover
 * each element once. -EIO says what is wrong; -ENOTSUP for a type that is stored in blocks.
 */
int tiling_check(const struct layout *layout, const struct tiling *tiling);

/*
 * Makes the tensor, in C order, from a tiling that passed tiling_check(). It copies the tiling, and
 * takes the source even if it fails. A read opens only the chunks that it touches.
 */
int tensor_from_chunks(const struct layout *layout, const struct tiling *tiling,
                       struct chunk_source *source, npyfs_tensor **out_tensor);

#endif
