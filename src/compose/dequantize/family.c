#include "compose/dequantize/family.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const struct layout *part_layout(const struct reading *reading, enum role role)
{
    return &reading->parts->tensors[role]->layout;
}

enum dtype_id part_type(const struct reading *reading, enum role role)
{
    return reading->parts->tensors[role] ? part_layout(reading, role)->dtype->id : DTYPE_OTHER;
}

void part_record_unexpected(const struct reading *reading, enum role role, const char *format, ...)
{
    char expected[256];
    va_list args;
    va_start(args, format);
    vsnprintf(expected, sizeof expected, format, args);
    va_end(args);
    error_record("found %s in its part %s, expected %s",
                 layout_describe(part_layout(reading, role)).text,
                 part_name(reading->parts, role).text, expected);
}

int part_take(struct reading *reading, enum role role)
{
    if (!reading->parts->tensors[role])
        return error_set(EIO, "its part %s is missing; download or copy the whole model again",
                         part_name(reading->parts, role).text);
    reading->used |= (role_set)1 << role;
    const struct layout *layout = part_layout(reading, role);
    if (layout->bytes == 0 || layout->dtype->big_endian)
        return part_unexpected(reading, role, "little-endian numbers");
    return 0;
}

static int take_into(struct reading *reading, enum role role, struct grid *grid)
{
    int rc = part_take(reading, role);
    if (rc == 0 && !grid_init(grid, reading->parts->tensors[role]))
        rc = part_unexpected(reading, role, "floats of up to 32 bits, or int8, uint8 or int32");
    return rc;
}

int part_take_grid(struct reading *reading, enum role role, enum term term)
{
    return take_into(reading, role, &reading->formula.grids[term]);
}

int part_take_numbers(struct reading *reading, enum role role, size_t count, float *out_numbers)
{
    struct grid grid = {0};
    struct grid_cursor *cursor = calloc(1, sizeof *cursor);
    int rc = cursor ? take_into(reading, role, &grid) : error_no_memory();
    if (rc == 0 && part_layout(reading, role)->items != count)
        rc = part_unexpected(reading, role, "%zu number%s", count, count == 1 ? "" : "s");
    if (rc == 0)
        rc = grid_read(&grid, cursor, 0, 0, count, out_numbers);
    grid_deinit(&grid);
    free(cursor);
    return rc;
}

int part_expect_matrix(const struct reading *reading, enum role role, uint64_t rows,
                       uint64_t columns)
{
    const struct layout *found = part_layout(reading, role), *result = &reading->formula.layout;
    size_t leading = result->rank > 2 ? result->rank - 2 : 0;
    if (found->rank == result->rank && axis_from_end(found, 1) == rows &&
        axis_from_end(found, 0) == columns &&
        memcmp(found->shape, result->shape, leading * sizeof *found->shape) == 0)
        return 0;
    return part_unexpected(reading, role, "%" PRIu64 " by %" PRIu64 " for a weight of %s", rows,
                           columns, layout_describe(result).text);
}

int part_expect_packed(const struct reading *reading, enum role role, enum dtype_id type,
                       uint64_t rows, uint64_t columns)
{
    if (part_type(reading, role) != type)
        return part_unexpected(reading, role, "%s", dtype_of(type)->name);
    return part_expect_matrix(reading, role, rows, columns);
}

int reading_set_shape(struct reading *reading, enum role role, uint64_t columns)
{
    struct layout like = *part_layout(reading, role);
    if (like.rank > 0)
        like.shape[like.rank - 1] = (int64_t)columns;
    else if (columns != 1)
        return part_unexpected(reading, role, "an axis to unpack");
    reading->formula.columns = columns;
    return layout_init(&reading->formula.layout, dtype_of(DTYPE_FLOAT32), like.rank, like.shape,
                       false);
}

int error_no_settings(void)
{
    return error_set(EIO,
                     "its settings are missing; put the model's config.json beside its weights");
}
