/* bitsandbytes, whose files describe themselves. */
#include "compose/dequantize/family.h"

#include <inttypes.h>

#define STATE_MAX_SIZE 4096

static bool claims_4bit(const struct reading *reading)
{
    const struct layer_parts *parts = reading->parts;
    return has_part(parts, ROLE(NF4_STATE) | ROLE(FP4_STATE)) ||
           (has_part(parts, ROLE(ABSMAX)) && has_part(parts, ROLE(QUANT_MAP))) ||
           (part_type(reading, ROLE_WEIGHT) == DTYPE_UINT8 &&
            settings_say(reading->settings, "quant_method", "bitsandbytes"));
}

/* The state is JSON, stored as a tensor of bytes. */
static int read_state(struct reading *reading, enum role role, json_t **out_state)
{
    char text[STATE_MAX_SIZE];
    int rc = part_take(reading, role);
    if (rc < 0)
        return rc;
    uint64_t size = part_layout(reading, role)->bytes;
    if (size > sizeof text)
        return part_unexpected(reading, role, "at most %zu bytes", sizeof text);
    rc = npyfs_tensor_read(reading->parts->tensors[role], 0, text, size);
    if (rc < 0)
        return rc;
    *out_state = json_loadb(text, size, 0, NULL);
    return json_is_object(*out_state) ? 0 : part_unexpected(reading, role, "a JSON object");
}

static int read_shape(struct reading *reading, enum role role, const json_t *state)
{
    const json_t *list = json_object_get(state, "shape");
    int64_t shape[NPYFS_MAX_RANK];
    size_t rank = 0;
    while (rank < NPYFS_MAX_RANK && (shape[rank] = (int64_t)json_count(json_array_get(list, rank))))
        rank++;
    if (!json_is_array(list) || rank != json_array_size(list))
        return part_unexpected(reading, role, "JSON with a shape");
    int rc = layout_init(&reading->formula.layout, dtype_of(DTYPE_FLOAT32), rank, shape, false);
    reading->formula.columns = reading->formula.layout.items;
    return rc;
}

/*
 * Both the weight and its nested scales are one long row of codes that stand for the entries of a
 * table, times a scale for each block. Codes may be stored as any type: only their bytes count.
 */
static int take_codes(struct reading *reading, enum role role, enum role table, unsigned bits)
{
    int rc = part_take(reading, role);
    if (rc < 0)
        return rc;
    uint64_t size = divide_up(reading->formula.columns, 8 / bits);
    if (part_layout(reading, role)->bytes != size)
        return part_unexpected(reading, role, "%" PRIu64 " bytes", size);
    struct grid *grid = &reading->formula.grids[TERM_CODE];
    grid_init(grid, reading->parts->tensors[role]);
    grid->bits = bits;
    grid->packing = PACKED_ALONG_HIGH_FIRST;
    return part_take_numbers(reading, table, (size_t)1 << bits, grid->values);
}

static int take_scales(struct reading *reading, enum role role, uint64_t block)
{
    uint64_t count = divide_up(reading->formula.columns, block);
    int rc = part_take_grid(reading, role, TERM_SCALE);
    if (rc == 0 && (part_layout(reading, role)->items != count ||
                    part_layout(reading, role)->dtype->block_bytes == 1))
        rc = part_unexpected(reading, role, "%" PRIu64 " floats", count);
    reading->formula.grids[TERM_SCALE].block_columns = block;
    return rc;
}

