/* IEEE binary16, for which C11 has no type. */
#ifndef TENSOR_HALF_H
#define TENSOR_HALF_H

#include <stdint.h>
#include <string.h>

/* Exact, and a NaN keeps its payload. It has no branch, so that loops over it vectorize. */
static inline float half_to_float(uint16_t half)
{
    uint32_t magnitude = half & 0x7fffu, small_bits;
    /* Subnormal halves go through an integer, since a job may have told its FPU to flush them. */
    float small = (float)(int32_t)magnitude * 0x1p-24f;
    memcpy(&small_bits, &small, sizeof small_bits);
    uint32_t large_bits = (magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000u : 0x38000000u);
    uint32_t is_small = -(uint32_t)(magnitude < 0x400);
    uint32_t bits = (small_bits & is_small) | (large_bits & ~is_small) | (half & 0x8000u) << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

#endif
