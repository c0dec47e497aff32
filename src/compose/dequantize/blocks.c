#include "compose/dequantize/blocks.h"

#include <inttypes.h>

/* Of fp8 models, where their settings are lost. */
#define USUAL_BLOCK 128

bool is_float8(enum dtype_id type)
{
    return type >= DTYPE_FLOAT8_E3M4 && type <= DTYPE_FLOAT8_E5M2FNUZ;
}

/* The search for the size of the blocks along one axis. */
struct axis {
    uint64_t size, count;
    uint64_t block; /* 0 while none fits */
};

static void try_block(struct axis *axis, uint64_t block)
{
    bool fits = block > 0 && divide_up(axis->size, block) == axis->count;
    if (fits && (axis->block == 0 || axis->size % block == 0))
        axis->block = block;
}

/* The last block may be partial, so the shapes alone do not always tell. `index` is 0 for rows. */
static uint64_t find_block(const json_t *settings, size_t index, uint64_t size, uint64_t count,
                           bool square)
{
    struct axis axis = {size, count, 0};
    try_block(&axis,
              json_count(json_array_get(json_object_get(settings, "weight_block_size"), index)));
    const char *name;
    json_t *group;
    json_object_foreach(json_object_get(settings, "config_groups"), name, group)
    {
        const json_t *weights = json_object_get(group, "weights");
        try_block(&axis,
                  json_count(json_array_get(json_object_get(weights, "block_structure"), index)));
        if (index == 1)
            try_block(&axis, json_count(json_object_get(weights, "group_size")));
    }
    if (axis.block == 0 && square)
        try_block(&axis, USUAL_BLOCK);
    if (axis.block == 0)
        try_block(&axis, size % count == 0 ? size / count : 0);
    return axis.block;
}

/* Whether the part's shape is some leading axes of the weight's, but not all, and then ones. */
static bool covers_whole_rows(const struct layout *part, const struct layout *weight)
{
    size_t axis = 0;
    while (axis < part->rank && axis + 1 < weight->rank && part->shape[axis] == weight->shape[axis])
        axis++;
    while (axis < part->rank && part->shape[axis] == 1)
        axis++;
    return axis == part->rank;
}

/* FBGEMM's experts have a scale for each column, even where its shape is that of one for rows. */
static bool scales_columns_of_experts(const struct reading *reading, const struct layout *part)
{
    const struct layout *weight = &reading->formula.layout;
    return settings_say(reading->settings, "quant_method", "fbgemm_fp8") && weight->rank == 3 &&
           part->rank == 3 && part->shape[0] == weight->shape[0] &&
           part->shape[1] == weight->shape[2] && part->shape[2] == 1;
}

int blocks_take(struct reading *reading, enum role role, enum term term)
{
    int rc = part_take_grid(reading, role, term);
    if (rc < 0)
        return rc;
    const struct layout *part = part_layout(reading, role), *weight = &reading->formula.layout;
    struct grid *grid = &reading->formula.grids[term];
    if (term == TERM_SCALE && part->dtype->id == DTYPE_UINT8)
        grid_set_floats(grid, 8, DTYPE_FLOAT8_E8M0FNU);
    if (scales_columns_of_experts(reading, part)) {
        grid->line_size = reading->formula.columns * part->dtype->block_bytes;
        grid->matrix_lines = 1;
        grid->matrix_rows = grid->block_rows = axis_from_end(weight, 1);
        return 0;
    }
    if (covers_whole_rows(part, weight)) {
        grid_set_runs(grid, weight->items / reading->formula.columns / part->items);
        return 0;
    }

    uint64_t rows = axis_from_end(part, 1), columns = axis_from_end(part, 0);
    grid->matrix_rows = axis_from_end(weight, 1);
    bool square = rows != grid->matrix_rows;
    grid->block_rows = find_block(reading->settings, 0, grid->matrix_rows, rows, square);
    grid->block_columns =
        find_block(reading->settings, 1, reading->formula.columns, columns, square);
    if (grid->block_rows == 0 || grid->block_columns == 0)
        return part_unexpected(reading, role, "a number for each block of a weight of %s",
                               layout_describe(weight).text);
    return part_expect_matrix(reading, role, rows, columns);
}

int blocks_take_scales(struct reading *reading, enum role role, uint64_t size, enum dtype_id type)
{
    int rc = part_take_grid(reading, role, TERM_SCALE);
    if (rc < 0)
        return rc;
    struct grid *grid = &reading->formula.grids[TERM_SCALE];
    if (part_type(reading, role) == DTYPE_UINT8)
        grid_set_floats(grid, 8, type);
    grid->block_columns = size;
    return part_expect_matrix(reading, role, axis_from_end(&reading->formula.layout, 1),
                              divide_up(reading->formula.columns, size));
}

int blocks_take_exponents(struct reading *reading, enum role role)
{
    int rc = part_take(reading, role);
    enum dtype_id type = part_type(reading, role);
    if (rc == 0 && type != DTYPE_UINT8 && type != DTYPE_FLOAT8_E8M0FNU)
        rc = part_unexpected(reading, role, "exponents of one byte");
    return rc < 0 ? rc : blocks_take_scales(reading, role, MX_BLOCK, DTYPE_FLOAT8_E8M0FNU);
}

int blocks_take_floats(struct reading *reading, enum role role, unsigned bits)
{
    int rc = part_take(reading, role);
    if (rc < 0)
        return rc;
    const struct layout *layout = part_layout(reading, role);
    struct grid *grid = &reading->formula.grids[TERM_CODE];
    grid_init(grid, reading->parts->tensors[role]);
    grid_set_floats(grid, bits,
                    bits == 4   ? DTYPE_FLOAT4_E2M1FN_PADDED
                    : bits == 6 ? DTYPE_FLOAT6_E2M3FN_PADDED
                                : DTYPE_FLOAT8_E4M3FN);
    if (axis_from_end(layout, 0) % layout->dtype->block_items != 0 ||
        grid->line_size * 8 % bits != 0)
        return part_unexpected(reading, role, "rows of whole %u-bit codes", bits);
    return reading_set_shape(reading, role, grid->line_size * 8 / bits);
}

bool blocks_have_zero_point(const struct reading *reading)
{
    if (has_part(reading->parts, ROLE(ZERO_POINT)))
        return true;
    json_t *groups = json_object_get(reading->settings, "config_groups"), *group;
    const char *name;
    json_object_foreach(groups, name,
                        group) if (!json_is_false(json_object_get(json_object_get(group, "weights"),
                                                                  "symmetric"))) return false;
    return json_object_size(groups) > 0;
}

int blocks_take_order(struct reading *reading)
{
    if (!has_part(reading->parts, ROLE(WEIGHT_G_IDX)))
        return 0;
    int rc = part_take_grid(reading, ROLE_WEIGHT_G_IDX, TERM_GROUP);
    if (rc == 0 && part_layout(reading, ROLE_WEIGHT_G_IDX)->items != reading->formula.columns)
        rc = part_unexpected(reading, ROLE_WEIGHT_G_IDX, "%" PRIu64 " integers",
                             reading->formula.columns);
    return rc;
}
