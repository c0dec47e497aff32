/* The commonest types again, for x86 processors with AVX2. The bits are the portable kernels'. */
#include "tensor/widen_kernels.h"

#ifdef __x86_64__

#include "base/bytes.h"
#include "tensor/widen_ggml.h"

#include <cpuid.h>
#include <immintrin.h>
#include <pthread.h>

#define AVX2 __attribute__((target("avx2,f16c")))
#define INLINE static inline __attribute__((always_inline)) AVX2

INLINE __m128i load_16(const void *bytes)
{
    return _mm_loadu_si128((const __m128i_u *)bytes);
}

INLINE float widen_half(struct half half)
{
    return _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(load_u16(half.bytes))));
}

/* The bits under `mask` of each byte, once shifted down. */
INLINE __m128i field(__m128i bytes, int shift, char mask)
{
    return _mm_and_si128(_mm_srli_epi16(bytes, shift), _mm_set1_epi8(mask));
}

/* Stores factor * code - offset for sixteen signed codes. Taking away +0 changes no bit. */
INLINE void scale_16(__m128i codes, float factor, float offset, loose_float *out)
{
    __m256 factors = _mm256_set1_ps(factor), offsets = _mm256_set1_ps(offset);
    __m256 first = _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(codes));
    __m256 second = _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_srli_si128(codes, 8)));
    first = _mm256_sub_ps(_mm256_mul_ps(factors, first), offsets);
    second = _mm256_sub_ps(_mm256_mul_ps(factors, second), offsets);
    memcpy(out, &first, sizeof first);
    memcpy(out + 8, &second, sizeof second);
}

static AVX2 void widen_bfloat16(const void *blocks, size_t block_count, void *floats)
{
    const uint8_t *in = blocks;
    uint8_t *out = floats;
    for (; block_count >= 8; block_count -= 8, in += 16, out += 32)
        _mm256_storeu_si256((__m256i_u *)out,
                            _mm256_slli_epi32(_mm256_cvtepu16_epi32(load_16(in)), 16));
    widen_float_kernel(DTYPE_BFLOAT16)(in, block_count, out);
}

static AVX2 void widen_q4_0(const void *blocks, size_t block_count, void *floats)
{
    const struct block_q4_0 *block = blocks;
    for (loose_float *out = floats; block_count > 0; block_count--, block++, out += 32) {
        float factor = widen_half(block->scale);
        __m128i bytes = load_16(block->codes), zero = _mm_set1_epi8(8);
        scale_16(_mm_sub_epi8(field(bytes, 0, 15), zero), factor, 0, out);
        scale_16(_mm_sub_epi8(field(bytes, 4, 15), zero), factor, 0, out + 16);
    }
}

static AVX2 void widen_q8_0(const void *blocks, size_t block_count, void *floats)
{
    const struct block_q8_0 *block = blocks;
    for (loose_float *out = floats; block_count > 0; block_count--, block++, out += 32) {
        float factor = widen_half(block->scale);
        scale_16(load_16(block->codes), factor, 0, out);
        scale_16(load_16(block->codes + 16), factor, 0, out + 16);
    }
}

static AVX2 void widen_q4_k(const void *blocks, size_t block_count, void *floats)
{
    const struct block_q4_k *block = blocks;
    for (loose_float *out = floats; block_count > 0; block_count--, block++) {
        float block_factor = widen_half(block->scale), block_offset = widen_half(block->offset);
#pragma GCC unroll 8
        for (unsigned i = 0; i < 8; i++, out += 32) {
            struct group_factors group = group_factors(block->groups, i);
            float factor = block_factor * (float)group.scale;
            float offset = block_offset * (float)group.offset;
            const uint8_t *bytes = block->codes + i / 2 * 32;
            int shift = i % 2 ? 4 : 0;
            scale_16(field(load_16(bytes), shift, 15), factor, offset, out);
            scale_16(field(load_16(bytes + 16), shift, 15), factor, offset, out + 16);
        }
    }
}

static AVX2 void widen_q6_k(const void *blocks, size_t block_count, void *floats)
{
    const struct block_q6_k *block = blocks;
    for (loose_float *out = floats; block_count > 0; block_count--, block++) {
        float factor = widen_half(block->scale);
#pragma GCC unroll 16
        for (int i = 0; i < 16; i++, out += 16) {
            /* Each half of a block has 64 bytes of low bits, and 32 of high bits. */
            __m128i low = field(load_16(block->low + i / 8 * 64 + i % 4 * 16), i % 8 / 4 * 4, 15);
            __m128i high = field(load_16(block->high + i / 8 * 32 + i % 2 * 16), i % 8 / 2 * 2, 3);
            __m128i codes = _mm_or_si128(low, _mm_slli_epi16(high, 4));
            scale_16(_mm_sub_epi8(codes, _mm_set1_epi8(32)), factor * (float)block->groups[i], 0,
                     out);
        }
    }
}

static bool supported;

/* Asked once, because under a hypervisor CPUID costs microseconds. */
static void examine_processor(void)
{
    unsigned eax, ebx, ecx, edx;
    __builtin_cpu_init();
    supported = __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
                (ecx & bit_F16C);
}

widen_fn *widen_avx2_kernel(enum dtype_id id)
{
    static widen_fn *const kernels[DTYPE_COUNT] = {
        [DTYPE_BFLOAT16] = widen_bfloat16, [DTYPE_Q4_0] = widen_q4_0, [DTYPE_Q8_0] = widen_q8_0,
        [DTYPE_Q4_K] = widen_q4_k,         [DTYPE_Q6_K] = widen_q6_k,
    };
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, examine_processor);
    return supported ? kernels[id] : NULL;
}

#else

widen_fn *widen_avx2_kernel(enum dtype_id id)
{
    (void)id;
    return NULL;
}

#endif
