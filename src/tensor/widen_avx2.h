/*
 * The decoders again, for x86 processors with AVX2. The bits are the portable kernels'. Whoever
 * includes this first defines UNCACHED: whether the results are written past the cache.
 */
#ifndef TENSOR_WIDEN_AVX2_H
#define TENSOR_WIDEN_AVX2_H

#include "tensor/widen_kernels.h"

#ifdef __x86_64__

#include "base/bytes.h"
#include "base/cpu.h"
#include "tensor/widen_ggml.h"

#include <immintrin.h>

#define TARGET __attribute__((target("avx2,f16c")))
#define INLINE static inline __attribute__((always_inline)) TARGET

INLINE __m128i load_16(const void *bytes)
{
    return _mm_loadu_si128((const __m128i_u *)bytes);
}

INLINE float widen_half(struct half half)
{
    return _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(load_u16(half.bytes))));
}

INLINE void spread_bits(const uint8_t bytes[4], int8_t codes[32])
{
    const long long each = (long long)EACH_BYTE;
    __m256i copies = _mm256_shuffle_epi8(_mm256_set1_epi32((int)load_u32(bytes)),
                                         _mm256_setr_epi64x(0, each, 2 * each, 3 * each));
    __m256i kept = _mm256_and_si256(copies, _mm256_set1_epi64x((long long)0x8040201008040201));
    _mm256_storeu_si256((__m256i_u *)codes, _mm256_min_epu8(kept, _mm256_set1_epi8(1)));
}

INLINE void translate(int8_t *codes, size_t count, const int8_t levels[16])
{
    for (size_t i = 0; i < count; i += 16)
        _mm_storeu_si128((__m128i_u *)(codes + i),
                         _mm_shuffle_epi8(load_16(levels), load_16(codes + i)));
}

INLINE __m256 scale_eight(const int8_t *codes, int zero, float factor)
{
    __m256i wide = _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i_u *)codes));
    return _mm256_set1_ps(factor) *
           _mm256_cvtepi32_ps(_mm256_sub_epi32(wide, _mm256_set1_epi32(zero)));
}

INLINE void store_eight(loose_float *out, __m256 values)
{
    if (UNCACHED && (uintptr_t)out % 16 == 0) {
        _mm_stream_ps((float *)out, _mm256_castps256_ps128(values));
        _mm_stream_ps((float *)out + 4, _mm256_extractf128_ps(values, 1));
    } else {
        memcpy(out, &values, sizeof values);
    }
}

/* Other threads would see stores that pass the cache in no certain order. */
INLINE void finish_stores(void)
{
    if (UNCACHED)
        _mm_sfence();
}

INLINE void scale(const int8_t *codes, size_t count, int zero, float factor, loose_float *out)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i += 8)
        store_eight(out + i, scale_eight(codes + i, zero, factor));
}

INLINE void scale_and_add(const int8_t *codes, size_t count, float factor, float offset,
                          loose_float *out)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i += 8)
        store_eight(out + i, scale_eight(codes + i, 0, factor) + offset);
}

INLINE void scale_and_subtract(const int8_t *codes, size_t count, float factor, float offset,
                               loose_float *out)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i += 8)
        store_eight(out + i, scale_eight(codes + i, 0, factor) - offset);
}

#include "tensor/widen_blocks.h"

static TARGET void widen_bfloat16(const void *blocks, size_t block_count, void *floats)
{
    const uint8_t *in = blocks;
    loose_float *out = floats;
    for (; block_count >= 8; block_count -= 8, in += 16, out += 8)
        store_eight(out,
                    _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_16(in)), 16)));
    finish_stores();
    widen_float_kernel(DTYPE_BFLOAT16)(in, block_count, out);
}

static widen_fn *find_kernel(enum dtype_id id)
{
    if (!cpu_has_avx2())
        return NULL;
    return id == DTYPE_BFLOAT16 ? widen_bfloat16 : block_kernel(id);
}

#else

static widen_fn *find_kernel(enum dtype_id id)
{
    (void)id;
    return NULL;
}

#endif
#endif
