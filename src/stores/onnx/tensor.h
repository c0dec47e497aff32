/* From the messages that hold a tensor to where its elements are. */
#ifndef STORES_ONNX_TENSOR_H
#define STORES_ONNX_TENSOR_H

#include "stores/onnx/values.h"

/* Those of ONNX's type numbers that attributes have. */
enum onnx_type {
    ONNX_FLOAT = 1,
    ONNX_INT64 = 7,
    ONNX_STRING = 8,
};

/* Starts as {0}. */
struct onnx_tensor {
    struct wire_range name;
    struct layout layout; /* owns its type */
    struct onnx_values values;
    /* The file that the values' range is in, relative to the model; NULL for the model itself. */
    struct text location;
};

/* Reads a TensorProto. -ENOTSUP for one that is whole but cannot be shown, whose name is then set.
 */
int onnx_tensor_read(struct wire *wire, struct wire_range message, struct onnx_tensor *tensor);

/* The same for the values in an attribute's field of that number: a scalar, or else a vector. */
int onnx_tensor_read_list(struct wire *wire, struct wire_range attribute, uint32_t field,
                          enum onnx_type type, bool scalar, struct onnx_tensor *tensor);

void onnx_tensor_deinit(struct onnx_tensor *tensor);

/* Adds the dimensions in a field to a shape. */
void onnx_read_dimensions(struct wire *wire, struct wire_range bytes, int64_t shape[NPYFS_MAX_RANK],
                          size_t *rank);

#endif
