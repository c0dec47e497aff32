#include "compose/dequantize/grid.h"

#include "base/bytes.h"
#include "base/util.h"
#include "compose/dequantize/transpose.h"
#include "tensor/half.h"
#include "tensor/widen.h"

/* Lines and matrices are the last one and two axes. */
static void measure(struct grid *grid)
{
    const struct layout *layout = &grid->tensor->layout;
    uint64_t columns = layout->rank > 0 ? (uint64_t)layout->shape[layout->rank - 1] : 1;
    grid->line_size = layout->bytes / (layout->items / columns);
    grid->matrix_lines = layout->rank > 1 ? (uint64_t)layout->shape[layout->rank - 2] : 1;
    grid->matrix_rows = grid->matrix_lines;
}

bool grid_init(struct grid *grid, npyfs_tensor *tensor)
{
    const struct dtype *dtype = tensor->layout.dtype;
    *grid =
        (struct grid){.tensor = npyfs_tensor_retain(tensor), .block_rows = 1, .block_columns = 1};
    measure(grid);
    if (dtype->big_endian)
        return false;
    switch (dtype->id) {
    case DTYPE_FLOAT16:
    case DTYPE_BFLOAT16:
    case DTYPE_FLOAT32:
    case DTYPE_INT32:
        grid->bits = (unsigned)dtype->block_bytes * 8;
        return true;
    case DTYPE_UINT8:
    case DTYPE_INT8:
        grid_set_integers(grid, 8, 0);
        for (unsigned code = 128; dtype->id == DTYPE_INT8 && code < 256; code++)
            grid->values[code] -= 256;
        return true;
    default:
        if (dtype->block_items != 1 || dtype->block_bytes != 1 || !dtype_widens(dtype))
            return false;
        grid_set_floats(grid, 8, dtype->id);
        return true;
    }
}

void grid_deinit(struct grid *grid)
{
    npyfs_tensor_release(grid->tensor);
    grid->tensor = NULL;
}

void grid_set_integers(struct grid *grid, unsigned bits, int offset)
{
    grid->bits = bits;
    for (int code = 0; code < 1 << bits; code++)
        grid->values[code] = (float)(code + offset);
}

void grid_set_floats(struct grid *grid, unsigned bits, enum dtype_id type)
{
    uint8_t codes[256];
    for (unsigned code = 0; code < 256; code++)
        codes[code] = (uint8_t)code;
    grid->bits = bits;
    widen_kernel(type)(codes, (size_t)1 << bits, grid->values);
}

void grid_set_runs(struct grid *grid, uint64_t rows)
{
    grid->line_size = grid->tensor->layout.dtype->block_bytes;
    grid->block_rows = rows;
    grid->block_columns = grid->matrix_rows = UINT64_MAX;
}

int grid_transpose(struct grid *grid, uint64_t rows, uint64_t columns)
{
    npyfs_tensor *transposed;
    int rc = transpose_tensor(grid->tensor, rows, columns, &transposed);
    if (rc < 0)
        return rc;
    npyfs_tensor_release(grid->tensor);
    grid->tensor = transposed;
    measure(grid);
    return 0;
}

/* Points at a range of the tensor, with one more byte behind it. The next rows come along. */
static int look(const struct grid *grid, struct grid_window *window, uint64_t offset, uint64_t size,
                const uint8_t **out_bytes)
{
    if (offset < window->offset || !range_fits(offset - window->offset, size, window->size)) {
        int rc = tensor_check_range(grid->tensor, offset, size);
        if (rc < 0)
            return rc;
        uint64_t room = min_u64(sizeof window->bytes - 1, grid->tensor->layout.bytes - offset);
        window->size = 0;
        rc = npyfs_tensor_read(grid->tensor, offset, window->bytes, room);
        if (rc < 0)
            return rc;
        window->offset = offset;
        window->size = room;
        window->bytes[room] = 0;
    }
    *out_bytes = window->bytes + (offset - window->offset);
    return 0;
}

