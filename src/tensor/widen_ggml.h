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

#endif
