/* A PyTorch tensor: a strided view of a storage, whose bytes may still have to become values. */
#ifndef STORES_TORCH_VIEW_H
#define STORES_TORCH_VIEW_H

#include "stores/torch/found.h"
#include "stores/zip/member.h"

enum {
    VIEW_BIG_ENDIAN = 1 << 0,
    VIEW_NEGATED = 1 << 1,
    VIEW_CONJUGATED = 1 << 2,
};

/* Its elements are PyTorch's, so a pair of float4 values counts as one. */
struct view {
    enum dtype_id id;
    unsigned flags;
    struct extent storage;
    /* The offset and the strides are in bytes, and not negative. */
    uint64_t offset;
    size_t rank;
    int64_t strides[NPYFS_MAX_RANK];
    int64_t shape[NPYFS_MAX_RANK];
};

/* -EIO if the view leaves its storage; -ENOTSUP for flags that make no sense for its type. */
int view_describe(const struct view *view, struct found *found);

/* Checks the view likewise, and opens it in its file. */
int view_to_tensor(const struct view *view, struct input *input, npyfs_tensor **out_tensor);

/* Checks the view likewise, and adds it to an item's extra bytes in as few as its rank needs. */
int view_pack(const struct view *view, struct text *bytes);

/* The reverse. Returns the end of its bytes. */
const char *view_unpack(const char *bytes, struct view *out_view);

#endif
