/* float32 to bfloat16 and the floats of a byte or less, with the bits that ml_dtypes gives. */
#include "base/bytes.h"
#include "tensor/widen_kernels.h"

#define FLOAT32_ONE_BIT (1u << FLOAT32_FRACTION_BITS)

/* Divides by 2 to the `shift`, which is 1 to 31, and rounds to nearest-even. */
static inline uint32_t round_off(uint32_t value, unsigned shift)
{
    return (value + (1u << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

/* The nearest code, as if the exponent had no upper end. */
static inline uint32_t round_magnitude(struct small_float type, uint32_t magnitude)
{
    unsigned dropped = FLOAT32_FRACTION_BITS - type.fraction_bits;
    uint32_t rebias = (uint32_t)(FLOAT32_BIAS - type.bias);
    uint32_t exponent = magnitude >> FLOAT32_FRACTION_BITS;
    if (exponent > rebias)
        return round_off(magnitude - (rebias << FLOAT32_FRACTION_BITS), dropped);

    unsigned shift = dropped + 1 + rebias - exponent;
    return shift > 31 ? 0 : round_off(FLOAT32_ONE_BIT | (magnitude & (FLOAT32_ONE_BIT - 1)), shift);
}

static inline unsigned encode(struct small_float type, uint32_t bits)
{
    unsigned sign_code = small_float_sign(type), max = small_float_max(type);
    unsigned sign = bits & FLOAT32_SIGN ? sign_code : 0;
    uint32_t magnitude = bits & ~FLOAT32_SIGN;
    bool nan = magnitude > FLOAT32_INFINITY;
    uint32_t code = round_magnitude(type, magnitude);

    if (type.specials == SPECIALS_NEGATIVE_ZERO)
        return code > max ? sign_code : code ? sign | code : 0;
    if (code <= max)
        return sign | code;
    if (type.specials == SPECIALS_NONE)
        return nan ? sign ^ sign_code : sign | max;
    unsigned quiet = nan && type.specials == SPECIALS_IEEE ? 1u << (type.fraction_bits - 1) : 0;
    return sign | (max + 1) | quiet;
}

#define DEFINE_ENCODER(id, ...)                                                                    \
    static inline unsigned encode_##id(uint32_t bits)                                              \
    {                                                                                              \
        return encode((struct small_float){__VA_ARGS__}, bits);                                    \
    }
SMALL_FLOATS(DEFINE_ENCODER)

/* Positive powers of two alone. With no fraction to make even, a tie goes up. */
static inline unsigned encode_FLOAT8_E8M0FNU(uint32_t bits)
{
    if (bits == 0 || bits >= FLOAT32_INFINITY)
        return 0xff;
    if (bits < FLOAT32_ONE_BIT)
        return bits >= FLOAT32_ONE_BIT / 4 * 3;
    return (bits + FLOAT32_ONE_BIT / 2) >> FLOAT32_FRACTION_BITS;
}

static inline unsigned encode_BFLOAT16(uint32_t bits)
{
    if ((bits & ~FLOAT32_SIGN) > FLOAT32_INFINITY)
        return ((bits & FLOAT32_SIGN) | FLOAT32_QUIET_NAN) >> 16;
    return round_off(bits, 16);
}

/* Fills blocks of `items` codes of `bits` each, low bits first. */
static inline void pack(unsigned (*encoder)(uint32_t), unsigned bits, unsigned items,
                        const uint8_t *in, size_t block_count, uint8_t *out)
{
    unsigned block_bytes = bits * items / 8;
    for (size_t block = 0; block < block_count; block++, out += block_bytes) {
        uint32_t codes = 0;
        for (unsigned i = 0; i < items; i++, in += sizeof(float))
            codes |= encoder(load_u32(in)) << bits * i;
        memcpy(out, &codes, block_bytes);
    }
}

#define DEFINE_KERNEL(id, encoder, bits, items)                                                    \
    static void narrow_##id(const void *floats, size_t block_count, void *blocks)                  \
    {                                                                                              \
        pack(encode_##encoder, bits, items, floats, block_count, blocks);                          \
    }
#define DEFINE_BYTE_KERNEL(id, ...) DEFINE_KERNEL(id, id, 8, 1)

SMALL_FLOATS(DEFINE_BYTE_KERNEL)
DEFINE_KERNEL(BFLOAT16, BFLOAT16, 16, 1)
DEFINE_KERNEL(FLOAT8_E8M0FNU, FLOAT8_E8M0FNU, 8, 1)
DEFINE_KERNEL(FLOAT6_E2M3FN, FLOAT6_E2M3FN_PADDED, 6, 4)
DEFINE_KERNEL(FLOAT6_E3M2FN, FLOAT6_E3M2FN_PADDED, 6, 4)
DEFINE_KERNEL(FLOAT4_E2M1FN, FLOAT4_E2M1FN_PADDED, 4, 2)

narrow_fn *narrow_kernel(enum dtype_id id)
{
#define KERNEL(id, ...) [DTYPE_##id] = narrow_##id,
    static narrow_fn *const kernels[DTYPE_COUNT] = {ALL_FLOATS(KERNEL)};
    return kernels[id];
}
