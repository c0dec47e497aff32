/* ggml's types, and tensors of them in either byte order. */
#include "base/util.h"
#include "stores/damage.h"
#include "stores/gguf.h"
#include "tensor/tensor.h"

#include <stdlib.h>
#include <string.h>

/* The 16-bit fields of a block, which a big-endian file holds swapped. */
struct wide_fields {
    uint8_t offset, count;
};

struct ggml_type {
    enum dtype_id id;
    bool swappable; /* a big-endian block is known to differ in `fields` alone */
    struct wide_fields fields;
};

/* By their numbers in the file. The gaps are retired types. */
static const struct ggml_type ggml_types[] = {
    [0] = {.id = DTYPE_FLOAT32},
    [1] = {.id = DTYPE_FLOAT16},
    [2] = {DTYPE_Q4_0, true, {0, 1}},
    [3] = {DTYPE_Q4_1, true, {0, 2}},
    [6] = {.id = DTYPE_Q5_0},
    [7] = {.id = DTYPE_Q5_1},
    [8] = {DTYPE_Q8_0, true, {0, 1}},
    [9] = {DTYPE_Q8_1, true, {0, 2}},
    [10] = {DTYPE_Q2_K, true, {80, 2}},
    [11] = {DTYPE_Q3_K, true, {108, 1}},
    [12] = {DTYPE_Q4_K, true, {0, 2}},
    [13] = {DTYPE_Q5_K, true, {0, 2}},
    [14] = {DTYPE_Q6_K, true, {208, 1}},
    [15] = {.id = DTYPE_Q8_K},
    [16] = {.id = DTYPE_IQ2_XXS},
    [17] = {.id = DTYPE_IQ2_XS},
    [18] = {.id = DTYPE_IQ3_XXS},
    [19] = {.id = DTYPE_IQ1_S},
    [20] = {DTYPE_IQ4_NL, true, {0, 1}},
    [21] = {.id = DTYPE_IQ3_S},
    [22] = {.id = DTYPE_IQ2_S},
    [23] = {DTYPE_IQ4_XS, true, {0, 2}},
    [24] = {.id = DTYPE_INT8},
    [25] = {.id = DTYPE_INT16},
    [26] = {.id = DTYPE_INT32},
    [27] = {.id = DTYPE_INT64},
    [28] = {.id = DTYPE_FLOAT64},
    [29] = {.id = DTYPE_IQ1_M},
    [30] = {DTYPE_BFLOAT16, true, {0, 1}},
    [34] = {DTYPE_TQ1_0, true, {52, 1}},
    [35] = {DTYPE_TQ2_0, true, {64, 1}},
    [39] = {DTYPE_MXFP4, true, {0, 0}},
    [40] = {DTYPE_NVFP4, true, {0, 0}},
    [41] = {DTYPE_Q1_0, true, {0, 1}},
    [42] = {DTYPE_Q2_0, true, {0, 1}},
};

int gguf_type_number(enum dtype_id id)
{
    for (size_t number = 0; id != DTYPE_OTHER && number < COUNT_OF(ggml_types); number++) {
        if (ggml_types[number].id == id)
            return (int)number;
    }
    return -1;
}

/* Big-endian blocks, which read as the little-endian ones that every other layer knows. */
struct swapped_tensor {
    npyfs_tensor tensor;
    struct input *input;
    uint64_t offset;
    struct wide_fields fields;
};

static void swap_fields(uint8_t *blocks, size_t size, size_t block_bytes, struct wide_fields fields)
{
    for (size_t block = 0; block < size; block += block_bytes) {
        uint8_t *field = blocks + block + fields.offset;
        for (unsigned i = 0; i < fields.count; i++, field += 2) {
            uint8_t first = field[0];
            field[0] = field[1];
            field[1] = first;
        }
    }
}

