/* Element types: NumPy's, and those of checkpoints that NumPy lacks. */
#ifndef TENSOR_DTYPE_H
#define TENSOR_DTYPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* How deeply records may nest. */
#define DTYPE_MAX_DEPTH 32

/* The order may change from version to version: store names, never these numbers. */
enum dtype_id {
    /* Strings, times, records, voids and long doubles: whatever else NumPy has. */
    DTYPE_OTHER,

    /* clang-format off */
    DTYPE_BOOL, DTYPE_INT8, DTYPE_INT16, DTYPE_INT32, DTYPE_INT64,
    DTYPE_UINT8, DTYPE_UINT16, DTYPE_UINT32, DTYPE_UINT64,
    DTYPE_FLOAT16, DTYPE_FLOAT32, DTYPE_FLOAT64, DTYPE_COMPLEX64, DTYPE_COMPLEX128,

    /* NumPy lacks all that follow. */
    DTYPE_BFLOAT16, DTYPE_COMPLEX32,
    DTYPE_FLOAT8_E3M4, DTYPE_FLOAT8_E4M3, DTYPE_FLOAT8_E4M3B11FNUZ, DTYPE_FLOAT8_E4M3FN,
    DTYPE_FLOAT8_E4M3FNUZ, DTYPE_FLOAT8_E5M2, DTYPE_FLOAT8_E5M2FNUZ, DTYPE_FLOAT8_E8M0FNU,
    /* Packed, low bits first: blocks of four elements in three bytes, or of two in one. */
    DTYPE_FLOAT6_E2M3FN, DTYPE_FLOAT6_E3M2FN, DTYPE_FLOAT4_E2M1FN,
    /* The same with one element in each byte, as ml_dtypes keeps them. */
    DTYPE_FLOAT6_E2M3FN_PADDED, DTYPE_FLOAT6_E3M2FN_PADDED, DTYPE_FLOAT4_E2M1FN_PADDED,

    /* ggml's blocks. */
    DTYPE_Q1_0, DTYPE_Q2_0, DTYPE_Q4_0, DTYPE_Q4_1, DTYPE_Q5_0, DTYPE_Q5_1, DTYPE_Q8_0, DTYPE_Q8_1,
    DTYPE_Q2_K, DTYPE_Q3_K, DTYPE_Q4_K, DTYPE_Q5_K, DTYPE_Q6_K, DTYPE_Q8_K,
    DTYPE_IQ1_S, DTYPE_IQ1_M, DTYPE_IQ2_XXS, DTYPE_IQ2_XS, DTYPE_IQ2_S, DTYPE_IQ3_XXS, DTYPE_IQ3_S,
    DTYPE_IQ4_NL, DTYPE_IQ4_XS, DTYPE_TQ1_0, DTYPE_TQ2_0, DTYPE_MXFP4, DTYPE_NVFP4,
    /* clang-format on */

    DTYPE_COUNT
};

/* Immutable and counted. Types with an id are static, and need no retain or release. */
struct dtype {
    enum dtype_id id;
    /* Only for NumPy's types with an id; a DTYPE_OTHER has its byte orders in its descr. */
    bool big_endian;
    /* See dtype_in_arena(). */
    bool raw_only;
    /* The id in lower case ("float32", "q4_k"); else the bare descr (">f8", "[('a', '<i4')]"). */
    const char *name;
    /* The Python literal that numpy.save writes, in UTF-8; the raw form for types NumPy lacks. */
    const char *descr;
    /* A block is one element, except for packed and quantized types. `block_bytes` may be 0. */
    uint32_t block_items;
    uint64_t block_bytes;
};

/* The little-endian type with an id other than DTYPE_OTHER. */
const struct dtype *dtype_of(enum dtype_id id);

/* The big-endian twin of one of NumPy's types with an id; one-byte types are their own. */
const struct dtype *dtype_big_endian_of(enum dtype_id id);

/*
 * An arena's catalog records each file's size as it reads when widened, so the set of types that
 * widen there is part of its disk format. For a type that got its decoder later than that format,
 * this gives a twin that is equal to it but does not widen. Any other type is its own.
 */
const struct dtype *dtype_in_arena(const struct dtype *dtype);

/*
 * Reads a name or a descr, quoted or bare; any type's `name` gives that type again. Raw forms give
 * the types that they name. -EINVAL for objects and for anything unknown.
 */
int dtype_parse(const char *spelling, const struct dtype **out_dtype);

/* The same for the string or list at a cursor. */
struct literal;
int dtype_read(struct literal *literal, const struct dtype **out_dtype);

const struct dtype *dtype_retain(const struct dtype *dtype);
void dtype_release(const struct dtype *dtype);

bool dtype_equal(const struct dtype *a, const struct dtype *b);

/* What people are shown: like `name`, but "float64" in either byte order. */
const char *dtype_label(const struct dtype *dtype);

static inline bool dtype_is_numpy(const struct dtype *dtype)
{
    return dtype->id < DTYPE_BFLOAT16;
}

#endif
