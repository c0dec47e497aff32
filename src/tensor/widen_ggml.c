/* The portable decoders for ggml's blocks: the steps that widen_blocks.h is made of, in plain C. */
#include "tensor/widen_ggml.h"

#include "base/bytes.h"
#include "tensor/half.h"
#include "tensor/widen_kernels.h"

#define TARGET
#define INLINE static inline __attribute__((always_inline))

INLINE float widen_half(struct half half)
{
    return half_to_float(load_u16(half.bytes));
}

/* Makes a byte of each of 32 bits. */
INLINE void spread_bits(const uint8_t bytes[4], int8_t codes[32])
{
    for (size_t i = 0; i < 4; i++)
        store_u64(codes + 8 * i, bits_to_bytes(bytes[i]));
}

/* Here and below, `count` is a multiple of 16. */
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

INLINE void finish_stores(void)
{
}

#include "tensor/widen_blocks.h"

widen_fn *widen_ggml_kernel(enum dtype_id id)
{
    return block_kernel(id);
}
