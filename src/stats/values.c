#include "stats/values.h"

#include "base/error.h"
#include "base/util.h"
#include "tensor/convert.h"
#include "tensor/half.h"
#include "tensor/widen.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define ITEMS_PER_READ 65536

/* Its format is the machine's own, so only an array of this machine's size can be read. */
static bool is_long_double(const struct dtype *dtype)
{
    return dtype->id == DTYPE_OTHER && strncmp(dtype->descr, "'<f", 3) == 0 &&
           dtype->block_bytes == sizeof(long double);
}

enum value_kind value_kind_of(const struct dtype *dtype)
{
    enum dtype_id id = dtype->id;
    if (id == DTYPE_COMPLEX32 || id == DTYPE_COMPLEX64 || id == DTYPE_COMPLEX128)
        return VALUE_COMPLEX;
    if (id >= DTYPE_BOOL && id <= DTYPE_UINT64)
        return VALUE_INTEGER;
    bool real = (id >= DTYPE_FLOAT16 && id <= DTYPE_FLOAT64) || is_long_double(dtype);
    return real || dtype_widens(dtype) ? VALUE_REAL : VALUE_OTHER;
}

int values_open_native(npyfs_tensor *tensor, bool fortran, npyfs_tensor **out_native)
{
    const struct layout *stored = &tensor->layout;
    const struct dtype *dtype = stored->dtype;
    if (dtype->id != DTYPE_OTHER)
        dtype = dtype_of(dtype_widens(dtype) ? DTYPE_FLOAT32 : dtype->id);
    struct layout layout;
    int rc = layout_init(&layout, dtype, stored->rank, stored->shape, fortran);
    return rc < 0 ? rc : convert_tensor(tensor, &layout, out_native);
}

void values_decode(enum dtype_id id, const void *restrict elements, size_t count,
                   double *restrict out)
{
#define DECODE(type, parts, expression)                                                            \
    for (size_t i = 0; i < (parts)*count; i++) {                                                   \
        type x = ((const type *)elements)[i];                                                      \
        out[i] = (double)(expression);                                                             \
    }                                                                                              \
    break

    switch (id) {
        /* clang-format off */
    case DTYPE_BOOL:       DECODE(uint8_t, 1, x != 0);
    case DTYPE_INT8:       DECODE(int8_t, 1, x);
    case DTYPE_INT16:      DECODE(int16_t, 1, x);
    case DTYPE_INT32:      DECODE(int32_t, 1, x);
    case DTYPE_INT64:      DECODE(int64_t, 1, x);
    case DTYPE_UINT8:      DECODE(uint8_t, 1, x);
    case DTYPE_UINT16:     DECODE(uint16_t, 1, x);
    case DTYPE_UINT32:     DECODE(uint32_t, 1, x);
    case DTYPE_UINT64:     DECODE(uint64_t, 1, x);
    case DTYPE_FLOAT16:    DECODE(uint16_t, 1, half_to_float(x));
    case DTYPE_FLOAT32:    DECODE(float, 1, x);
    case DTYPE_FLOAT64:    DECODE(double, 1, x);
    case DTYPE_COMPLEX32:  DECODE(uint16_t, 2, half_to_float(x));
    case DTYPE_COMPLEX64:  DECODE(float, 2, x);
    case DTYPE_COMPLEX128: DECODE(double, 2, x);
    default:               DECODE(long double, 1, x);
        /* clang-format on */
    }
#undef DECODE
}

void values_decode_reals(const struct dtype *dtype, const void *elements, size_t count, double *out)
{
    if (value_kind_of(dtype) != VALUE_COMPLEX) {
        values_decode(dtype->id, elements, count, out);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        double z[2];
        values_decode(dtype->id, (const char *)elements + i * dtype->block_bytes, 1, z);
        /* hypot() would let an infinite part hide a NaN. */
        out[i] = isnan(z[0]) || isnan(z[1]) ? NAN : hypot(z[0], z[1]);
    }
}

struct exact value_exact(const struct dtype *dtype, const void *elements, size_t index)
{
    if (dtype->id == DTYPE_INT64)
        return (struct exact){(long double)((const int64_t *)elements)[index], 0};
    if (dtype->id == DTYPE_UINT64)
        return (struct exact){(long double)((const uint64_t *)elements)[index], 0};
    if (dtype->id == DTYPE_OTHER)
        return (struct exact){((const long double *)elements)[index], 0};
    double parts[2] = {0};
    values_decode(dtype->id, (const char *)elements + index * dtype->block_bytes, 1, parts);
    return (struct exact){parts[0], parts[1]};
}

struct doubles {
    npyfs_tensor tensor;
    npyfs_tensor *native;
};

static int read_doubles(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    npyfs_tensor *native = CONTAINER_OF(tensor, struct doubles, tensor)->native;
    const struct dtype *dtype = native->layout.dtype;
    uint64_t first = offset / sizeof(double), end = (offset + size - 1) / sizeof(double) + 1;
    size_t most = min_u64(ITEMS_PER_READ, end - first), skip = offset % sizeof(double);
    char *elements = malloc(most * dtype->block_bytes);
    double *values = malloc(most * sizeof *values);
    int rc = elements && values ? 0 : error_no_memory();
    for (size_t done = 0; rc == 0 && done < size; first += most, skip = 0) {
        size_t count = min_u64(most, end - first);
        rc = npyfs_tensor_read(native, first * dtype->block_bytes, elements,
                               count * dtype->block_bytes);
        if (rc < 0)
            break;
        values_decode_reals(dtype, elements, count, values);
        size_t made = min_u64(size - done, count * sizeof *values - skip);
        memcpy((char *)buffer + done, (char *)values + skip, made);
        done += made;
    }
    free(values);
    free(elements);
    return rc;
}

static void destroy_doubles(npyfs_tensor *tensor)
{
    struct doubles *self = CONTAINER_OF(tensor, struct doubles, tensor);
    npyfs_tensor_release(self->native);
    free(self);
}

int values_as_doubles(npyfs_tensor *tensor, bool fortran, npyfs_tensor **out_doubles)
{
    static const struct tensor_ops ops = {.read = read_doubles, .destroy = destroy_doubles};
    *out_doubles = NULL;
    const struct layout *stored = &tensor->layout;
    if (value_kind_of(stored->dtype) == VALUE_OTHER)
        return error_set(EINVAL, "found %s, expected numbers", layout_describe(stored).text);
    struct layout layout;
    int rc = layout_init(&layout, dtype_of(DTYPE_FLOAT64), stored->rank, stored->shape, fortran);
    if (rc < 0)
        return rc;
    struct doubles *self = malloc(sizeof *self);
    rc = self ? values_open_native(tensor, fortran, &self->native) : error_no_memory();
    if (rc < 0) {
        free(self);
        return rc;
    }
    tensor_init(&self->tensor, &ops, &layout);
    *out_doubles = &self->tensor;
    return 0;
}
