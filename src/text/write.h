/* A tensor as lines of text, made a piece at a time. See npyfs-views(7). */
#ifndef TEXT_WRITE_H
#define TEXT_WRITE_H

#include "tensor/tensor.h"
#include "text/fields.h"

/* Immutable once made, so threads may share it. */
struct text_writer {
    /* The values in C order, widened, and little-endian unless they are records or strings. */
    npyfs_tensor *values;
    struct fields fields;
    char separator;
    uint64_t items_per_line;
    uint64_t items_per_piece;
    uint64_t piece_count; /* at least 1 */
};

/*
 * `separator` is ' ' or ','. -EINVAL for blocks that have no decoder. After a failure it still
 * needs text_writer_deinit().
 */
int text_writer_init(struct text_writer *writer, npyfs_tensor *tensor, char separator);
void text_writer_deinit(struct text_writer *writer);

/* Adds one piece, of some hundred KiB at most unless a single item is longer. */
int text_writer_add_piece(const struct text_writer *writer, uint64_t piece, struct text *text);

#endif
