/* PyTorch's sparse tensors, which read as to_dense() gives them. */
#ifndef STORES_TORCH_SPARSE_H
#define STORES_TORCH_SPARSE_H

#include "stores/torch/view.h"

struct sparse_format {
    /* If not, it is COO: a list of coordinates. */
    bool compressed;
    bool by_column;
    bool blocked;
};

enum {
    SPARSE_INDICES,
    SPARSE_VALUES,
    SPARSE_STARTS, /* where the entries of each row or column begin; COO has none */
    SPARSE_OPERANDS
};

/*
 * -EIO if the views do not fit together. The indices are checked when the tensor is opened, which
 * takes memory in proportion to its stored values and none for its zeros.
 */
int sparse_describe(struct sparse_format format, const struct view views[SPARSE_OPERANDS],
                    size_t rank, const int64_t *shape, struct found *found);

#endif
