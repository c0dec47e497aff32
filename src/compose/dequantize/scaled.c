/*
 * The families in which the codes keep the weight's own name: fp8 and int8 with scales, NVFP4 as
 * ModelOpt writes it, and MLX.
 */
#include "compose/dequantize/blocks.h"

#include "provider/name.h"

#include <inttypes.h>
#include <string.h>

#define MLX_AFFINE_BLOCK 64

static bool settings_promise_scales(const json_t *settings)
{
    static const char *const methods[] = {"fp8", "fbgemm_fp8", "compressed-tensors", "modelopt"};
    for (size_t i = 0; i < sizeof methods / sizeof *methods; i++)
        if (settings_say(settings, "quant_method", methods[i]))
            return true;
    return false;
}

/* Other formats have int8 with a vector of scales too, which may run along either axis. */
static bool scale_tells_its_axis(const struct reading *reading)
{
    if (!has_part(reading->parts, ROLE(SCALE)))
        return false;
    const struct layout *scale = part_layout(reading, ROLE_SCALE);
    return scale->rank != 1 || scale->items == 1;
}

/* Plain models have tensors named "scale" too, so most names count only beside codes. */
static bool claims_scaled(const struct reading *reading)
{
    const struct layer_parts *parts = reading->parts;
    enum dtype_id codes = part_type(reading, ROLE_WEIGHT), scale = part_type(reading, ROLE_SCALE);
    bool is_layer = path_is_layer_weight(parts->path);
    bool promised = is_layer && settings_promise_scales(reading->settings);
    bool has_scale = has_part(parts, ROLE(SCALE) | ROLE(SCALE_INV));
    if (is_float8(codes) || codes == DTYPE_FLOAT4_E2M1FN)
        return promised || has_scale || has_part(parts, ROLE(LAYER_SCALE) | ROLE(SCALE_WEIGHT));
    if (codes == DTYPE_INT8)
        return promised || (is_layer && scale_tells_its_axis(reading)) ||
               has_part(parts, ROLE(SCALE_INV)) ||
               part_type(reading, ROLE_LAYER_SCALE) == DTYPE_FLOAT8_E8M0FNU;
    if (codes == DTYPE_UINT8)
        return has_part(parts, ROLE(SCALE_2)) || is_float8(scale) || promised ||
               (is_layer && scale == DTYPE_UINT8);
    /* Codes are floats once they were loaded from a mount and saved again. */
    return (is_layer && has_part(parts, ROLE(SCALE_INV))) ||
           (promised && has_scale && !has_part(parts, ROLE(WEIGHT)));
}

static enum role scale_role(const struct reading *reading)
{
    static const enum role roles[] = {ROLE_SCALE_INV, ROLE_SCALE, ROLE_SCALE_WEIGHT,
                                      ROLE_LAYER_SCALE};
    for (size_t i = 0; i < sizeof roles / sizeof *roles; i++)
        if (reading->parts->tensors[roles[i]])
            return roles[i];
    return settings_say(reading->settings, "quant_method", "fp8") ? ROLE_SCALE_INV : ROLE_SCALE;
}

static int read_float4(struct reading *reading, enum role scale)
{
    int rc = blocks_take_floats(reading, ROLE_WEIGHT, 4);
    bool nvfp4 = has_part(reading->parts, ROLE(SCALE_2)) || is_float8(part_type(reading, scale));
    /* ModelOpt's int4 has these names too, with scales that are floats. */
    if (rc == 0 && !nvfp4 && part_type(reading, ROLE_WEIGHT) == DTYPE_UINT8)
        return blocks_take_exponents(reading, scale);
    if (rc < 0 || !nvfp4)
        return rc < 0 ? rc : blocks_take_scales(reading, scale, MX_BLOCK, DTYPE_FLOAT8_E8M0FNU);
    rc = blocks_take_scales(reading, scale, NVFP4_BLOCK, DTYPE_FLOAT8_E4M3FN);
    return rc < 0 ? rc : part_take_numbers(reading, ROLE_SCALE_2, 1, &reading->formula.multiplier);
}

/*
 * ComfyUI has ModelOpt's names and shapes, but tiles its scales of one byte, and may rotate int8.
 * Its files have no settings, and not all of them mark their layers.
 */
static int check_variant(struct reading *reading, enum role scale)
{
    if (has_part(reading->parts, ROLE(PRE_QUANT_SCALE)))
        return error_set(ENOTSUP, "found the part %s, expected a layer whose input is not smoothed",
                         part_name(reading->parts, ROLE_PRE_QUANT_SCALE).text);
    if (!reading->parts->tensors[scale])
        return 0;
    const struct layout *scales = part_layout(reading, scale);
    bool may_be_tiled = scale == ROLE_SCALE && scales->items > 1 && scales->dtype->block_bytes == 1;
    bool may_be_rotated = scale == ROLE_SCALE && part_type(reading, ROLE_WEIGHT) == DTYPE_INT8;
    if (!has_part(reading->parts, ROLE(COMFY_QUANT)))
        return (may_be_tiled || may_be_rotated) && !reading->settings ? error_no_settings() : 0;
    if (may_be_tiled || !is_float8(part_type(reading, ROLE_WEIGHT)))
        return error_set(ENOTSUP, "found the part %s, expected it only in a layer of plain fp8",
                         part_name(reading->parts, ROLE_COMFY_QUANT).text);
    return part_take(reading, ROLE_COMFY_QUANT);
}

