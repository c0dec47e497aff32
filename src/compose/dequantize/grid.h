/*
 * A grid gives a number to each element of a stack of matrices: its code, or the scale, zero point
 * or bias of the block that it lies in. Its tensor stores those numbers as lines of fields.
 */
#ifndef COMPOSE_DEQUANTIZE_GRID_H
#define COMPOSE_DEQUANTIZE_GRID_H

#include "tensor/tensor.h"

/* The most numbers that one call reads. */
#define GRID_MAX_COUNT 4096

/* How fields of up to eight bits lie in the tensor. They run on from one word into the next. */
enum packing {
    /* A line holds one row, low bits first. */
    PACKED_ALONG,
    /* The same for four bits, but the high half of a byte comes first. */
    PACKED_ALONG_HIGH_FIRST,
    /* Each item of a line holds several rows of one column, low bits first. */
    PACKED_DOWN,
    /* The same for eight rows of four bits, in the order 0, 2, 4, 6, 1, 3, 5, 7. */
    PACKED_DOWN_INTERLEAVED,
};

struct grid {
    /* NULL for a grid that does not apply. */
    npyfs_tensor *tensor;
    /* Of a field. Past eight, the fields are the tensor's own items. */
    unsigned bits;
    enum packing packing;
    uint64_t line_size; /* in bytes */
    /* Every `matrix_rows` rows begin anew, `matrix_lines` further on. */
    uint64_t matrix_rows, matrix_lines;
    /* How many rows and columns share a number. */
    uint64_t block_rows, block_columns;
    /* What each field of up to eight bits stands for. */
    float values[256];
};

/*
 * Takes a reference to a tensor that is not empty, and makes a grid of its items, with blocks of
 * one element. False if it cannot read them as numbers, so that the fields have yet to be set.
 */
bool grid_init(struct grid *grid, npyfs_tensor *tensor);
void grid_deinit(struct grid *grid);

/* Makes the fields integers of that many bits, which stand for themselves plus `offset`. */
void grid_set_integers(struct grid *grid, unsigned bits, int offset);

/* Makes the fields floats of a type that takes one byte, of which `bits` count. */
void grid_set_floats(struct grid *grid, unsigned bits, enum dtype_id type);

/* Makes each of the tensor's items, whatever its shape, the number of `rows` whole rows. */
void grid_set_runs(struct grid *grid, uint64_t rows);

/* Swaps the rows and columns of the stored matrices, which have that shape. */
int grid_transpose(struct grid *grid, uint64_t rows, uint64_t columns);

/* What one reader has of a grid's tensor. Set both sizes to 0 at first. */
struct grid_cursor {
    /* A field that runs on into the next line needs the second. */
    struct grid_window {
        uint64_t offset, size;
        uint8_t bytes[GRID_MAX_COUNT * sizeof(float) * 2 + 1];
    } windows[2];
};

/* Reads the numbers of `count` blocks, from the block `first` on, for a row of the whole stack. */
int grid_read(const struct grid *grid, struct grid_cursor *cursor, uint64_t row, uint64_t first,
              size_t count, float *out_numbers);

#endif
