/* PyTorch's quantized tensors, which read as the float32 that dequantize() gives. */
#ifndef STORES_TORCH_QUANTIZED_H
#define STORES_TORCH_QUANTIZED_H

#include "stores/torch/view.h"

struct quantization {
    /* If not, the scales and zero points are vectors along `axis`. */
    bool per_tensor;
    double scale;
    int64_t zero_point;
    uint64_t axis;
};

enum {
    QUANTIZED_INTEGERS,
    QUANTIZED_SCALES,
    QUANTIZED_ZERO_POINTS,
    QUANTIZED_OPERANDS
};

/* Per tensor, only the first view is used. -EIO if the views do not fit together. */
int quantized_describe(const struct quantization *quantization,
                       const struct view views[QUANTIZED_OPERANDS], struct found *found);

#endif
