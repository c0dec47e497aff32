/* The type, shape and order of a dense array. */
#ifndef TENSOR_LAYOUT_H
#define TENSOR_LAYOUT_H

#include "tensor/dtype.h"

#include <npyfs/tensor.h>

/* A plain value. It borrows its dtype: whoever keeps a layout retains that. */
struct layout {
    const struct dtype *dtype;
    size_t rank;
    bool fortran; /* never set where C order gives the same bytes, as in numpy.save */
    uint64_t items;
    uint64_t bytes;
    int64_t shape[NPYFS_MAX_RANK];
};

/*
 * Checks the rank, the dimensions, that the items fill whole blocks, and that no size overflows,
 * widened or not. -EINVAL says what was found.
 */
int layout_init(struct layout *layout, const struct dtype *dtype, size_t rank, const int64_t *shape,
                bool fortran);

/* The strides of dense items in the layout's order, in bytes. Not for types stored in blocks. */
void layout_strides(const struct layout *layout, int64_t *out_strides);

bool layout_same_shape(const struct layout *a, const struct layout *b);
bool layout_equal(const struct layout *a, const struct layout *b);

/* Room for a description in a message; longer ones are cut. */
struct layout_text {
    char text[256];
};

/* As in "float32 (2, 3)". Use it in place: `layout_describe(layout).text`. */
struct layout_text layout_describe(const struct layout *layout);

#endif
