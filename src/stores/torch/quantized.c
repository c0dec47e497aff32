#include "stores/torch/quantized.h"

#include "base/util.h"
#include "stats/values.h"
#include "tensor/float_mode.h"

#include <stdlib.h>
#include <string.h>

#define PIECE_ITEMS 1024

struct quantized {
    npyfs_tensor tensor;
    struct quantization quantization;
    /* As doubles in the whole shape and in C order. Per tensor there is only the first. */
    npyfs_tensor *operands[QUANTIZED_OPERANDS];
};

static size_t operand_count(const struct quantization *quantization)
{
    return quantization->per_tensor ? 1 : QUANTIZED_OPERANDS;
}

/* It rounds where PyTorch does, so that the bits are the same. */
static int dequantize(const struct quantized *self, uint64_t first, size_t count, float *out)
{
    const struct quantization *quantization = &self->quantization;
    double operands[QUANTIZED_OPERANDS][PIECE_ITEMS];
    for (size_t i = 0; i < operand_count(quantization); i++) {
        int rc = npyfs_tensor_read(self->operands[i], first * sizeof(double), operands[i],
                                   count * sizeof(double));
        if (rc < 0)
            return rc;
    }
    for (size_t i = 0; i < count; i++) {
        double integer = operands[QUANTIZED_INTEGERS][i];
        if (quantization->per_tensor)
            out[i] =
                (float)(integer - (double)quantization->zero_point) * (float)quantization->scale;
        else
            out[i] = (float)(((float)integer - (float)operands[QUANTIZED_ZERO_POINTS][i]) *
                             operands[QUANTIZED_SCALES][i]);
    }
    return 0;
}

static int read_quantized(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    const struct quantized *self = CONTAINER_OF(tensor, struct quantized, tensor);
    float values[PIECE_ITEMS];
    fenv_t mode = float_mode_reset();
    int rc = 0;
    for (size_t done = 0, length; rc == 0 && done < size; done += length) {
        size_t within = (offset + done) % sizeof *values;
        length = min_u64(size - done, sizeof values - within);
        size_t count = align_up(within + length, sizeof *values) / sizeof *values;
        rc = dequantize(self, (offset + done) / sizeof *values, count, values);
        if (rc == 0)
            memcpy((char *)buffer + done, (char *)values + within, length);
    }
    float_mode_restore(&mode);
    return rc;
}

static void destroy_quantized(npyfs_tensor *tensor)
{
    struct quantized *self = CONTAINER_OF(tensor, struct quantized, tensor);
    for (size_t i = 0; i < QUANTIZED_OPERANDS; i++)
        npyfs_tensor_release(self->operands[i]);
    free(self);
}

/* Repeats a vector across all the other axes. */
static void broadcast(struct view *vector, const struct layout *whole, size_t axis)
{
    int64_t stride = vector->strides[0];
    vector->rank = whole->rank;
    for (size_t i = 0; i < whole->rank; i++) {
        vector->shape[i] = whole->shape[i];
        vector->strides[i] = i == axis ? stride : 0;
    }
}

static int open_quantized(const struct index_item *item, npyfs_tensor **out_tensor)
{
    static const struct tensor_ops ops = {.read = read_quantized, .destroy = destroy_quantized};
    struct quantized *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    tensor_init(&self->tensor, &ops, item->layout);
    memcpy(&self->quantization, item->extra, sizeof self->quantization);
    const char *packed = (const char *)item->extra + sizeof self->quantization;

    int rc = 0;
    for (size_t i = 0; rc == 0 && i < operand_count(&self->quantization); i++) {
        struct view view;
        npyfs_tensor *stored = NULL;
        packed = view_unpack(packed, &view);
        if (i != QUANTIZED_INTEGERS)
            broadcast(&view, item->layout, self->quantization.axis);
        rc = view_to_tensor(&view, item->input, &stored);
        if (rc == 0)
            rc = values_as_doubles(stored, false, &self->operands[i]);
        npyfs_tensor_release(stored);
    }
    if (rc < 0)
        npyfs_tensor_release(&self->tensor);
    else
        *out_tensor = &self->tensor;
    return rc;
}

int quantized_describe(const struct quantization *quantization,
                       const struct view views[QUANTIZED_OPERANDS], struct found *found)
{
    const struct view *integers = &views[QUANTIZED_INTEGERS];
    text_add(&found->extra, quantization, sizeof *quantization);
    for (size_t i = 0; i < operand_count(quantization); i++) {
        bool fits =
            i == QUANTIZED_INTEGERS || (quantization->axis < integers->rank && views[i].rank == 1 &&
                                        views[i].shape[0] == integers->shape[quantization->axis] &&
                                        views[i].id <= DTYPE_FLOAT64);
        int rc =
            fits ? view_pack(&views[i], &found->extra)
                 : error_set(EIO, "damaged: expected a scale and a zero point for each channel");
        if (rc < 0)
            return rc;
    }
    found->open = open_quantized;
    return layout_init(&found->layout, dtype_of(DTYPE_FLOAT32), integers->rank, integers->shape,
                       false);
}
