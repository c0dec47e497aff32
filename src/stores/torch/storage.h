/* PyTorch's element types, and its storages: the flat buffers that tensors are views of. */
#ifndef STORES_TORCH_STORAGE_H
#define STORES_TORCH_STORAGE_H

#include "stores/torch/value.h"
#include "stores/zip/member.h"
#include "tensor/dtype.h"

/* What a pickle says of a storage. Counts are in elements. */
struct storage {
    struct value key; /* a string or an integer */
    enum dtype_id id; /* DTYPE_OTHER where several elements share a byte */
    bool quantized;
    uint64_t item_size;
    uint64_t count;
    /* The part that is meant: all of it, except in old files. */
    uint64_t first;
    uint64_t length;
    /* Once it is found: what holds it, and at which of those bytes it starts. */
    struct extent extent;
    uint64_t start;
};

/* The items of the persistent id of a storage. Only old files have the view, or None. */
enum {
    STORAGE_ID_TAG, /* "storage" */
    STORAGE_ID_CLASS,
    STORAGE_ID_KEY,
    STORAGE_ID_DEVICE,
    STORAGE_ID_COUNT,
    STORAGE_ID_VIEW,
    STORAGE_ID_ITEMS
};

/* The storages of one file, in whichever container. */
struct storage_set {
    struct input *input;
    bool big_endian;
    /* -EIO if the file lacks it. */
    int (*locate)(struct storage_set *set, struct value key, struct extent *out_extent);

    /* Only where the pickle has blobs: what they lie in, and how to find a storage saved in one. */
    const struct member *stream;
    int (*unwrap)(struct storage_set *set, struct value blob, struct storage *out_storage);

    /* How many tensors and arrays the walks have met, also ones that were left out. */
    uint64_t arrays_met;
};

/* Whether a value refers to a storage, rightly or not. */
bool storage_probe(struct value value);

/* -EIO if it is malformed; -ENOTSUP for a class that we do not know. */
int storage_parse(struct value value, struct storage *out_storage);

/* Sets the type and size of its elements from a global such as torch.FloatStorage. */
int storage_parse_class(struct value global, struct storage *storage);

/* Parses it and finds it in the file, whether the value refers to it or holds it. */
int storage_find(struct storage_set *set, struct value value, struct storage *out_storage);

/* The type of a global such as torch.float32; -ENOTSUP if we have none. */
int storage_parse_dtype(struct value global, enum dtype_id *out_id);

#endif
