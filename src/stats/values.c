#include "stats/values.h"

#include "base/error.h"
#include "base/util.h"
#include "tensor/convert.h"
#include "tensor/widen.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define ITEMS_PER_READ (32 * BATCH_SIZE)
#define WIDEST_NUMBER 16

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

static inline float half_to_float(uint16_t half)
{
    /* Scaling rebiases the exponent, and also makes a subnormal number normal. */
    uint32_t bits = (uint32_t)(half & 0x7fff) << 13;
    float magnitude;
    memcpy(&magnitude, &bits, sizeof magnitude);
    magnitude = bits < 0x0f800000 ? magnitude * 0x1p112f : bits == 0x0f800000 ? INFINITY : NAN;
    return half & 0x8000 ? -magnitude : magnitude;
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

static void decode_reals(const struct dtype *dtype, const void *elements, size_t count, double *out)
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

static int scan_native(npyfs_tensor *native, const struct dtype *stored, char *buffer,
                       batch_fn *visit, void *context, advance_fn *advance)
{
    const struct dtype *dtype = native->layout.dtype;
    size_t item_size = dtype->block_bytes;
    struct batch batch;
    for (uint64_t first = 0; first < native->layout.items; first += ITEMS_PER_READ) {
        size_t count = min_u64(ITEMS_PER_READ, native->layout.items - first);
        int rc = npyfs_tensor_read(native, first * item_size, buffer, count * item_size);
        if (rc < 0)
            return rc;
        for (size_t at = 0; at < count; at += BATCH_SIZE) {
            batch.first = first + at;
            batch.count = min_u64(BATCH_SIZE, count - at);
            batch.elements = buffer + at * item_size;
            decode_reals(dtype, batch.elements, batch.count, batch.values);
            visit(context, &batch);
        }
        if (advance && (rc = advance(count / stored->block_items * stored->block_bytes)) < 0)
            return rc;
    }
    return 0;
}

int values_scan(npyfs_tensor *tensor, batch_fn *visit, void *context, advance_fn *advance)
{
    npyfs_tensor *native = NULL;
    char *buffer = malloc(min_u64(ITEMS_PER_READ, tensor->layout.items + 1) * WIDEST_NUMBER);
    int rc =
        buffer ? values_open_native(tensor, tensor->layout.fortran, &native) : error_no_memory();
    if (rc == 0)
        rc = scan_native(native, tensor->layout.dtype, buffer, visit, context, advance);
    npyfs_tensor_release(native);
    free(buffer);
    return rc;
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
        decode_reals(dtype, elements, count, values);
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
