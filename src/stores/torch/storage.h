/* PyTorch's element types, and its storages: the flat buffers that tensors are views of. */
#ifndef STORES_TORCH_STORAGE_H
#define STORES_TORCH_STORAGE_H

#include "stores/torch/value.h"
#include "stores/zip/member.h"
#include "tensor/dtype.h"

/* What a pickle says of a storage. Counts are in elements. */
struct storage {
    struct value key; /* a string */
    enum dtype_id id; /* DTYPE_OTHER for quantized ones */
    uint64_t item_size;
    uint64_t count;
    /* The part that is meant: all of it, except in old files. */
    uint64_t first;
    uint64_t length;
};

/* The storages of one file, in whichever container. */
struct storage_set {
    struct input *input;
    bool big_endian;
    /* -EIO if the file lacks it. */
    int (*locate)(struct storage_set *set, struct value key, struct extent *out_extent);
};

/* Whether a value refers to a storage, rightly or not. */
bool storage_probe(struct value value);

/* -EIO if it is malformed; -ENOTSUP for a class that we do not know. */
int storage_parse(struct value value, struct storage *out_storage);

/* The type of a global such as torch.float32; -ENOTSUP if we have none. */
int storage_parse_dtype(struct value global, enum dtype_id *out_id);

#endif
