/* Every value passes through a double, which holds all of the sources exactly. */
#include "tensor/cast.h"

#include "base/bytes.h"
#include "base/error.h"
#include "base/util.h"
#include "tensor/convert.h"
#include "tensor/half.h"
#include "tensor/widen.h"

#include <math.h>
#include <stdlib.h>

#define BATCH 1024

struct cast {
    npyfs_tensor tensor;
    /* Little-endian float16, float32 or float64. */
    npyfs_tensor *source;
    _Atomic uint64_t *overflows;
};

union batch {
    uint8_t bytes[BATCH * sizeof(double)];
    uint16_t halves[BATCH];
    float floats[BATCH];
    double doubles[BATCH];
};

static bool is_numpy_float(const struct dtype *dtype)
{
    return dtype->id >= DTYPE_FLOAT16 && dtype->id <= DTYPE_FLOAT64;
}

bool cast_reads(const struct dtype *dtype)
{
    return is_numpy_float(dtype) || dtype_widens(dtype);
}

bool cast_writes(const struct dtype *dtype)
{
    return is_numpy_float(dtype) || (narrow_kernel(dtype->id) && dtype->block_items == 1);
}

static float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint16_t to_half(float value)
{
    uint32_t bits = load_u32(&value), magnitude = bits & 0x7fffffff, code;
    if (magnitude >= 0x47800000) {
        code = isnan(value) ? 0x7e00 : 0x7c00;
    } else if (magnitude < 0x38800000) {
        /* Beside 0.5, the last place of a float32 is that of the smallest halves. */
        float sum = fabsf(value) + 0.5f;
        code = load_u32(&sum) - 0x3f000000;
    } else {
        code = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
    }
    return (uint16_t)((bits >> 16 & 0x8000) | code);
}

/* An inexact result is made odd, so that rounding it again gives what one rounding would. */
static float round_to_odd(double value)
{
    float near = (float)value;
    if (near == value || isnan(value))
        return near;
    uint32_t bits = load_u32(&near);
    return float_of((fabsf(near) > fabs(value) ? bits - 1 : bits) | 1);
}

static void decode(enum dtype_id id, const union batch *in, size_t count, double *out)
{
    union batch widened;
    if (id == DTYPE_FLOAT64) {
        memcpy(out, in, count * sizeof *out);
        return;
    }
    if (id == DTYPE_FLOAT16) {
        for (size_t i = 0; i < count; i++)
            out[i] = half_to_float(in->halves[i]);
        return;
    }
    if (id != DTYPE_FLOAT32) {
        widen_kernel(id)(in, count, &widened);
        in = &widened;
    }
    for (size_t i = 0; i < count; i++)
        out[i] = in->floats[i];
}

static void encode(enum dtype_id id, const double *in, size_t count, union batch *out)
{
    if (id == DTYPE_FLOAT64) {
        memcpy(out, in, count * sizeof *in);
    } else if (id == DTYPE_FLOAT32) {
        for (size_t i = 0; i < count; i++)
            out->floats[i] = (float)in[i];
    } else if (id == DTYPE_FLOAT16) {
        for (size_t i = 0; i < count; i++)
            out->halves[i] = to_half(round_to_odd(in[i]));
    } else {
        float floats[BATCH];
        for (size_t i = 0; i < count; i++)
            floats[i] = round_to_odd(in[i]);
        narrow_kernel(id)(floats, count, out);
    }
}

static uint64_t count_overflows(enum dtype_id id, const double *before, const union batch *after,
                                size_t count)
{
    double values[BATCH];
    decode(id, after, count, values);
    uint64_t found = 0;
    for (size_t i = 0; i < count; i++)
        found += isfinite(before[i]) && !isfinite(values[i]);
    return found;
}

static double round_value(double value, enum dtype_id id, union batch *out_code)
{
    double rounded;
    encode(id, &value, 1, out_code);
    decode(id, out_code, 1, &rounded);
    return rounded;
}

bool cast_value(double value, const struct dtype *to, void *out)
{
    union batch code;
    double rounded = round_value(value, to->id, &code);
    memcpy(out, code.bytes, to->block_bytes);
    if (!isfinite(value))
        return isnan(value) ? isnan(rounded) : rounded == value;
    /*
     * The narrowest types stop at their largest value, which is 6 or more. Half of the value shows
     * where it would have gone.
     */
    bool saturated = to->block_bytes == 1 && fabs(value) > 6 &&
                     2 * fabs(round_value(value / 2, to->id, &code)) > fabs(rounded);
    return isfinite(rounded) && !saturated;
}

static int read_cast(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    const struct cast *self = CONTAINER_OF(tensor, struct cast, tensor);
    const struct dtype *from = self->source->layout.dtype, *to = tensor->layout.dtype;
    union batch batch;
    double values[BATCH];
    for (size_t done = 0; done < size;) {
        uint64_t first = (offset + done) / to->block_bytes;
        size_t skipped = (offset + done) % to->block_bytes;
        size_t wanted = min_u64(size - done, BATCH * to->block_bytes - skipped);
        size_t count = (skipped + wanted + to->block_bytes - 1) / to->block_bytes;
        int rc = npyfs_tensor_read(self->source, first * from->block_bytes, &batch,
                                   count * from->block_bytes);
        if (rc < 0)
            return rc;
        decode(from->id, &batch, count, values);
        encode(to->id, values, count, &batch);
        if (self->overflows)
            *self->overflows += count_overflows(to->id, values, &batch, count);
        memcpy((uint8_t *)buffer + done, batch.bytes + skipped, wanted);
        done += wanted;
    }
    return 0;
}

static void destroy_cast(npyfs_tensor *tensor)
{
    struct cast *self = CONTAINER_OF(tensor, struct cast, tensor);
    npyfs_tensor_release(self->source);
    free(self);
}

static int retype(npyfs_tensor *source, enum dtype_id id, struct layout *out_layout)
{
    const struct layout *from = &source->layout;
    return layout_init(out_layout, dtype_of(id), from->rank, from->shape, from->fortran);
}

int cast_tensor(npyfs_tensor *source, const struct dtype *to, _Atomic uint64_t *overflows,
                npyfs_tensor **out_tensor)
{
    static const struct tensor_ops ops = {.read = read_cast, .destroy = destroy_cast};
    *out_tensor = NULL;
    const struct dtype *from = source->layout.dtype;
    if (!cast_reads(from) || !cast_writes(to))
        return error_set(EINVAL, "cannot round %s to %s", dtype_label(from), dtype_label(to));

    struct layout layout, native;
    int rc = retype(source, to->id, &layout);
    if (rc == 0)
        rc = retype(source, dtype_is_numpy(from) ? from->id : DTYPE_FLOAT32, &native);
    if (rc != 0)
        return rc;
    if (from->id == to->id || native.dtype == layout.dtype)
        return convert_tensor(source, &layout, out_tensor);

    struct cast *self = malloc(sizeof *self);
    rc = self ? convert_tensor(source, &native, &self->source) : error_no_memory();
    if (rc < 0) {
        free(self);
        return rc;
    }
    tensor_init(&self->tensor, &ops, &layout);
    self->overflows = overflows;
    *out_tensor = &self->tensor;
    return 0;
}
