/* A tensor as the bytes of an NPY file: a synthesized header, then its data. */
#ifndef NPY_IMAGE_H
#define NPY_IMAGE_H

#include "npy/header.h"
#include "tensor/tensor.h"

/* Immutable once made, so threads may share it. */
struct npy_image {
    struct text header;
    /* Its dense bytes follow the header: the tensor itself, or one that widens it. */
    npyfs_tensor *body;
    uint64_t size;
};

/* Retains the tensor, and honours its `header_size`. */
int npy_image_init(struct npy_image *image, npyfs_tensor *tensor, enum npy_view view);

/* The same with numpy.save's header, whatever length the tensor's writer used. */
int npy_image_init_canonical(struct npy_image *image, npyfs_tensor *tensor, enum npy_view view);

/* Accepts an image that is zero, or whose init failed. */
void npy_image_deinit(struct npy_image *image);

/* Copies any range within `size`. */
int npy_image_read(const struct npy_image *image, uint64_t offset, void *buffer, size_t size);

#endif
