/* The packed formats of compressed-tensors, and the MXFP4 of gpt-oss. */
#include "compose/dequantize/blocks.h"

#include "base/bytes.h"

#include <inttypes.h>

static bool claims_packed(const struct reading *reading)
{
    const struct layer_parts *parts = reading->parts;
    return has_part(parts, ROLE(PACKED)) ||
           (!has_part(parts, ROLE(WEIGHT)) && has_part(parts, ROLE(SCALE)) &&
            has_part(parts, ROLE(SHAPE) | ROLE(GLOBAL_SCALE)));
}

/* The packed rows are padded, so only weight_shape knows their length. */
static int read_length(struct reading *reading, uint64_t *out_length)
{
    int rc = part_take(reading, ROLE_SHAPE);
    if (rc < 0)
        return rc;
    const struct layout *layout = part_layout(reading, ROLE_SHAPE);
    if (layout->dtype->id != DTYPE_INT64 && layout->dtype->id != DTYPE_INT32)
        return part_unexpected(reading, ROLE_SHAPE, "integers");
    uint8_t last[8] = {0};
    size_t size = layout->dtype->block_bytes;
    rc = npyfs_tensor_read(reading->parts->tensors[ROLE_SHAPE], layout->bytes - size, last, size);
    *out_length = load_u64(last);
    return rc;
}

/* From 32 elements on, only one number of bits can fit. Below that the settings choose. */
static int find_bits(const struct reading *reading, uint64_t length, unsigned *out_bits)
{
    uint64_t words = axis_from_end(part_layout(reading, ROLE_PACKED), 0);
    unsigned named = 0, fitting = 0;
    const char *name;
    json_t *group;
    json_object_foreach(json_object_get(reading->settings, "config_groups"), name, group)
    {
        uint64_t bits = json_count(json_object_get(json_object_get(group, "weights"), "num_bits"));
        named |= bits <= 8 ? 1u << bits : 0;
    }
    for (unsigned bits = 1; bits <= 8; bits++)
        if (words_for(length, bits) == words && (!named || named >> bits & 1)) {
            *out_bits = bits;
            fitting++;
        }
    if (fitting != 1)
        return part_unexpected(reading, ROLE_PACKED,
                               "rows of %" PRIu64 " codes with the num_bits of config.json",
                               length);
    return 0;
}

/* Zero points that are packed run down the columns. */
static int take_zero_points(struct reading *reading, unsigned bits)
{
    if (part_type(reading, ROLE_ZERO_POINT) != DTYPE_INT32)
        return blocks_take(reading, ROLE_ZERO_POINT, TERM_ZERO);
    const struct layout *scales = part_layout(reading, ROLE_SCALE);
    struct grid *zeros = &reading->formula.grids[TERM_ZERO];
    int rc = part_take_grid(reading, ROLE_ZERO_POINT, TERM_ZERO);
    if (rc < 0)
        return rc;
    grid_set_integers(zeros, bits, -(1 << (bits - 1)));
    zeros->packing = PACKED_DOWN;
    zeros->matrix_rows = axis_from_end(&reading->formula.layout, 1);
    zeros->block_columns = reading->formula.grids[TERM_SCALE].block_columns;
    return part_expect_matrix(reading, ROLE_ZERO_POINT, words_for(zeros->matrix_rows, bits),
                              axis_from_end(scales, 0));
}

static int read_integers(struct reading *reading)
{
    uint64_t length = 0;
    unsigned bits = 0;
    int rc = read_length(reading, &length);
    if (rc == 0)
        rc = find_bits(reading, length, &bits);
    if (rc == 0)
        rc = reading_set_shape(reading, ROLE_PACKED, length);
    if (rc == 0)
        rc = part_take_grid(reading, ROLE_PACKED, TERM_CODE);
    if (rc != 0)
        return rc;
    grid_set_integers(&reading->formula.grids[TERM_CODE], bits, -(1 << (bits - 1)));
    rc = blocks_take(reading, ROLE_SCALE, TERM_SCALE);
    if (rc == 0 && blocks_have_zero_point(reading))
        rc = take_zero_points(reading, bits);
    return rc < 0 ? rc : blocks_take_order(reading);
}

