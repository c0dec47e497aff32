/* bfloat16 and the floats of a byte or less, with the bits that ml_dtypes gives. */
#include "base/bytes.h"
#include "tensor/widen_kernels.h"

#include <math.h>
#include <pthread.h>

/* The float32 bits of each code. */
struct code_table {
    uint32_t bits[256];
};

#define DECLARE_TABLE(id, ...) static struct code_table table_##id;
SMALL_FLOATS(DECLARE_TABLE)
DECLARE_TABLE(FLOAT8_E8M0FNU, )

static uint32_t decode(struct small_float type, unsigned code)
{
    unsigned sign_code = small_float_sign(type);
    /* In a padded byte, any stray high bit counts as the sign. */
    uint32_t sign = code >= sign_code ? FLOAT32_SIGN : 0;
    unsigned magnitude = code & (sign_code - 1);
    unsigned one = 1u << type.fraction_bits;
    unsigned fraction = magnitude & (one - 1);
    int exponent = (int)(magnitude >> type.fraction_bits);

    if (type.specials == SPECIALS_NEGATIVE_ZERO && code == sign_code)
        return sign | FLOAT32_QUIET_NAN;
    if (magnitude > small_float_max(type))
        return sign | (fraction ? FLOAT32_QUIET_NAN : FLOAT32_INFINITY);

    float value = ldexpf((float)(exponent ? one + fraction : fraction),
                         (exponent ? exponent : 1) - type.bias - (int)type.fraction_bits);
    return sign | load_u32(&value);
}

static void fill_table(struct code_table *table, struct small_float type)
{
    for (unsigned code = 0; code < 256; code++)
        table->bits[code] = decode(type, code);
}

static void fill_tables(void)
{
#define FILL_TABLE(id, ...) fill_table(&table_##id, (struct small_float){__VA_ARGS__});
    SMALL_FLOATS(FILL_TABLE)

    /* A bare float32 exponent, but with no zero: code 0 goes on halving. */
    uint32_t *powers = table_FLOAT8_E8M0FNU.bits;
    for (uint32_t code = 1; code < 255; code++)
        powers[code] = code << FLOAT32_FRACTION_BITS;
    powers[0] = powers[1] / 2;
    powers[255] = FLOAT32_QUIET_NAN;
}

/* Decodes blocks of `items` codes of `bits` each, low bits first. */
static inline void look_up(const struct code_table *table, unsigned bits, unsigned items,
                           const uint8_t *in, size_t block_count, uint8_t *out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);

    unsigned block_bytes = bits * items / 8;
    for (size_t block = 0; block < block_count; block++) {
        uint32_t codes = 0;
        for (unsigned i = 0; i < block_bytes; i++)
            codes |= (uint32_t)*in++ << 8 * i;
        for (unsigned i = 0; i < items; i++, out += sizeof(float))
            store_u32(out, table->bits[codes >> bits * i & ((1u << bits) - 1)]);
    }
}

#define DEFINE_KERNEL(id, table, bits, items)                                                      \
    static void widen_##id(const void *blocks, size_t block_count, void *floats)                   \
    {                                                                                              \
        look_up(&table_##table, bits, items, blocks, block_count, floats);                         \
    }
#define DEFINE_BYTE_KERNEL(id, ...) DEFINE_KERNEL(id, id, 8, 1)

SMALL_FLOATS(DEFINE_BYTE_KERNEL)
DEFINE_KERNEL(FLOAT8_E8M0FNU, FLOAT8_E8M0FNU, 8, 1)
DEFINE_KERNEL(FLOAT6_E2M3FN, FLOAT6_E2M3FN_PADDED, 6, 4)
DEFINE_KERNEL(FLOAT6_E3M2FN, FLOAT6_E3M2FN_PADDED, 6, 4)
DEFINE_KERNEL(FLOAT4_E2M1FN, FLOAT4_E2M1FN_PADDED, 4, 2)

static void widen_BFLOAT16(const void *blocks, size_t block_count, void *floats)
{
    const uint8_t *in = blocks;
    uint8_t *out = floats;
    for (size_t i = 0; i < block_count; i++)
        store_u32(out + 4 * i, (uint32_t)load_u16(in + 2 * i) << 16);
}

widen_fn *widen_float_kernel(enum dtype_id id)
{
#define KERNEL(id, ...) [DTYPE_##id] = widen_##id,
    static widen_fn *const kernels[DTYPE_COUNT] = {ALL_FLOATS(KERNEL)};
    return kernels[id];
}
