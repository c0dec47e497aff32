/*
 * Decoders for ggml's blocks. Each spreads a block's codes into bytes and then scales them, in
 * loops of fixed length that compilers vectorize. The bits are those of gguf-py, whose float
 * operations they keep but for exact powers of two.
 *
 * This is compiled once for each kind of processor. Whoever includes it first defines TARGET and
 * INLINE, and the steps that gain from its instructions, as widen_ggml.c does.
 */
#ifndef TENSOR_WIDEN_BLOCKS_H
#define TENSOR_WIDEN_BLOCKS_H

INLINE float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Each run of `run` bytes holds several runs of codes of `bits` each, the first in the low bits. */
INLINE void spread(const uint8_t *restrict bytes, size_t size, size_t run, unsigned bits,
                   int8_t *restrict codes)
{
    for (size_t start = 0; start < size; start += run)
#pragma GCC unroll 8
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
    spread_bits(high, tops);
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
static const int8_t doubled_float4[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

INLINE void decode_mxfp4(const struct block_mxfp4 *block, loose_float *out)
{
    uint32_t exponent = block->exponent;
    uint32_t half_power = exponent > 1 ? (exponent - 1) << FLOAT32_FRACTION_BITS
                                       : 1u << (FLOAT32_FRACTION_BITS - 2 + exponent);
    decode_levels(block->codes, doubled_float4, float_from_bits(half_power), out);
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
#pragma GCC unroll 8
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

INLINE void decode_q1_0(const struct block_q1_0 *block, loose_float *out)
{
    int8_t codes[128];
    for (size_t i = 0; i < 4; i++)
        spread_bits(block->codes + 4 * i, codes + 32 * i);
    for (size_t i = 0; i < 128; i++)
        codes[i] = (int8_t)(codes[i] * 2);
    scale(codes, 128, 1, widen_half(block->scale), out);
}

INLINE void decode_q2_0(const struct block_q2_0 *block, loose_float *out)
{
    int8_t codes[64];
    for (size_t i = 0; i < 16; i++) {
        uint32_t byte = block->codes[i];
        store_u32(codes + 4 * i, (byte | byte << 6 | byte << 12 | byte << 18) & 0x03030303);
    }
    scale(codes, 64, 1, widen_half(block->scale), out);
}

INLINE void decode_q8_k(const struct block_q8_k *block, loose_float *out)
{
    scale(block->codes, 256, 0, float_from_bits(load_u32(block->scale)), out);
}

/* A scale is a float8_e4m3fn with no sign, whose NaN stands for zero. It is halved, as in mxfp4. */
INLINE void decode_nvfp4(const struct block_nvfp4 *block, loose_float *out)
{
    int8_t codes[64];
    for (size_t i = 0; i < 4; i++) {
        uint64_t pairs = load_u64(block->codes + 8 * i);
        store_u64(codes + 16 * i, pairs & 15 * EACH_BYTE);
        store_u64(codes + 16 * i + 8, pairs >> 4 & 15 * EACH_BYTE);
    }
    translate(codes, 64, doubled_float4);
    for (size_t i = 0; i < 4; i++) {
        unsigned code = block->scales[i] == 0x7f ? 0 : block->scales[i] & 0x7f;
        struct half shifted = {{(uint8_t)(code << 7), (uint8_t)(code >> 1)}};
        scale(codes + 16 * i, 16, 0, widen_half(shifted) * 0x1p7f, out + 16 * i);
    }
}

/* Gives eight magnitudes, none of them zero, their signs. */
INLINE void store_signed(int8_t codes[8], uint64_t magnitudes, unsigned signs)
{
    uint64_t negative = bits_to_bytes(signs);
    store_u64(codes, (magnitudes ^ negative * 255) + negative);
}

/* Seven signs imply the eighth, which makes the number of negative ones even. */
INLINE unsigned complete_signs(uint32_t word)
{
    return (word & 127) | (unsigned)__builtin_parity(word & 127) << 7;
}

INLINE float odd_scale(float factor, unsigned group)
{
    return factor * (float)(2 * group + 1);
}

INLINE unsigned nibble(const uint8_t *bytes, size_t index)
{
    return bytes[index / 2] >> index % 2 * 4 & 15;
}

INLINE void decode_iq2_xxs(const struct block_iq2_xxs *block, loose_float *out)
{
    float factor = widen_half(block->scale) / 8;
    for (size_t i = 0; i < 8; i++) {
        int8_t codes[32];
        uint32_t word = load_u32(block->groups[i].signs);
        for (size_t j = 0; j < 4; j++)
            store_signed(codes + 8 * j, codebook_iq2_xxs[block->groups[i].indices[j]],
                         complete_signs(word >> 7 * j));
        scale(codes, 32, 0, odd_scale(factor, word >> 28), out + 32 * i);
    }
}

INLINE void scale_sixteen_groups(const int8_t codes[256], const uint8_t groups[8], float factor,
                                 loose_float *out)
{
    for (size_t i = 0; i < 16; i++)
        scale(codes + 16 * i, 16, 0, odd_scale(factor, nibble(groups, i)), out + 16 * i);
}

INLINE void decode_iq2_xs(const struct block_iq2_xs *block, loose_float *out)
{
    int8_t codes[256];
    for (size_t i = 0; i < 32; i++) {
        uint16_t word = load_u16(block->words[i]);
        store_signed(codes + 8 * i, codebook_iq2_xs[word & 511], complete_signs(word >> 9));
    }
    scale_sixteen_groups(codes, block->groups, widen_half(block->scale) / 8, out);
}

INLINE void decode_iq2_s(const struct block_iq2_s *block, loose_float *out)
{
    int8_t codes[256];
    uint64_t high = load_u64(block->high);
    for (size_t i = 0; i < 32; i++, high >>= 2)
        store_signed(codes + 8 * i, codebook_iq2_s[block->low[i] | (high & 3) << 8],
                     block->signs[i]);
    scale_sixteen_groups(codes, block->groups, widen_half(block->scale) / 8, out);
}

INLINE void decode_iq3_xxs(const struct block_iq3_xxs *block, loose_float *out)
{
    float factor = widen_half(block->scale) / 4;
    const uint8_t *index = block->indices;
    for (size_t i = 0; i < 8; i++) {
        int8_t codes[32];
        uint32_t word = load_u32(block->signs[i]);
        for (size_t j = 0; j < 4; j++, index += 2)
            store_signed(codes + 8 * j,
                         codebook_iq3_xxs[index[0]] | (uint64_t)codebook_iq3_xxs[index[1]] << 32,
                         complete_signs(word >> 7 * j));
        scale(codes, 32, 0, odd_scale(factor, word >> 28), out + 32 * i);
    }
}

INLINE void decode_iq3_s(const struct block_iq3_s *block, loose_float *out)
{
    int8_t codes[256];
    uint64_t high = load_u64(block->high);
    for (size_t i = 0; i < 32; i++, high >>= 2) {
        uint64_t first = codebook_iq3_s[block->low[2 * i] | (high & 1) << 8];
        uint64_t second = codebook_iq3_s[block->low[2 * i + 1] | (high & 2) << 7];
        store_signed(codes + 8 * i, first | second << 32, block->signs[i]);
    }
    float factor = widen_half(block->scale);
    for (size_t i = 0; i < 8; i++)
        scale(codes + 32 * i, 32, 0, odd_scale(factor, nibble(block->groups, i)), out + 32 * i);
}

/* The codes count eighths, from 9 for zero. */
INLINE void store_iq1(int8_t codes[8], unsigned index, unsigned down)
{
    store_u64(codes, 8 * codebook_iq1_s[index] + 2 * EACH_BYTE * (1 - down));
}

INLINE void decode_iq1_s(const struct block_iq1_s *block, loose_float *out)
{
    float factor = widen_half(block->scale) / 8;
    for (size_t i = 0; i < 8; i++) {
        int8_t codes[32];
        unsigned word = load_u16(block->groups[i]);
        for (size_t j = 0; j < 4; j++)
            store_iq1(codes + 8 * j, block->low[4 * i + j] | (word >> 3 * j & 7) << 8, word >> 15);
        scale(codes, 32, 9, odd_scale(factor, word >> 12 & 7), out + 32 * i);
    }
}

INLINE void decode_iq1_m(const struct block_iq1_m *block, loose_float *out)
{
    int8_t codes[256];
    for (size_t i = 0; i < 32; i++) {
        unsigned high = nibble(block->high, i);
        store_iq1(codes + 8 * i, block->low[i] | (high & 7) << 8, high >> 3);
    }
    const uint8_t(*words)[2] = block->groups;
    struct half gathered = {{(uint8_t)(words[0][1] >> 4 | (words[1][1] & 0xf0)),
                             (uint8_t)(words[2][1] >> 4 | (words[3][1] & 0xf0))}};
    float factor = widen_half(gathered) / 8;
    for (size_t i = 0; i < 16; i++)
        scale(codes + 16 * i, 16, 9, odd_scale(factor, load_u16(words[i / 4]) >> i % 4 * 3 & 7),
              out + 16 * i);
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
    X(TQ2_0, tq2_0, 256, 66)                                                                       \
    X(Q1_0, q1_0, 128, 18)                                                                         \
    X(Q2_0, q2_0, 64, 18)                                                                          \
    X(Q8_K, q8_k, 256, 292)                                                                        \
    X(NVFP4, nvfp4, 64, 36)                                                                        \
    X(IQ1_S, iq1_s, 256, 50)                                                                       \
    X(IQ1_M, iq1_m, 256, 56)                                                                       \
    X(IQ2_XXS, iq2_xxs, 256, 66)                                                                   \
    X(IQ2_XS, iq2_xs, 256, 74)                                                                     \
    X(IQ2_S, iq2_s, 256, 82)                                                                       \
    X(IQ3_XXS, iq3_xxs, 256, 98)                                                                   \
    X(IQ3_S, iq3_s, 256, 110)

#define DEFINE_KERNEL(id, name, items, bytes)                                                      \
    static TARGET void widen_##name(const void *blocks, size_t block_count, void *floats)          \
    {                                                                                              \
        _Static_assert(sizeof(struct block_##name) == (bytes), "a block has no padding");          \
        const struct block_##name *in = blocks;                                                    \
        for (size_t i = 0; i < block_count; i++)                                                   \
            decode_##name(in + i, (loose_float *)floats + i * (items));                            \
        finish_stores();                                                                           \
    }
GGML_KINDS(DEFINE_KERNEL)

static widen_fn *block_kernel(enum dtype_id id)
{
#define KERNEL(id, name, ...) [DTYPE_##id] = widen_##name,
    static widen_fn *const kernels[DTYPE_COUNT] = {GGML_KINDS(KERNEL)};
    return kernels[id];
}

#endif
