/*
 * Portable decoders for ggml's blocks. Each spreads a block's codes into bytes and then scales
 * them, in loops of fixed length that compilers vectorize. The float operations and their order
 * are those of gguf-py, so the bits are too.
 */
#include "tensor/widen_ggml.h"

#include "base/bytes.h"
#include "tensor/widen_kernels.h"

#include <math.h>

#define INLINE static inline __attribute__((always_inline))

INLINE float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE float widen_half(struct half half)
{
    uint32_t code = load_u16(half.bytes), magnitude = code & 0x7fff;
    uint32_t sign = code >> 15 << 31;
    if (magnitude >= 0x7c00)
        return float_from_bits(sign | FLOAT32_INFINITY | magnitude << 13);
    if (magnitude >= 0x400)
        return float_from_bits(sign | ((magnitude << 13) + ((FLOAT32_BIAS - 15u) << 23)));
    return copysignf((float)magnitude * 0x1p-24f, float_from_bits(sign));
}

/* Each run of `run` bytes holds several runs of codes of `bits` each, the first in the low bits. */
INLINE void spread(const uint8_t *restrict bytes, size_t size, size_t run, unsigned bits,
                   int8_t *restrict codes)
{
    for (size_t start = 0; start < size; start += run)
        for (unsigned shift = 0; shift < 8; shift += bits, codes += run)
            for (size_t i = 0; i < run; i++)
                codes[i] = (int8_t)(bytes[start + i] >> shift & ((1 << bits) - 1));
}

/* Puts `high` above the `low_bits` that `codes` has. */
INLINE void join(int8_t *restrict codes, const int8_t *restrict high, size_t count,
                 unsigned low_bits)
{
    for (size_t i = 0; i < count; i++)
        codes[i] = (int8_t)(codes[i] | high[i] << low_bits);
}

INLINE void translate(int8_t *codes, size_t count, const int8_t levels[16])
{
    for (size_t i = 0; i < count; i++)
        codes[i] = levels[codes[i]];
}

/* `zero` is the code that stands for 0. */
INLINE void scale(const int8_t *restrict codes, size_t count, int zero, float factor,
                  loose_float *restrict out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = factor * (float)(codes[i] - zero);
}

INLINE void scale_and_add(const int8_t *restrict codes, size_t count, float factor, float offset,
                          loose_float *restrict out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = factor * (float)codes[i] + offset;
}

INLINE void scale_and_subtract(const int8_t *restrict codes, size_t count, float factor,
                               float offset, loose_float *restrict out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = factor * (float)codes[i] - offset;
}

INLINE void decode_q4_0(const struct block_q4_0 *block, loose_float *out)
{
    int8_t codes[32];
    spread(block->codes, 16, 16, 4, codes);
    scale(codes, 32, 8, widen_half(block->scale), out);
}

INLINE void decode_q4_1(const struct block_q4_1 *block, loose_float *out)
{
    int8_t codes[32];
    spread(block->codes, 16, 16, 4, codes);
    scale_and_add(codes, 32, widen_half(block->scale), widen_half(block->offset), out);
}

INLINE void spread_five_bits(const uint8_t low[16], const uint8_t high[4], int8_t codes[32])
{
    int8_t tops[32];
    spread(low, 16, 16, 4, codes);
    spread(high, 4, 1, 1, tops);
    join(codes, tops, 32, 4);
}

INLINE void decode_q5_0(const struct block_q5_0 *block, loose_float *out)
{
    int8_t codes[32];
    spread_five_bits(block->low, block->high, codes);
    scale(codes, 32, 16, widen_half(block->scale), out);
}

INLINE void decode_q5_1(const struct block_q5_1 *block, loose_float *out)
{
    int8_t codes[32];
    spread_five_bits(block->low, block->high, codes);
    scale_and_add(codes, 32, widen_half(block->scale), widen_half(block->offset), out);
}

INLINE void decode_q8_0(const struct block_q8_0 *block, loose_float *out)
{
    scale(block->codes, 32, 0, widen_half(block->scale), out);
}

static const int8_t iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                      1,    13,   25,  38,  53,  69,  89,  113};

INLINE void decode_levels(const uint8_t nibbles[16], const int8_t levels[16], float factor,
                          loose_float *out)
{
    int8_t codes[32];
    spread(nibbles, 16, 16, 4, codes);
    translate(codes, 32, levels);
    scale(codes, 32, 0, factor, out);
}

INLINE void decode_iq4_nl(const struct block_iq4_nl *block, loose_float *out)
{
    decode_levels(block->codes, iq4_levels, widen_half(block->scale), out);
}

