/* The inside of npyfs_tensor, for the sources that make one. */
#ifndef TENSOR_TENSOR_H
#define TENSOR_TENSOR_H

#include "base/file.h"
#include "base/refs.h"
#include "tensor/layout.h"

struct tensor_ops {
    /*
     * Copies a checked, non-empty range of the dense bytes; any thread may call. NULL where `data`
     * is memory that is always safe to touch.
     */
    int (*read)(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size);
    /* Frees the struct that embeds the tensor, and whatever that holds. */
    void (*destroy)(npyfs_tensor *tensor);
    /* Its checksum is verified only if one thread reads it from start to end. */
    bool in_order;
};

struct npyfs_tensor {
    const struct tensor_ops *ops;
    struct refs refs;
    struct layout layout;
    uint32_t flags; /* NPYFS_TENSOR_WRITABLE and NPYFS_TENSOR_SHARED; the others are derived */
    uint64_t version;
    /* The NPY header length that its writer used, to keep where it fits; 0 for NumPy's own. */
    uint32_t header_size;

    /* The first element, or NULL if the values are nowhere in memory. */
    void *data;
    /* In bytes, owned by the embedding struct. NULL when `data` is dense in the layout's order. */
    const int64_t *strides;
    /* The file whose mapping `data` points into, borrowed; else NULL. See `struct input`. */
    const struct input *input;

    /* What npyfs_tensor_view() had to make; private to it. */
    _Atomic(struct tensor_view *) view;
};

/* Starts with one reference and every optional member zero. Retains the layout's dtype. */
void tensor_init(npyfs_tensor *tensor, const struct tensor_ops *ops, const struct layout *layout);

/* A writable, dense tensor in private memory, which is not initialized. */
int tensor_new(const struct layout *layout, npyfs_tensor **out_tensor);

/*
 * npyfs_tensor_wrap() for a layout, with `strides` and `data` as in npyfs_array, except that no
 * strides mean the layout's order. With strides, the order is the one that numpy.save would pick.
 */
int tensor_wrap(const struct layout *layout, void *data, const int64_t *strides, uint32_t flags,
                void (*release)(void *context), void *context, npyfs_tensor **out_tensor);

/* The dense bytes at `offset` of a file, which it retains. -EIO if the file is too short. */
int tensor_from_input(const struct layout *layout, struct input *input, uint64_t offset,
                      npyfs_tensor **out_tensor);

/*
 * The same for items that lie `strides` bytes apart, with the first at `offset`. Its order is the
 * one that numpy.save would pick, whatever the layout's.
 */
int tensor_from_input_strided(const struct layout *layout, struct input *input, uint64_t offset,
                              const int64_t *strides, npyfs_tensor **out_tensor);

/* Likewise for items among the dense bytes of another tensor, but always in the layout's order. */
int tensor_restride(const struct layout *layout, npyfs_tensor *source, uint64_t offset,
                    const int64_t *strides, npyfs_tensor **out_tensor);

/* The dense bytes of another tensor from `offset` on, taken for `layout`. -ERANGE past their end.
 */
int tensor_recast(const struct layout *layout, npyfs_tensor *source, uint64_t offset,
                  npyfs_tensor **out_tensor);

/* How far apart the items are in what a tensor reads from. Not for types stored in blocks. */
void tensor_storage_strides(const npyfs_tensor *tensor, int64_t *out_strides);

/*
 * Some of the source's items, in the layout's order. `offset` counts from its first item, and like
 * `strides` it must have been worked out from tensor_storage_strides().
 */
int tensor_window(const struct layout *layout, npyfs_tensor *source, int64_t offset,
                  const int64_t *strides, npyfs_tensor **out_tensor);

/* The same values in the other order, for a tensor that has two and is not stored in blocks. */
int tensor_reorder(npyfs_tensor *source, npyfs_tensor **out_tensor);

/* -ERANGE unless the range lies within the tensor's dense bytes. */
int tensor_check_range(const npyfs_tensor *tensor, uint64_t offset, uint64_t size);

/* `data`, if it is dense and always safe to touch; else NULL. */
static inline void *tensor_memory(const npyfs_tensor *tensor)
{
    return tensor->ops->read || tensor->strides ? NULL : tensor->data;
}

#endif
