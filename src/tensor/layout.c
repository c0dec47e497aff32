#include "tensor/layout.h"

#include "base/util.h"
#include "tensor/repr.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* With the longest header before them, the bytes are still within reach of a file offset. */
#define MAX_BYTES ((uint64_t)INT64_MAX - 2 * MIB)

/* Like NumPy, checks the size as if no dimension were 0, so that strides cannot overflow either. */
static bool count_items(struct layout *layout)
{
    const struct dtype *dtype = layout->dtype;
    uint64_t product = 1, bytes;
    bool empty = false;
    for (size_t i = 0; i < layout->rank; i++) {
        empty |= layout->shape[i] == 0;
        if (!checked_mul(product, max_u64((uint64_t)layout->shape[i], 1), &product))
            return false;
    }
    uint64_t widest_item = dtype_is_numpy(dtype) ? dtype->block_bytes : sizeof(float);
    if (!checked_mul(product, widest_item, &bytes) || bytes > MAX_BYTES)
        return false;
    layout->items = empty ? 0 : product;
    layout->bytes = layout->items / dtype->block_items * dtype->block_bytes;
    return true;
}

int layout_init(struct layout *layout, const struct dtype *dtype, size_t rank, const int64_t *shape,
                bool fortran)
{
    if (rank > NPYFS_MAX_RANK)
        return error_set(EINVAL, "found rank %zu, above the limit of %d", rank, NPYFS_MAX_RANK);
    size_t long_axes = 0;
    for (size_t i = 0; i < rank; i++) {
        if (shape[i] < 0)
            return error_set(EINVAL, "found the dimension %" PRId64 ", expected 0 or more",
                             shape[i]);
        long_axes += shape[i] > 1;
        layout->shape[i] = shape[i];
    }
    layout->dtype = dtype;
    layout->rank = rank;
    layout->fortran = false;

    if (!count_items(layout))
        return error_set(EINVAL, "found %s, expected an array of less than 8 EiB",
                         layout_describe(layout).text);
    if (layout->items % dtype->block_items != 0)
        return error_set(EINVAL, "found %s, expected whole blocks of %" PRIu32 " elements",
                         layout_describe(layout).text, dtype->block_items);
    layout->fortran = fortran && long_axes > 1 && layout->items > 0;
    if (layout->fortran && dtype->block_items > 1)
        return error_set(EINVAL, "found %s in Fortran order, expected blocks in C order",
                         layout_describe(layout).text);
    return 0;
}

void layout_strides(const struct layout *layout, int64_t *out_strides)
{
    int64_t stride = (int64_t)layout->dtype->block_bytes;
    for (size_t i = 0; i < layout->rank; i++) {
        size_t axis = layout->fortran ? i : layout->rank - 1 - i;
        out_strides[axis] = stride;
        stride *= layout->shape[axis] > 0 ? layout->shape[axis] : 1;
    }
}

bool layout_same_shape(const struct layout *a, const struct layout *b)
{
    return a->rank == b->rank && memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0;
}

bool layout_equal(const struct layout *a, const struct layout *b)
{
    return a->fortran == b->fortran && layout_same_shape(a, b) && dtype_equal(a->dtype, b->dtype);
}

struct layout_text layout_describe(const struct layout *layout)
{
    struct layout_text out;
    /* A long record must leave room for the shape. */
    const size_t share = sizeof out.text / 2 - sizeof "...";
    const char *name = layout->dtype->name;
    size_t name_size = strnlen(name, share);
    while (((unsigned char)name[name_size] & 0xc0) == 0x80)
        name_size--;

    char shape[REPR_SHAPE_SIZE];
    size_t shape_size = repr_shape(layout->rank, layout->shape, shape);
    snprintf(out.text, sizeof out.text, "%.*s%s %.*s%s", (int)min_u64(name_size, share), name,
             name[name_size] ? "..." : "", (int)share, shape, shape_size > share ? "..." : "");
    return out;
}
