/* A conversion is a chain of tensors, each of which changes one thing as it is read. */
#include "tensor/convert.h"

#include "base/error.h"
#include "base/util.h"
#include "tensor/recode.h"
#include "tensor/swap.h"

#include <stdlib.h>

struct recoded_tensor {
    npyfs_tensor tensor;
    npyfs_tensor *source;
    struct recoder recoder;
};

static int read_recoded(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    struct recoded_tensor *self = CONTAINER_OF(tensor, struct recoded_tensor, tensor);
    return recode(&self->recoder, self->source, offset, buffer, size);
}

static void destroy_recoded(npyfs_tensor *tensor)
{
    struct recoded_tensor *self = CONTAINER_OF(tensor, struct recoded_tensor, tensor);
    npyfs_tensor_release(self->source);
    free(self);
}

static const struct tensor_ops recoded_ops = {.read = read_recoded, .destroy = destroy_recoded};

/* One of the two types is little-endian float32. */
static int recode_tensor(npyfs_tensor *source, const struct dtype *to, npyfs_tensor **out_tensor)
{
    const struct layout *from = &source->layout;
    struct layout layout;
    int rc = layout_init(&layout, to, from->rank, from->shape, from->fortran);
    if (rc < 0)
        return rc;
    struct recoded_tensor *self = malloc(sizeof *self);
    if (!self)
        return error_no_memory();
    tensor_init(&self->tensor, &recoded_ops, &layout);
    self->source = npyfs_tensor_retain(source);
    self->recoder = dtype_is_numpy(to) ? recoder_widening(from->dtype) : recoder_narrowing(to);
    *out_tensor = &self->tensor;
    return 0;
}

int convert_check(const struct layout *from, const struct layout *to)
{
    const struct dtype *a = from->dtype, *b = to->dtype;
    int fits = layout_same_shape(from, to);
    if (fits && !dtype_equal(a, b) && !(a->id == DTYPE_FLOAT32 && narrow_kernel(b->id)) &&
        !(b->id == DTYPE_FLOAT32 && dtype_widens(a)))
        fits = swap_possible(a, b);
    if (fits != 0)
        return fits < 0 ? fits : 0;
    return error_set(EINVAL, "found %s, expected %s%s", layout_describe(from).text,
                     layout_describe(to).text,
                     narrow_kernel(b->id) ? " or float32 of that shape" : "");
}

/* The order changes first, where items are smallest; but blocks have to be widened before it. */
static int take_step(npyfs_tensor *tensor, const struct layout *to, npyfs_tensor **out_next)
{
    const struct dtype *dtype = tensor->layout.dtype, *float32 = dtype_of(DTYPE_FLOAT32);
    if (tensor->layout.fortran != to->fortran && dtype->block_items == 1)
        return tensor_reorder(tensor, out_next);
    if (dtype->id == to->dtype->id)
        return swap_tensor(tensor, to->dtype, out_next);
    if (dtype->big_endian)
        return swap_tensor(tensor, float32, out_next);
    return recode_tensor(tensor, dtype == float32 ? to->dtype : float32, out_next);
}

int convert_tensor(npyfs_tensor *source, const struct layout *to, npyfs_tensor **out_tensor)
{
    int rc = convert_check(&source->layout, to);
    npyfs_tensor *tensor = rc == 0 ? npyfs_tensor_retain(source) : NULL;
    while (rc == 0 && !layout_equal(&tensor->layout, to)) {
        npyfs_tensor *next = NULL;
        rc = take_step(tensor, to, &next);
        npyfs_tensor_release(tensor);
        tensor = next;
    }
    *out_tensor = tensor;
    return rc;
}

int convert_widened(npyfs_tensor *source, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    if (dtype_widens(source->layout.dtype))
        return recode_tensor(source, dtype_of(DTYPE_FLOAT32), out_tensor);
    *out_tensor = npyfs_tensor_retain(source);
    return 0;
}

int convert_into(npyfs_tensor *source, const struct layout *to, void *data)
{
    npyfs_tensor *converted;
    int rc = convert_tensor(source, to, &converted);
    if (rc == 0)
        rc = npyfs_tensor_read(converted, 0, data, to->bytes);
    npyfs_tensor_release(converted);
    return rc;
}
