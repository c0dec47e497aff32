/*
 * NumPy's basic indexing, spelled as in Python: "[42]", "[:8, ::2]", "[..., -1]", "[None, 3]".
 * A slice of a tensor is another tensor, which reads only the elements that it selects.
 */
#ifndef TENSOR_SLICE_H
#define TENSOR_SLICE_H

#include "tensor/tensor.h"

/* An index, worked out for one shape. A plain value, which borrows its dtype. */
struct slice {
    /*
     * Of the result, in C order. It has the source's type, except that a slice which cuts into the
     * rows of a type stored in blocks is float32.
     */
    struct layout layout;
    /* For each axis of the source, the first position that is selected. */
    int64_t start[NPYFS_MAX_RANK];
    /* For each axis of the result, the source's axis that it walks, and in steps of what size. */
    uint8_t axis[NPYFS_MAX_RANK];
    int64_t step[NPYFS_MAX_RANK];
};

/* Where the index at the end of a name such as "w[42]" begins; NULL if it ends in no valid one. */
const char *slice_find(const char *name);

/*
 * Works out an index, which may be NULL for "everything". -EINVAL if it is malformed, and -ERANGE
 * if it does not fit the shape.
 */
int slice_init(struct slice *slice, const char *index, const struct layout *source);

/* The slice as a tensor, which retains `source`. That has the layout given to slice_init(). */
int slice_open(const struct slice *slice, npyfs_tensor *source, npyfs_tensor **out_tensor);

/*
 * Stores `values`, which are dense in the slice's layout, in their places among the dense bytes of
 * `target`. The two layouts have one type, which is not stored in blocks.
 */
void slice_store(const struct slice *slice, const void *values, const struct layout *target,
                 void *data);

/* Both steps in one. With a NULL index, it gives all of `source` in C order. */
int tensor_select(npyfs_tensor *source, const char *index, npyfs_tensor **out_tensor);

#endif