static int read_floats(struct reading *reading)
{
    if (has_part(reading->parts, ROLE(GLOBAL_SCALE)) || is_float8(part_type(reading, ROLE_SCALE))) {
        int rc = blocks_take_floats(reading, ROLE_PACKED, 4);
        if (rc == 0)
            rc = blocks_take_scales(reading, ROLE_SCALE, NVFP4_BLOCK, DTYPE_FLOAT8_E4M3FN);
        return rc < 0 ? rc
                      : part_take_numbers(reading, ROLE_GLOBAL_SCALE, 1, &reading->formula.divisor);
    }
    uint64_t size = axis_from_end(part_layout(reading, ROLE_PACKED), 0);
    bool six_bits = size == axis_from_end(part_layout(reading, ROLE_SCALE), 0) * (MX_BLOCK * 6 / 8);
    int rc = blocks_take_floats(reading, ROLE_PACKED, six_bits ? 6 : 4);
    return rc < 0 ? rc : blocks_take_exponents(reading, ROLE_SCALE);
}

static int read_packed(struct reading *reading)
{
    int rc = part_take(reading, ROLE_PACKED);
    if (rc == 0)
        rc = part_take(reading, ROLE_SCALE);
    if (rc < 0)
        return rc;
    if (part_type(reading, ROLE_PACKED) == DTYPE_INT32)
        return read_integers(reading);
    if (part_type(reading, ROLE_PACKED) == DTYPE_UINT8)
        return read_floats(reading);
    return part_unexpected(reading, ROLE_PACKED, "int32 or uint8");
}

const struct family family_packed = {claims_packed, read_packed};

static bool holds_blocks(const struct reading *reading, enum role role)
{
    return part_type(reading, role) == DTYPE_UINT8 && part_layout(reading, role)->rank >= 3 &&
           axis_from_end(part_layout(reading, role), 0) == MX_BLOCK / 2;
}

static bool claims_mxfp4(const struct reading *reading)
{
    const struct layer_parts *parts = reading->parts;
    if (settings_say(reading->settings, "quant_method", "mxfp4") &&
        (part_type(reading, ROLE_BLOCKS) == DTYPE_UINT8 ||
         part_type(reading, ROLE_BLOCK_SCALES) == DTYPE_UINT8))
        return true;
    return (holds_blocks(reading, ROLE_BLOCKS) && has_part(parts, ROLE(BLOCK_SCALES))) ||
           (holds_blocks(reading, ROLE_DOT_BLOCKS) && has_part(parts, ROLE(DOT_SCALES)));
}

/* transformers multiplies by the experts' weights from the other side, so it has them transposed.
 */
static int transpose_experts(struct formula *formula)
{
    struct layout *layout = &formula->layout;
    struct grid *codes = &formula->grids[TERM_CODE], *scales = &formula->grids[TERM_SCALE];
    uint64_t rows = axis_from_end(layout, 1), columns = formula->columns;
    layout->shape[layout->rank - 2] = (int64_t)columns;
    layout->shape[layout->rank - 1] = (int64_t)rows;
    formula->columns = rows;
    int rc = grid_transpose(codes, rows, columns / 2);
    if (rc == 0)
        rc = grid_transpose(scales, rows, columns / MX_BLOCK);
    codes->packing = PACKED_DOWN;
    codes->matrix_rows = scales->matrix_rows = columns;
    scales->block_rows = MX_BLOCK;
    scales->block_columns = 1;
    return rc;
}

/* The names have a dot in the model's original release, and an underscore in transformers. */
static int read_mxfp4(struct reading *reading)
{
    bool original = has_part(reading->parts, ROLE(DOT_BLOCKS));
    enum role blocks = original ? ROLE_DOT_BLOCKS : ROLE_BLOCKS;
    int rc = part_take_grid(reading, blocks, TERM_CODE);
    if (rc < 0)
        return rc;
    if (!holds_blocks(reading, blocks))
        return part_unexpected(reading, blocks, "uint8 in blocks of %d", MX_BLOCK / 2);

    struct formula *formula = &reading->formula;
    struct layout shape = *part_layout(reading, blocks);
    formula->columns = axis_from_end(&shape, 1) * MX_BLOCK;
    shape.shape[shape.rank - 2] = (int64_t)formula->columns;
    grid_set_floats(&formula->grids[TERM_CODE], 4, DTYPE_FLOAT4_E2M1FN_PADDED);
    formula->grids[TERM_CODE].line_size = formula->columns / 2;
    rc = layout_init(&formula->layout, dtype_of(DTYPE_FLOAT32), shape.rank - 1, shape.shape, false);
    if (rc == 0)
        rc = blocks_take_scales(reading, original ? ROLE_DOT_SCALES : ROLE_BLOCK_SCALES, MX_BLOCK,
                                DTYPE_FLOAT8_E8M0FNU);
    return rc < 0 || original ? rc : transpose_experts(formula);
}

const struct family family_mxfp4 = {claims_mxfp4, read_mxfp4};