static int read_swapped(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    const struct swapped_tensor *self = CONTAINER_OF(tensor, struct swapped_tensor, tensor);
    size_t block_bytes = tensor->layout.dtype->block_bytes;
    uint8_t blocks[16384];
    for (size_t done = 0; done < size;) {
        size_t skipped = (offset + done) % block_bytes;
        uint64_t start = offset + done - skipped;
        size_t chunk = min_u64(sizeof blocks, skipped + size - done + block_bytes - 1);
        chunk -= chunk % block_bytes;
        int rc = input_read(self->input, self->offset + start, blocks, chunk);
        if (rc < 0)
            return rc;
        swap_fields(blocks, chunk, block_bytes, self->fields);

        size_t wanted = min_u64(chunk - skipped, size - done);
        memcpy((uint8_t *)buffer + done, blocks + skipped, wanted);
        done += wanted;
    }
    return 0;
}

static void destroy_swapped(npyfs_tensor *tensor)
{
    struct swapped_tensor *self = CONTAINER_OF(tensor, struct swapped_tensor, tensor);
    input_release(self->input);
    free(self);
}

static int open_swapped(const struct index_item *item, npyfs_tensor **out_tensor)
{
    static const struct tensor_ops ops = {.read = read_swapped, .destroy = destroy_swapped};
    struct swapped_tensor *self = malloc(sizeof *self);
    if (!self)
        return error_no_memory();
    tensor_init(&self->tensor, &ops, item->layout);
    self->input = input_retain(item->input);
    self->offset = item->offset;
    self->fields = *(const struct wide_fields *)item->extra;
    *out_tensor = &self->tensor;
    return 0;
}

static int place(const struct input *input, uint64_t data_offset, const struct gguf_record *record,
                 const struct dtype *dtype, struct layout *layout, uint64_t *out_offset)
{
    int64_t row = record->rank > 0 ? record->shape[record->rank - 1] : 1;
    if (row % dtype->block_items != 0)
        return error_set(
            EINVAL, "found rows of %" PRId64 " elements, expected a multiple of %" PRIu32 " for %s",
            row, dtype->block_items, dtype->name);
    int rc = layout_init(layout, dtype, record->rank, record->shape, false);
    if (rc < 0)
        return rc;

    /* Where all tensors are empty, a writer may leave out the padding before them. */
    *out_offset = 0;
    if (layout->bytes == 0)
        return 0;
    uint64_t end;
    if (!checked_add(data_offset, record->offset, out_offset) ||
        !checked_add(*out_offset, layout->bytes, &end))
        return error_set(EINVAL, "found offset %" PRIu64 ", expected one within the file",
                         record->offset);
    return end > input->size ? error_cut_short(input, end) : 0;
}

int gguf_add_tensor(struct index *index, struct input *input, bool big_endian, uint64_t data_offset,
                    const struct gguf_record *record)
{
    struct layout layout;
    struct index_item item = {
        .name = record->name.data,
        .name_size = record->name.size,
        .layout = &layout,
        .input = input,
    };
    bool listed = record->type < COUNT_OF(ggml_types);
    if (!listed || ggml_types[record->type].id == DTYPE_OTHER) {
        index_skip(index, item.name, item.name_size, "found the %s ggml type %" PRIu32,
                   listed ? "retired" : "unknown", record->type);
        return 0;
    }

    const struct ggml_type *type = &ggml_types[record->type];
    const struct dtype *dtype = dtype_of(type->id);
    if (big_endian && dtype_is_numpy(dtype)) {
        dtype = dtype_big_endian_of(type->id);
    } else if (big_endian && type->swappable) {
        item.open = open_swapped;
        item.extra = &type->fields;
        item.extra_size = sizeof type->fields;
    } else if (big_endian) {
        index_skip(index, item.name, item.name_size,
                   "found big-endian %s, whose layout is not settled", dtype->name);
        return 0;
    }
    int rc = place(input, data_offset, record, dtype, &layout, &item.offset);
    return rc < 0 ? error_prefix(rc, "tensor %s", item.name) : index_add(index, &item);
}