/* With double quantization, the scales are a quantized tensor themselves. */
static int take_nested_scales(struct reading *reading, enum role role, const json_t *state,
                              uint64_t block)
{
    uint64_t nested_block = json_count(json_object_get(state, "nested_blocksize"));
    const json_t *offset = json_object_get(state, "nested_offset");
    if (nested_block == 0 || !json_is_number(offset))
        return part_unexpected(reading, role, "JSON with a nested_blocksize and a nested_offset");

    struct reading nested = {.parts = reading->parts};
    npyfs_tensor *scales = NULL;
    formula_init(&nested.formula);
    nested.formula.columns = divide_up(reading->formula.columns, block);
    nested.formula.offset = (float)json_number_value(offset);
    int rc = layout_init(&nested.formula.layout, dtype_of(DTYPE_FLOAT32), 1,
                         (int64_t[]){(int64_t)nested.formula.columns}, false);
    if (rc == 0)
        rc = take_codes(&nested, ROLE_ABSMAX, ROLE_NESTED_QUANT_MAP, 8);
    if (rc == 0)
        rc = take_scales(&nested, ROLE_NESTED_ABSMAX, nested_block);
    if (rc == 0)
        rc = formula_tensor(&nested.formula, &scales);
    if (rc == 0) {
        grid_init(&reading->formula.grids[TERM_SCALE], scales);
        reading->formula.grids[TERM_SCALE].block_columns = block;
        reading->used |= nested.used;
    }
    npyfs_tensor_release(scales);
    formula_deinit(&nested.formula);
    return rc;
}

static int read_4bit(struct reading *reading)
{
    bool fp4 = has_part(reading->parts, ROLE(FP4_STATE)) ||
               (!has_part(reading->parts, ROLE(NF4_STATE)) &&
                settings_say(reading->settings, "bnb_4bit_quant_type", "fp4"));
    enum role role = fp4 ? ROLE_FP4_STATE : ROLE_NF4_STATE;
    json_t *state = NULL;
    int rc = read_state(reading, role, &state);
    uint64_t block = json_count(json_object_get(state, "blocksize"));
    if (rc == 0 && block == 0)
        rc = part_unexpected(reading, role, "JSON with a blocksize");
    if (rc == 0)
        rc = read_shape(reading, role, state);
    if (rc == 0)
        rc = take_codes(reading, ROLE_WEIGHT, ROLE_QUANT_MAP, 4);
    if (rc == 0)
        rc = json_object_get(state, "nested_offset")
                 ? take_nested_scales(reading, role, state, block)
                 : take_scales(reading, ROLE_ABSMAX, block);
    json_decref(state);
    return rc;
}

const struct family family_bitsandbytes_4bit = {claims_4bit, read_4bit};

static bool claims_8bit(const struct reading *reading)
{
    return has_part(reading->parts, ROLE(SCB)) ||
           (part_type(reading, ROLE_WEIGHT) == DTYPE_INT8 &&
            (has_part(reading->parts, ROLE(FORMAT)) ||
             settings_say(reading->settings, "quant_method", "bitsandbytes")));
}

static int read_8bit(struct reading *reading)
{
    float format = 0;
    int rc = part_take_grid(reading, ROLE_WEIGHT, TERM_CODE);
    if (rc == 0)
        rc = part_take_grid(reading, ROLE_SCB, TERM_SCALE);
    if (rc == 0 && has_part(reading->parts, ROLE(FORMAT)))
        rc = part_take_numbers(reading, ROLE_FORMAT, 1, &format);
    if (rc < 0)
        return rc;
    if (format != 0)
        return error_set(ENOTSUP, "found the weight_format %g, expected 0, which is by rows",
                         format);
    const struct layout *codes = part_layout(reading, ROLE_WEIGHT);
    if (codes->rank != 2)
        return part_unexpected(reading, ROLE_WEIGHT, "a matrix");
    if (part_layout(reading, ROLE_SCB)->items != axis_from_end(codes, 1))
        return part_unexpected(reading, ROLE_SCB, "a scale for each of %" PRIu64 " rows",
                               axis_from_end(codes, 1));

    grid_set_runs(&reading->formula.grids[TERM_SCALE], 1);
    reading->formula.divisor = 127;
    return reading_set_shape(reading, ROLE_WEIGHT, axis_from_end(codes, 0));
}

const struct family family_bitsandbytes_8bit = {claims_8bit, read_8bit};
