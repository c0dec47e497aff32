/* GPTQ and AWQ. They share their names, and store a weight of (N, K) with K as the first axis. */
#include "compose/dequantize/family.h"

#include <inttypes.h>
#include <string.h>

static bool claims(const struct reading *reading)
{
    return has_part(reading->parts, ROLE(QWEIGHT) | ROLE(QZEROS));
}

static int take_parts(struct reading *reading)
{
    int rc = part_take_grid(reading, ROLE_QWEIGHT, TERM_CODE);
    if (rc == 0)
        rc = part_take_grid(reading, ROLE_SCALES, TERM_SCALE);
    if (rc == 0)
        rc = part_take_grid(reading, ROLE_QZEROS, TERM_ZERO);
    if (rc == 0 && (has_part(reading->parts, ROLE(G_IDX)) ||
                    json_is_true(json_object_get(reading->settings, "desc_act"))))
        rc = part_take_grid(reading, ROLE_G_IDX, TERM_GROUP);
    return rc;
}

static int set_shape(struct reading *reading, uint64_t rows, uint64_t columns)
{
    reading->formula.columns = columns;
    return layout_init(&reading->formula.layout, dtype_of(DTYPE_FLOAT32), 2,
                       (int64_t[]){(int64_t)rows, (int64_t)columns}, false);
}

/* Transposes a part, after which each word holds `bits` for each of several rows. */
static int turn(struct reading *reading, enum role role, enum term term)
{
    const struct layout *layout = part_layout(reading, role);
    struct grid *grid = &reading->formula.grids[term];
    int rc = grid_transpose(grid, axis_from_end(layout, 1), axis_from_end(layout, 0));
    grid->matrix_rows = axis_from_end(&reading->formula.layout, 1);
    return rc;
}

/* Checks the scales and zero points, and turns all parts. The result has its shape. */
static int arrange(struct reading *reading, unsigned bits)
{
    struct formula *formula = &reading->formula;
    uint64_t rows = axis_from_end(&formula->layout, 1);
    uint64_t groups = axis_from_end(part_layout(reading, ROLE_SCALES), 1);
    uint64_t size = json_count(json_object_get(reading->settings, "group_size"));
    /* Single layers may have settings of their own, which their shapes tell. */
    if (size == 0 || divide_up(formula->columns, size) != groups)
        size = formula->columns % groups == 0 ? formula->columns / groups : 0;
    if (size == 0)
        return part_unexpected(reading, ROLE_SCALES, "a row for each group of %" PRIu64 " inputs",
                               formula->columns);
    formula->grids[TERM_SCALE].block_columns = formula->grids[TERM_ZERO].block_columns = size;
    grid_set_integers(&formula->grids[TERM_CODE], bits, 0);
    grid_set_integers(&formula->grids[TERM_ZERO], bits, 0);

    int rc = part_expect_matrix(reading, ROLE_SCALES, groups, rows);
    if (rc == 0)
        rc = part_expect_packed(reading, ROLE_QZEROS, DTYPE_INT32, groups, words_for(rows, bits));
    if (rc == 0 && formula->grids[TERM_GROUP].tensor &&
        part_layout(reading, ROLE_G_IDX)->items != formula->columns)
        rc = part_unexpected(reading, ROLE_G_IDX, "%" PRIu64 " integers", formula->columns);
    if (rc == 0)
        rc = turn(reading, ROLE_QWEIGHT, TERM_CODE);
    if (rc == 0)
        rc = turn(reading, ROLE_SCALES, TERM_SCALE);
    return rc < 0 ? rc : turn(reading, ROLE_QZEROS, TERM_ZERO);
}

static int find_gptq_bits(const struct reading *reading, uint64_t rows, unsigned *out_bits)
{
    uint64_t words = axis_from_end(part_layout(reading, ROLE_QZEROS), 0);
    uint64_t bits = json_count(json_object_get(reading->settings, "bits"));
    if (bits == 0 || bits > 8 || words_for(rows, bits) != words)
        bits = words <= rows && words * 32 % rows == 0 ? words * 32 / rows : 0;
    *out_bits = (unsigned)bits;
    if (bits == 0 || bits > 8)
        return part_unexpected(reading, ROLE_QZEROS, "up to 8 bits for each of %" PRIu64 " outputs",
                               rows);
    return 0;
}

static int read_gptq(struct reading *reading)
{
    const json_t *settings = reading->settings;
    const char *format = settings_string(settings, "checkpoint_format");
    if (!*format)
        format = settings_string(settings, "format");
    bool first_format = !*format || strcmp(format, "gptq") == 0;
    if (!first_format && strcmp(format, "gptq_v2") != 0)
        return error_set(ENOTSUP, "found the GPTQ format %s, expected gptq or gptq_v2", format);
    int rc = take_parts(reading);
    if (rc < 0)
        return rc;

    unsigned bits;
    uint64_t rows = axis_from_end(part_layout(reading, ROLE_SCALES), 0);
    rc = find_gptq_bits(reading, rows, &bits);
    if (rc < 0)
        return rc;
    uint64_t columns = has_part(reading->parts, ROLE(G_IDX))
                           ? part_layout(reading, ROLE_G_IDX)->items
                           : axis_from_end(part_layout(reading, ROLE_QWEIGHT), 1) * 32 / bits;
    rc = set_shape(reading, rows, columns);
    if (rc == 0)
        rc = part_expect_packed(reading, ROLE_QWEIGHT, DTYPE_INT32, words_for(columns, bits), rows);
    if (rc == 0)
        rc = arrange(reading, bits);

    /* The first format stores each zero point less one, so that all ones stand for 0. */
    struct grid *zeros = &reading->formula.grids[TERM_ZERO];
    zeros->packing = PACKED_DOWN;
    for (unsigned code = 0; first_format && code < 1u << bits; code++)
        zeros->values[code] = (float)((code + 1) % (1u << bits));
    return rc;
}

static int read_awq(struct reading *reading)
{
    const json_t *settings = reading->settings;
    const char *key = *settings_string(settings, "version") ? "version" : "format";
    if (*settings_string(settings, key) && !settings_say(settings, key, "gemm"))
        return error_set(ENOTSUP, "found the AWQ %s %s, expected gemm", key,
                         settings_string(settings, key));
    int rc = take_parts(reading);
    if (rc < 0)
        return rc;
    uint64_t rows = axis_from_end(part_layout(reading, ROLE_SCALES), 0);
    uint64_t columns = axis_from_end(part_layout(reading, ROLE_QWEIGHT), 1);
    rc = set_shape(reading, rows, columns);
    if (rc == 0)
        rc = part_expect_packed(reading, ROLE_QWEIGHT, DTYPE_INT32, columns, words_for(rows, 4));
    if (rc == 0)
        rc = arrange(reading, 4);
    reading->formula.grids[TERM_CODE].packing = PACKED_DOWN_INTERLEAVED;
    reading->formula.grids[TERM_ZERO].packing = PACKED_DOWN_INTERLEAVED;
    return rc;
}

static int read_either(struct reading *reading)
{
    if (!reading->settings)
        return error_no_settings();
    if (settings_say(reading->settings, "quant_method", "gptq"))
        return read_gptq(reading);
    if (settings_say(reading->settings, "quant_method", "awq"))
        return read_awq(reading);
    return error_set(ENOTSUP, "found the quant_method \"%s\", expected gptq or awq",
                     settings_string(reading->settings, "quant_method"));
}

const struct family family_gptq_or_awq = {claims, read_either};
