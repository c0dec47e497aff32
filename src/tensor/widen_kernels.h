/* What the files behind widen.h share. */
#ifndef TENSOR_WIDEN_KERNELS_H
#define TENSOR_WIDEN_KERNELS_H

#include "tensor/widen.h"

/* A float32 at any address. */
typedef float loose_float __attribute__((aligned(1), may_alias));

#define FLOAT32_SIGN 0x80000000u
#define FLOAT32_INFINITY 0x7f800000u
#define FLOAT32_QUIET_NAN 0x7fc00000u
#define FLOAT32_FRACTION_BITS 23
#define FLOAT32_BIAS 127

/* Which codes of a small float are not numbers. */
enum specials {
    SPECIALS_IEEE,          /* the top exponent: infinities and NaNs */
    SPECIALS_ALL_ONES,      /* the top code of each sign: NaN ("fn") */
    SPECIALS_NEGATIVE_ZERO, /* what would be minus zero: NaN ("fnuz") */
    SPECIALS_NONE,
};

/* A sign, an exponent and a fraction in at most a byte. */
struct small_float {
    unsigned exponent_bits;
    unsigned fraction_bits;
    int bias;
    enum specials specials;
};

/* X(ID, exponent bits, fraction bits, bias, specials) for each that takes a byte. */
#define SMALL_FLOATS(X)                                                                            \
    X(FLOAT8_E3M4, 3, 4, 3, SPECIALS_IEEE)                                                         \
    X(FLOAT8_E4M3, 4, 3, 7, SPECIALS_IEEE)                                                         \
    X(FLOAT8_E4M3B11FNUZ, 4, 3, 11, SPECIALS_NEGATIVE_ZERO)                                        \
    X(FLOAT8_E4M3FN, 4, 3, 7, SPECIALS_ALL_ONES)                                                   \
    X(FLOAT8_E4M3FNUZ, 4, 3, 8, SPECIALS_NEGATIVE_ZERO)                                            \
    X(FLOAT8_E5M2, 5, 2, 15, SPECIALS_IEEE)                                                        \
    X(FLOAT8_E5M2FNUZ, 5, 2, 16, SPECIALS_NEGATIVE_ZERO)                                           \
    X(FLOAT6_E2M3FN_PADDED, 2, 3, 1, SPECIALS_NONE)                                                \
    X(FLOAT6_E3M2FN_PADDED, 3, 2, 3, SPECIALS_NONE)                                                \
    X(FLOAT4_E2M1FN_PADDED, 2, 1, 1, SPECIALS_NONE)

/* X(ID, ...) for those and the other floats that NumPy lacks. */
#define ALL_FLOATS(X)                                                                              \
    SMALL_FLOATS(X)                                                                                \
    X(BFLOAT16, ) X(FLOAT8_E8M0FNU, ) X(FLOAT6_E2M3FN, ) X(FLOAT6_E3M2FN, ) X(FLOAT4_E2M1FN, )

static inline unsigned small_float_sign(struct small_float type)
{
    return 1u << (type.exponent_bits + type.fraction_bits);
}

/* The code of the largest number. */
static inline unsigned small_float_max(struct small_float type)
{
    unsigned all_ones = small_float_sign(type) - 1;
    if (type.specials == SPECIALS_IEEE)
        return all_ones - (1u << type.fraction_bits);
    return type.specials == SPECIALS_ALL_ONES ? all_ones - 1 : all_ones;
}

/* Each gives NULL for a type that it does not know, and the last two also if the processor lacks
 * it. */
widen_fn *widen_float_kernel(enum dtype_id id);
widen_fn *widen_ggml_kernel(enum dtype_id id);
widen_fn *widen_avx2_kernel(enum dtype_id id);
widen_fn *widen_avx2_uncached_kernel(enum dtype_id id);

#endif
