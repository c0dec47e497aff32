/* The values at the corners of a tensor, and positions within it. */
#ifndef EXPORT_CORNERS_H
#define EXPORT_CORNERS_H

#include "export/element.h"

/* The most rows and columns that are shown at each end. */
#define CORNER_EDGE 3

/* The first and last few of some indices. */
struct ends {
    size_t count;
    /* Some are left out, in the middle. */
    bool gap;
    uint64_t indices[2 * CORNER_EDGE + 1];
};

/* False for a tensor that is empty, or whose blocks have no decoder. */
bool has_corners(const struct layout *layout);

/* A tensor's columns are its last axis, and its rows all the others. It has to have corners. */
struct ends corner_rows(const struct layout *layout);
struct ends corner_columns(const struct layout *layout, size_t edge);

int text_add_corner(struct text *text, npyfs_tensor *tensor, uint64_t row, uint64_t column,
                    bool json);

/* These add a list as in "[2, 17]", with `more` before its closing bracket. */
void text_add_indices(struct text *text, const uint64_t *indices, size_t count, const char *more);
void text_add_row_position(struct text *text, const struct layout *layout, uint64_t row,
                           const char *more);

/* Adds the position of the element with an index in the tensor's own order. */
void text_add_position(struct text *text, const struct layout *layout, uint64_t index);

#endif