/* ggml doubles the float4 values to make them integers, so there is no minus zero, and no NaN. */
INLINE void decode_mxfp4(const struct block_mxfp4 *block, loose_float *out)
{
    static const int8_t doubled[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    uint32_t exponent = block->exponent;
    uint32_t half_power = exponent > 1 ? (exponent - 1) << FLOAT32_FRACTION_BITS
                                       : 1u << (FLOAT32_FRACTION_BITS - 2 + exponent);
    decode_levels(block->codes, doubled, float_from_bits(half_power), out);
}

INLINE void decode_q2_k(const struct block_q2_k *block, loose_float *out)
{
    int8_t codes[256];
    spread(block->codes, 64, 32, 2, codes);
    float factor = widen_half(block->scale), offset = widen_half(block->offset);
    for (size_t i = 0; i < 16; i++)
        scale_and_subtract(codes + 16 * i, 16, factor * (float)(block->groups[i] & 15),
                           offset * (float)(block->groups[i] >> 4), out + 16 * i);
}

INLINE void decode_q3_k(const struct block_q3_k *block, loose_float *out)
{
    int8_t codes[256], groups[16], tops[256];
    spread(block->low, 64, 32, 2, codes);
    spread(block->high, 32, 32, 1, tops);
    join(codes, tops, 256, 2);
    spread(block->groups_low, 8, 8, 4, groups);
    spread(block->groups_high, 4, 4, 2, tops);
    join(groups, tops, 16, 4);

    float factor = widen_half(block->scale);
    for (size_t i = 0; i < 16; i++)
        scale(codes + 16 * i, 16, 4, factor * (float)(groups[i] - 32), out + 16 * i);
}

INLINE void scale_eight_groups(const int8_t codes[256], const uint8_t groups[12], float factor,
                               float offset, loose_float *out)
{
    for (unsigned i = 0; i < 8; i++) {
        struct group_factors group = group_factors(groups, i);
        scale_and_subtract(codes + 32 * i, 32, factor * (float)group.scale,
                           offset * (float)group.offset, out + 32 * i);
    }
}

INLINE void decode_q4_k(const struct block_q4_k *block, loose_float *out)
{
    int8_t codes[256];
    spread(block->codes, 128, 32, 4, codes);
    scale_eight_groups(codes, block->groups, widen_half(block->scale), widen_half(block->offset),
                       out);
}

INLINE void decode_q5_k(const struct block_q5_k *block, loose_float *out)
{
    int8_t codes[256], tops[256];
    spread(block->low, 128, 32, 4, codes);
    spread(block->high, 32, 32, 1, tops);
    join(codes, tops, 256, 4);
    scale_eight_groups(codes, block->groups, widen_half(block->scale), widen_half(block->offset),
                       out);
}

INLINE void decode_q6_k(const struct block_q6_k *block, loose_float *out)
{
    int8_t codes[256], tops[256];
    spread(block->low, 128, 64, 4, codes);
    spread(block->high, 64, 32, 2, tops);
    join(codes, tops, 256, 4);
    float factor = widen_half(block->scale);
    for (size_t i = 0; i < 16; i++)
        scale(codes + 16 * i, 16, 32, factor * (float)block->groups[i], out + 16 * i);
}

INLINE void decode_iq4_xs(const struct block_iq4_xs *block, loose_float *out)
{
    int8_t groups[8], tops[8];
    spread(block->groups_low, 4, 1, 4, groups);
    spread(block->groups_high, 2, 1, 2, tops);
    join(groups, tops, 8, 4);
    float factor = widen_half(block->scale);
    for (size_t i = 0; i < 8; i++)
        decode_levels(block->codes + 16 * i, iq4_levels, factor * (float)(groups[i] - 32),
                      out + 32 * i);
}

/* Each byte is a fraction of 256 whose leading base-3 digits are codes. */
INLINE void spread_ternary(const uint8_t *restrict bytes, size_t run, unsigned digits,
                           int8_t *restrict codes)
{
    for (unsigned digit = 0, power = 1; digit < digits; digit++, power *= 3, codes += run)
        for (size_t i = 0; i < run; i++)
            codes[i] = (int8_t)((uint8_t)(bytes[i] * power) * 3 >> 8);
}

INLINE void decode_tq1_0(const struct block_tq1_0 *block, loose_float *out)
{
    int8_t codes[256];
    spread_ternary(block->first, 32, 5, codes);
    spread_ternary(block->second, 16, 5, codes + 160);
    spread_ternary(block->third, 4, 4, codes + 240);
    scale(codes, 256, 1, widen_half(block->scale), out);
}

INLINE void decode_tq2_0(const struct block_tq2_0 *block, loose_float *out)
{
    int8_t codes[256];
    spread(block->codes, 64, 32, 2, codes);
    scale(codes, 256, 1, widen_half(block->scale), out);
}

/* X(ID, name, elements in a block, bytes in a block) */
#define GGML_KINDS(X)                                                                              \
    X(Q4_0, q4_0, 32, 18)                                                                          \
    X(Q4_1, q4_1, 32, 20)                                                                          \
    X(Q5_0, q5_0, 32, 22)                                                                          \
    X(Q5_1, q5_1, 32, 24)                                                                          \
    X(Q8_0, q8_0, 32, 34)                                                                          \
    X(IQ4_NL, iq4_nl, 32, 18)                                                                      \
    X(MXFP4, mxfp4, 32, 17)                                                                        \
    X(Q2_K, q2_k, 256, 84)                                                                         \
    X(Q3_K, q3_k, 256, 110)                                                                        \
    X(Q4_K, q4_k, 256, 144)                                                                        \
    X(Q5_K, q5_k, 256, 176)                                                                        \
    X(Q6_K, q6_k, 256, 210)                                                                        \
    X(IQ4_XS, iq4_xs, 256, 136)                                                                    \
    X(TQ1_0, tq1_0, 256, 54)                                                                       \
    X(TQ2_0, tq2_0, 256, 66)

#define DEFINE_KERNEL(id, name, items, bytes)                                                      \
    static void widen_##name(const void *blocks, size_t block_count, void *floats)                 \
    {                                                                                              \
        _Static_assert(sizeof(struct block_##name) == (bytes), "a block has no padding");          \
        const struct block_##name *in = blocks;                                                    \
        for (size_t i = 0; i < block_count; i++)                                                   \
            decode_##name(in + i, (loose_float *)floats + i * (items));                            \
    }
GGML_KINDS(DEFINE_KERNEL)

widen_fn *widen_ggml_kernel(enum dtype_id id)
{
#define KERNEL(id, name, ...) [DTYPE_##id] = widen_##name,
    static widen_fn *const kernels[DTYPE_COUNT] = {GGML_KINDS(KERNEL)};
    return kernels[id];
}