static void read_items(enum dtype_id type, const uint8_t *bytes, size_t count, float *out)
{
    if (type == DTYPE_FLOAT32)
        memcpy(out, bytes, count * sizeof *out);
    else if (type == DTYPE_BFLOAT16)
        widen_kernel(type)(bytes, count, out);
    else if (type == DTYPE_FLOAT16)
        for (size_t i = 0; i < count; i++)
            out[i] = half_to_float(load_u16(bytes + 2 * i));
    else
        for (size_t i = 0; i < count; i++)
            out[i] = (float)(int32_t)load_u32(bytes + 4 * i);
}

/* Reads fields that begin `step` bits apart. `flip` is 4 to swap the halves of each byte. */
static inline void read_fields(const struct grid *grid, const uint8_t *bytes, size_t bit,
                               size_t step, size_t flip, size_t count, float *restrict out)
{
    unsigned mask = (1u << grid->bits) - 1;
    for (size_t i = 0; i < count; i++, bit += step)
        out[i] = grid->values[(unsigned)load_u16(bytes + bit / 8) >> ((bit % 8) ^ flip) & mask];
}

static int read_along(const struct grid *grid, struct grid_cursor *cursor, uint64_t line,
                      uint64_t first, size_t count, float *out)
{
    /* Eight fields are whole bytes. Counting in those keeps a long line from overflowing. */
    uint64_t offset = line * grid->line_size + first / 8 * grid->bits + first % 8 * grid->bits / 8;
    size_t bit = first % 8 * grid->bits % 8;
    const uint8_t *bytes;
    int rc = look(grid, &cursor->windows[0], offset, (bit + count * grid->bits + 7) / 8, &bytes);
    if (rc < 0)
        return rc;
    if (grid->bits > 8)
        read_items(grid->tensor->layout.dtype->id, bytes, count, out);
    else if (grid->bits == 8)
        read_fields(grid, bytes, 0, 8, 0, count, out);
    else
        read_fields(grid, bytes, bit, grid->bits, grid->packing == PACKED_ALONG_HIGH_FIRST ? 4 : 0,
                    count, out);
    return 0;
}

static int read_down(const struct grid *grid, struct grid_cursor *cursor, uint64_t top,
                     uint64_t row, uint64_t first, size_t count, float *out)
{
    if (grid->packing == PACKED_DOWN_INTERLEAVED)
        row = row / 8 * 8 + row % 2 * 4 + row % 8 / 2;
    size_t word = grid->tensor->layout.dtype->block_bytes, bit = row * grid->bits % (8 * word);
    uint64_t offset = (top + row * grid->bits / (8 * word)) * grid->line_size + first * word;
    const uint8_t *low, *high;
    int rc = look(grid, &cursor->windows[0], offset, count * word, &low);
    if (rc < 0)
        return rc;
    if (bit + grid->bits <= 8 * word) {
        read_fields(grid, low, bit, 8 * word, 0, count, out);
        return 0;
    }

    /* The field begins in the last byte of one word, and ends in the first of the word below. */
    rc = look(grid, &cursor->windows[1], offset + grid->line_size, count * word, &high);
    for (size_t i = 0; rc == 0 && i < count; i++) {
        unsigned pair = low[i * word + word - 1] | (unsigned)high[i * word] << 8;
        out[i] = grid->values[pair >> bit % 8 & ((1u << grid->bits) - 1)];
    }
    return rc;
}

int grid_read(const struct grid *grid, struct grid_cursor *cursor, uint64_t row, uint64_t first,
              size_t count, float *out_numbers)
{
    uint64_t top = row / grid->matrix_rows * grid->matrix_lines;
    row = row % grid->matrix_rows / grid->block_rows;
    if (grid->packing == PACKED_DOWN || grid->packing == PACKED_DOWN_INTERLEAVED)
        return read_down(grid, cursor, top, row, first, count, out_numbers);
    return read_along(grid, cursor, top + row, first, count, out_numbers);
}
