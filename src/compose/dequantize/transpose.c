#include "compose/dequantize/transpose.h"

#include "base/error.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

#define PANEL_SIZE (4 * MIB)
#define PANEL_MAX_LINES 4096
/* Holds several of the source's rows, as far as a panel needs them. */
#define TILE_SIZE (64 * KIB)

/* Consecutive lines of one transposed matrix: a range of the result's bytes. */
struct panel {
    uint64_t offset, size;
    uint8_t tile[TILE_SIZE];
    uint8_t bytes[];
};

struct transposed {
    npyfs_tensor tensor;
    npyfs_tensor *source;
    uint64_t rows, columns, item_size; /* of the source */
    uint64_t panel_lines;
    /* A reader takes it for the time of its read, so no lock is needed. */
    _Atomic(struct panel *) spare;
};

static inline void turn_tile(const uint8_t *tile, uint64_t rows, uint64_t columns, size_t item_size,
                             uint8_t *out, uint64_t line_size)
{
    for (uint64_t column = 0; column < columns; column++, out += line_size)
        for (uint64_t row = 0; row < rows; row++)
            memcpy(out + row * item_size, tile + (row * columns + column) * item_size, item_size);
}

/* Reads `width` bytes of each of `rows` rows. */
static int read_tile(const struct transposed *self, uint64_t offset, uint64_t rows, uint64_t width,
                     uint8_t *tile)
{
    uint64_t row_size = self->columns * self->item_size;
    if (width == row_size)
        return npyfs_tensor_read(self->source, offset, tile, rows * width);
    int rc = 0;
    for (uint64_t row = 0; rc == 0 && row < rows; row++)
        rc = npyfs_tensor_read(self->source, offset + row * row_size, tile + row * width, width);
    return rc;
}

/* Fills the panel with the lines around a byte of the result. */
static int fill_panel(const struct transposed *self, uint64_t offset, struct panel *panel)
{
    uint64_t line_size = self->rows * self->item_size, row_size = self->columns * self->item_size;
    uint64_t matrix = offset - offset % (line_size * self->columns);
    uint64_t first = (offset - matrix) / line_size / self->panel_lines * self->panel_lines;
    uint64_t lines = min_u64(self->panel_lines, self->columns - first);
    uint64_t width = lines * self->item_size;

    panel->size = 0;
    for (uint64_t row = 0, rows; row < self->rows; row += rows) {
        rows = min_u64(TILE_SIZE / width, self->rows - row);
        int rc = read_tile(self, matrix + row * row_size + first * self->item_size, rows, width,
                           panel->tile);
        if (rc < 0)
            return rc;
        /* With a constant size, each copy is one instruction. */
        uint8_t *out = panel->bytes + row * self->item_size;
        if (self->item_size == 1)
            turn_tile(panel->tile, rows, lines, 1, out, line_size);
        else if (self->item_size == 2)
            turn_tile(panel->tile, rows, lines, 2, out, line_size);
        else
            turn_tile(panel->tile, rows, lines, 4, out, line_size);
    }
    panel->offset = matrix + first * line_size;
    panel->size = lines * line_size;
    return 0;
}

static int read_transposed(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    struct transposed *self = CONTAINER_OF(tensor, struct transposed, tensor);
    struct panel *panel = atomic_exchange(&self->spare, NULL);
    if (!panel) {
        panel = malloc(sizeof *panel + self->panel_lines * self->rows * self->item_size);
        if (!panel)
            return error_no_memory();
        panel->offset = panel->size = 0;
    }
    int rc = 0;
    for (uint64_t at = offset, end = offset + size, count; at < end; at += count) {
        if (at - panel->offset >= panel->size && (rc = fill_panel(self, at, panel)) < 0)
            break;
        count = min_u64(end, panel->offset + panel->size) - at;
        memcpy((char *)buffer + (at - offset), panel->bytes + (at - panel->offset), count);
    }
    free(atomic_exchange(&self->spare, panel));
    return rc;
}

static void destroy_transposed(npyfs_tensor *tensor)
{
    struct transposed *self = CONTAINER_OF(tensor, struct transposed, tensor);
    npyfs_tensor_release(self->source);
    free(atomic_load(&self->spare));
    free(self);
}

static const struct tensor_ops transposed_ops = {.read = read_transposed,
                                                 .destroy = destroy_transposed};

int transpose_tensor(npyfs_tensor *source, uint64_t rows, uint64_t columns,
                     npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    const struct dtype *dtype = source->layout.dtype;
    int64_t shape[] = {(int64_t)(source->layout.items / rows / columns), (int64_t)columns,
                       (int64_t)rows};
    struct layout layout;
    int rc = layout_init(&layout, dtype, COUNT_OF(shape), shape, false);
    if (rc < 0)
        return rc;
    struct transposed *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    tensor_init(&self->tensor, &transposed_ops, &layout);
    self->source = npyfs_tensor_retain(source);
    self->rows = rows;
    self->columns = columns;
    self->item_size = dtype->block_bytes;
    self->panel_lines = min_u64(max_u64(PANEL_SIZE / (rows * self->item_size), 1),
                                min_u64(columns, PANEL_MAX_LINES));
    *out_tensor = &self->tensor;
    return 0;
}
