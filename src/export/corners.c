#include "export/corners.h"

#include "tensor/widen.h"

#include <inttypes.h>

static struct ends ends_of(uint64_t total, size_t edge)
{
    struct ends ends = {.gap = total > 2 * edge + 1};
    ends.count = ends.gap ? 2 * edge : total;
    for (size_t i = 0; i < ends.count; i++)
        ends.indices[i] = i < edge ? i : total - ends.count + i;
    return ends;
}

static uint64_t row_size(const struct layout *layout)
{
    return layout->rank > 0 ? (uint64_t)layout->shape[layout->rank - 1] : 1;
}

bool has_corners(const struct layout *layout)
{
    return layout->items > 0 && (layout->dtype->block_items == 1 || dtype_widens(layout->dtype));
}

struct ends corner_rows(const struct layout *layout)
{
    return ends_of(layout->items / row_size(layout), CORNER_EDGE);
}

struct ends corner_columns(const struct layout *layout, size_t edge)
{
    return ends_of(row_size(layout), edge);
}

/* Splits an index over the first `rank` axes. */
static void unravel(const struct layout *layout, size_t rank, bool fortran, uint64_t index,
                    uint64_t *position)
{
    for (size_t i = 0; i < rank; i++) {
        size_t axis = fortran ? i : rank - 1 - i;
        position[axis] = index % (uint64_t)layout->shape[axis];
        index /= (uint64_t)layout->shape[axis];
    }
}

void text_add_indices(struct text *text, const uint64_t *indices, size_t count, const char *more)
{
    text_add_string(text, "[");
    for (size_t i = 0; i < count; i++)
        text_add_format(text, "%s%" PRIu64, i > 0 ? ", " : "", indices[i]);
    text_add_format(text, "%s]", more);
}

void text_add_position(struct text *text, const struct layout *layout, uint64_t index)
{
    uint64_t position[NPYFS_MAX_RANK];
    unravel(layout, layout->rank, layout->fortran, index, position);
    text_add_indices(text, position, layout->rank, "");
}

void text_add_row_position(struct text *text, const struct layout *layout, uint64_t row,
                           const char *more)
{
    uint64_t position[NPYFS_MAX_RANK];
    size_t rank = layout->rank > 0 ? layout->rank - 1 : 0;
    unravel(layout, rank, false, row, position);
    text_add_indices(text, position, rank, more);
}

int text_add_corner(struct text *text, npyfs_tensor *tensor, uint64_t row, uint64_t column,
                    bool json)
{
    const struct layout *layout = &tensor->layout;
    if (layout->rank == 0 || !layout->fortran)
        return text_add_element(text, tensor, row * row_size(layout) + column, json);

    uint64_t position[NPYFS_MAX_RANK];
    unravel(layout, layout->rank - 1, false, row, position);
    uint64_t index = column;
    for (size_t axis = layout->rank - 1; axis-- > 0;)
        index = index * (uint64_t)layout->shape[axis] + position[axis];
    return text_add_element(text, tensor, index, json);
}
