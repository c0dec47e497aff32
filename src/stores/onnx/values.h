/* The elements of an ONNX tensor, in each of the ways that they are stored. */
#ifndef STORES_ONNX_VALUES_H
#define STORES_ONNX_VALUES_H

#include "stores/onnx/wire.h"
#include "tensor/tensor.h"

enum encoding {
    /* The range has the bytes themselves. */
    ENCODED_RAW,
    /* The range is a message, whose fields of one number have the values, packed or one by one. */
    ENCODED_FIXED,
    ENCODED_VARINTS,
    ENCODED_STRINGS,
};

/* Plain bytes. */
struct onnx_values {
    struct wire_range range;
    enum encoding encoding;
    uint32_t field;
    /* Unless 0, an element is the low `bits` of every `step` bits, and shows as a byte. */
    uint32_t bits, step;
};

/* How many bytes the elements take once they are out of their fields. */
uint64_t onnx_stored_size(const struct onnx_values *values, const struct layout *layout);

/* Values that are not raw are brought into memory at the first read, and counted only then. */
int onnx_values_open(const struct onnx_values *values, const struct layout *layout,
                     struct input *input, npyfs_tensor **out_tensor);

/*
 * The dense form of a sparse tensor. `values` is a vector. `indices` has an int64 for each value,
 * or one for each of its axes, and they have to ascend. Both are brought into memory.
 */
int onnx_sparse_open(const struct layout *layout, npyfs_tensor *values, npyfs_tensor *indices,
                     npyfs_tensor **out_tensor);

#endif
