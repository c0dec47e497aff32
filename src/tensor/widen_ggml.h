/*
 * ggml's blocks as they are stored. A value is a small integer code times a scale, and in some
 * kinds plus or minus an offset. The 256-element kinds give each group of 16 or 32 codes an integer
 * scale of its own, which multiplies the block's.
 */
#ifndef TENSOR_WIDEN_GGML_H
#define TENSOR_WIDEN_GGML_H

#include <stdint.h>

/* IEEE binary16, as bytes so that no block needs alignment. */
struct half {
    uint8_t bytes[2];
};

struct block_q4_0 {
    struct half scale;
    uint8_t codes[16];
};

struct block_q4_1 {
    struct half scale, offset;
    uint8_t codes[16];
};

struct block_q5_0 {
    struct half scale;
    uint8_t high[4], low[16];
};

struct block_q5_1 {
    struct half scale, offset;
    uint8_t high[4], low[16];
};

struct block_q8_0 {
    struct half scale;
    int8_t codes[32];
};

struct block_iq4_nl {
    struct half scale;
    uint8_t codes[16];
};

struct block_mxfp4 {
    uint8_t exponent, codes[16];
};

struct block_q2_k {
    uint8_t groups[16], codes[64];
    struct half scale, offset;
};

struct block_q3_k {
    uint8_t high[32], low[64], groups_low[8], groups_high[4];
    struct half scale;
};

struct block_q4_k {
    struct half scale, offset;
    uint8_t groups[12], codes[128];
};

struct block_q5_k {
    struct half scale, offset;
    uint8_t groups[12], high[32], low[128];
};

struct block_q6_k {
    uint8_t low[128], high[64];
    int8_t groups[16];
    struct half scale;
};

struct block_iq4_xs {
    struct half scale;
    uint8_t groups_high[2], groups_low[4], codes[128];
};

struct block_tq1_0 {
    uint8_t first[32], second[16], third[4];
    struct half scale;
};

struct block_tq2_0 {
    uint8_t codes[64];
    struct half scale;
};

struct block_q1_0 {
    struct half scale;
    uint8_t codes[16];
};

struct block_q2_0 {
    struct half scale;
    uint8_t codes[16];
};

struct block_q8_k {
    uint8_t scale[4]; /* a float32 */
    int8_t codes[256];
    uint8_t sums[32];
};

struct block_nvfp4 {
    uint8_t scales[4], codes[32];
};

/*
 * In the kinds below, an index into a codebook stands for four or eight magnitudes, and the signs
 * are apart. A word of signs has seven bits for each eight elements, and a group's scale on top.
 */
struct block_iq2_xxs {
    struct half scale;
    struct {
        uint8_t indices[4], signs[4];
    } groups[8];
};

struct block_iq2_xs {
    struct half scale;
    uint8_t words[32][2]; /* nine bits of index, and seven of signs */
    uint8_t groups[8];
};

struct block_iq2_s {
    struct half scale;
    uint8_t low[32], signs[32], high[8], groups[8];
};

struct block_iq3_xxs {
    struct half scale;
    uint8_t indices[64], signs[8][4];
};

struct block_iq3_s {
    struct half scale;
    uint8_t low[64], high[8], signs[32], groups[4];
};

/* The iq1 kinds have -1, 0 and 1 in their codebook, and move each entry up or down by an eighth. */
struct block_iq1_s {
    struct half scale;
    uint8_t low[32];
    uint8_t groups[8][2]; /* four times three high bits, a scale of three, and the direction */
};

struct block_iq1_m {
    uint8_t low[32];
    uint8_t high[16];     /* in each half, three high bits and the direction */
    uint8_t groups[4][2]; /* four scales of three bits, and a quarter of the block's */
};

/* An entry has a byte for each element, the first in the low bits. Those of iq1 are one too high.
 */
extern const uint64_t codebook_iq1_s[2048];
extern const uint64_t codebook_iq2_xxs[256], codebook_iq2_xs[512], codebook_iq2_s[1024];
extern const uint32_t codebook_iq3_xxs[256], codebook_iq3_s[512];

struct group_factors {
    int scale, offset;
};

/*
 * Q4_K and Q5_K keep eight pairs of six-bit numbers in twelve bytes. The first four scales and
 * offsets have a byte each, whose top two bits complete the nibbles of the other four.
 */
static inline struct group_factors group_factors(const uint8_t packed[12], unsigned group)
{
    const uint8_t *column = packed + group % 4;
    if (group < 4)
        return (struct group_factors){column[0] & 63, column[4] & 63};
    return (struct group_factors){column[0] >> 6 << 4 | (column[8] & 15),
                                  column[4] >> 6 << 4 | column[8] >> 4};
}

#define EACH_BYTE UINT64_C(0x0101010101010101)

/* Makes a byte of each of eight bits. */
static inline uint64_t bits_to_bytes(unsigned bits)
{
    uint64_t kept = bits * EACH_BYTE & UINT64_C(0x8040201008040201);
    return (kept + 127 * EACH_BYTE) >> 7 & EACH_BYTE;
}

#endif