static int read_scaled(struct reading *reading)
{
    enum role scale = scale_role(reading);
    enum dtype_id codes = part_type(reading, ROLE_WEIGHT);
    int rc = check_variant(reading, scale);
    if (rc < 0)
        return rc;
    /* In an fp8 model, int8 holds pairs of float4. */
    if (codes == DTYPE_UINT8 || codes == DTYPE_FLOAT4_E2M1FN ||
        (codes == DTYPE_INT8 && scale != ROLE_SCALE))
        return read_float4(reading, scale);

    rc = part_take_grid(reading, ROLE_WEIGHT, TERM_CODE);
    if (rc == 0)
        rc = reading_set_shape(reading, ROLE_WEIGHT,
                               axis_from_end(part_layout(reading, ROLE_WEIGHT), 0));
    if (rc == 0)
        rc = blocks_take(reading, scale, TERM_SCALE);
    if (rc == 0 && blocks_have_zero_point(reading))
        rc = blocks_take(reading, ROLE_ZERO_POINT, TERM_ZERO);
    return rc < 0 ? rc : blocks_take_order(reading);
}

const struct family family_scaled = {claims_scaled, read_scaled};

static bool claims_mlx(const struct reading *reading)
{
    const struct layer_parts *parts = reading->parts;
    bool promised = settings_say(reading->settings, "quant_method", "mlx");
    if (part_type(reading, ROLE_WEIGHT) == DTYPE_UINT32)
        return has_part(parts, ROLE(SCALES)) || (promised && path_is_layer_weight(parts->path));
    return promised && !has_part(parts, ROLE(WEIGHT)) && has_part(parts, ROLE(SCALES)) &&
           (has_part(parts, ROLE(BIASES)) || part_type(reading, ROLE_SCALES) == DTYPE_UINT8);
}

/* A layer may have settings of its own, under its name. What those omit comes from their mode. */
static void find_mlx_settings(const struct reading *reading, uint64_t *out_bits,
                              uint64_t *out_group)
{
    const char *leaf = path_leaf(reading->parts->path);
    size_t size = strlen(leaf), tail = strlen(".weight" NAME_SUFFIX);
    const json_t *own = size > tail ? json_object_getn(reading->settings, leaf, size - tail) : NULL;
    const json_t *settings = json_is_object(own) ? own : reading->settings;
    *out_bits = json_count(json_object_get(settings, "bits"));
    *out_group = json_count(json_object_get(settings, "group_size"));
    if (settings != own)
        return;
    bool mxfp8 = settings_say(own, "mode", "mxfp8");
    if (*out_bits == 0)
        *out_bits = mxfp8 ? 8 : 4;
    if (*out_group == 0)
        *out_group = mxfp8 || settings_say(own, "mode", "mxfp4") ? MX_BLOCK
                     : settings_say(own, "mode", "nvfp4")        ? NVFP4_BLOCK
                                                                 : MLX_AFFINE_BLOCK;
}

static int read_mlx_affine(struct reading *reading, unsigned bits, uint64_t group)
{
    uint64_t words = axis_from_end(part_layout(reading, ROLE_WEIGHT), 0);
    if (words * 32 % bits != 0)
        return part_unexpected(reading, ROLE_WEIGHT, "rows of whole %u-bit codes", bits);
    struct grid *grids = reading->formula.grids;
    grid_init(&grids[TERM_CODE], reading->parts->tensors[ROLE_WEIGHT]);
    grid_set_integers(&grids[TERM_CODE], bits, 0);
    int rc = reading_set_shape(reading, ROLE_WEIGHT, words * 32 / bits);
    if (rc == 0)
        rc = blocks_take_scales(reading, ROLE_SCALES, group, DTYPE_OTHER);
    if (rc == 0)
        rc = part_take_grid(reading, ROLE_BIASES, TERM_BIAS);
    if (rc < 0)
        return rc;
    grids[TERM_BIAS].block_columns = group;
    const struct layout *scales = part_layout(reading, ROLE_SCALES);
    return part_expect_matrix(reading, ROLE_BIASES, axis_from_end(scales, 1),
                              axis_from_end(scales, 0));
}

static int read_mlx(struct reading *reading)
{
    if (!reading->settings)
        return error_no_settings();
    uint64_t bits, group;
    find_mlx_settings(reading, &bits, &group);
    int rc = part_take(reading, ROLE_WEIGHT);
    if (rc == 0)
        rc = part_take(reading, ROLE_SCALES);
    if (rc < 0)
        return rc;
    /* The modes other than affine are told by their scales of one byte. */
    bool affine = part_type(reading, ROLE_SCALES) != DTYPE_UINT8;
    bool nvfp4 = bits == 4 && group == NVFP4_BLOCK,
         mx = (bits == 4 || bits == 8) && group == MX_BLOCK;
    if (affine ? bits == 0 || bits > 8 || group == 0 : !nvfp4 && !mx)
        return error_set(ENOTSUP,
                         "found %" PRIu64 " bits in groups of %" PRIu64
                         " in its settings, which fits no mode of MLX",
                         bits, group);
    if (affine)
        return read_mlx_affine(reading, (unsigned)bits, group);
    rc = blocks_take_floats(reading, ROLE_WEIGHT, (unsigned)bits);
    return rc < 0 ? rc
                  : blocks_take_scales(reading, ROLE_SCALES, group,
                                       nvfp4 ? DTYPE_FLOAT8_E4M3FN : DTYPE_FLOAT8_E8M0FNU);
}

const struct family family_mlx = {claims_mlx, read_mlx};
