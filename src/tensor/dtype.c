#include "tensor/dtype.h"

#include "base/refs.h"
#include "base/util.h"
#include "tensor/descr.h"
#include "tensor/typestr.h"

#include <stdlib.h>
#include <string.h>

#define ROW(id, big_endian, name, descr, items, bytes)                                             \
    [DTYPE_##id] = {DTYPE_##id, big_endian, false, name, descr, items, bytes}
#define RECORD(name, code) "[('" name "', '|" code "')]"
#define PLAIN(id, name, code, bytes) ROW(id, false, name, "'" code #bytes "'", 1, bytes)
#define SWAPPED(id, code, bytes) ROW(id, true, ">" code #bytes, "'>" code #bytes "'", 1, bytes)
#define BYTE(id, name, items) ROW(id, false, name, RECORD(name, "u1"), items, 1)
#define BLOCK(id, name, items, bytes) ROW(id, false, name, RECORD(name, "V" #bytes), items, bytes)

/* The blocks that arenas do not widen. */
#define LATER_BLOCKS(X)                                                                            \
    X(Q1_0, "q1_0", 128, 18), X(Q2_0, "q2_0", 64, 18), X(Q8_K, "q8_k", 256, 292),                  \
        X(IQ1_S, "iq1_s", 256, 50), X(IQ1_M, "iq1_m", 256, 56), X(IQ2_XXS, "iq2_xxs", 256, 66),    \
        X(IQ2_XS, "iq2_xs", 256, 74), X(IQ2_S, "iq2_s", 256, 82), X(IQ3_XXS, "iq3_xxs", 256, 98),  \
        X(IQ3_S, "iq3_s", 256, 110), X(NVFP4, "nvfp4", 64, 36)
#define RAW_ONLY(id, name, items, bytes)                                                           \
    [DTYPE_##id] = {DTYPE_##id, false, true, name, RECORD(name, "V" #bytes), items, bytes}

static const struct dtype known[DTYPE_COUNT] = {
    PLAIN(BOOL, "bool", "|b", 1),
    PLAIN(INT8, "int8", "|i", 1),
    PLAIN(INT16, "int16", "<i", 2),
    PLAIN(INT32, "int32", "<i", 4),
    PLAIN(INT64, "int64", "<i", 8),
    PLAIN(UINT8, "uint8", "|u", 1),
    PLAIN(UINT16, "uint16", "<u", 2),
    PLAIN(UINT32, "uint32", "<u", 4),
    PLAIN(UINT64, "uint64", "<u", 8),
    PLAIN(FLOAT16, "float16", "<f", 2),
    PLAIN(FLOAT32, "float32", "<f", 4),
    PLAIN(FLOAT64, "float64", "<f", 8),
    PLAIN(COMPLEX64, "complex64", "<c", 8),
    PLAIN(COMPLEX128, "complex128", "<c", 16),
    PLAIN(BFLOAT16, "bfloat16", "<V", 2),
    BLOCK(COMPLEX32, "complex32", 1, 4),
    BYTE(FLOAT8_E3M4, "float8_e3m4", 1),
    BYTE(FLOAT8_E4M3, "float8_e4m3", 1),
    BYTE(FLOAT8_E4M3B11FNUZ, "float8_e4m3b11fnuz", 1),
    BYTE(FLOAT8_E4M3FN, "float8_e4m3fn", 1),
    BYTE(FLOAT8_E4M3FNUZ, "float8_e4m3fnuz", 1),
    BYTE(FLOAT8_E5M2, "float8_e5m2", 1),
    BYTE(FLOAT8_E5M2FNUZ, "float8_e5m2fnuz", 1),
    BYTE(FLOAT8_E8M0FNU, "float8_e8m0fnu", 1),
    BLOCK(FLOAT6_E2M3FN, "float6_e2m3fn", 4, 3),
    BLOCK(FLOAT6_E3M2FN, "float6_e3m2fn", 4, 3),
    BYTE(FLOAT4_E2M1FN, "float4_e2m1fn", 2),
    BYTE(FLOAT6_E2M3FN_PADDED, "float6_e2m3fn_padded", 1),
    BYTE(FLOAT6_E3M2FN_PADDED, "float6_e3m2fn_padded", 1),
    BYTE(FLOAT4_E2M1FN_PADDED, "float4_e2m1fn_padded", 1),
    BLOCK(Q4_0, "q4_0", 32, 18),
    BLOCK(Q4_1, "q4_1", 32, 20),
    BLOCK(Q5_0, "q5_0", 32, 22),
    BLOCK(Q5_1, "q5_1", 32, 24),
    BLOCK(Q8_0, "q8_0", 32, 34),
    BLOCK(Q8_1, "q8_1", 32, 36),
    BLOCK(Q2_K, "q2_k", 256, 84),
    BLOCK(Q3_K, "q3_k", 256, 110),
    BLOCK(Q4_K, "q4_k", 256, 144),
    BLOCK(Q5_K, "q5_k", 256, 176),
    BLOCK(Q6_K, "q6_k", 256, 210),
    BLOCK(IQ4_NL, "iq4_nl", 32, 18),
    BLOCK(IQ4_XS, "iq4_xs", 256, 136),
    BLOCK(TQ1_0, "tq1_0", 256, 54),
    BLOCK(TQ2_0, "tq2_0", 256, 66),
    BLOCK(MXFP4, "mxfp4", 32, 17),
    LATER_BLOCKS(BLOCK),
};

static const struct dtype in_arena[DTYPE_COUNT] = {LATER_BLOCKS(RAW_ONLY)};

static const struct dtype swapped[DTYPE_BFLOAT16] = {
    SWAPPED(INT16, "i", 2),     SWAPPED(INT32, "i", 4),       SWAPPED(INT64, "i", 8),
    SWAPPED(UINT16, "u", 2),    SWAPPED(UINT32, "u", 4),      SWAPPED(UINT64, "u", 8),
    SWAPPED(FLOAT16, "f", 2),   SWAPPED(FLOAT32, "f", 4),     SWAPPED(FLOAT64, "f", 8),
    SWAPPED(COMPLEX64, "c", 8), SWAPPED(COMPLEX128, "c", 16),
};

struct other_dtype {
    struct dtype dtype;
    struct refs refs;
    char text[]; /* the descr, and the name if that differs */
};

const struct dtype *dtype_of(enum dtype_id id)
{
    return &known[id];
}

const struct dtype *dtype_big_endian_of(enum dtype_id id)
{
    return id < COUNT_OF(swapped) && swapped[id].name ? &swapped[id] : &known[id];
}

const struct dtype *dtype_in_arena(const struct dtype *dtype)
{
    return in_arena[dtype->id].name ? &in_arena[dtype->id] : dtype;
}

static int new_other(const char *descr, uint64_t size, const struct dtype **out_dtype)
{
    size_t length = strlen(descr);
    bool quoted = descr[0] == '\'';
    struct other_dtype *other = calloc(1, sizeof *other + (length + 1) * (quoted ? 2 : 1));
    if (!other)
        return error_no_memory();
    char *bare = stpcpy(other->text, descr) + 1;
    if (quoted)
        memcpy(bare, descr + 1, length - 2);

    refs_init(&other->refs);
    other->dtype = (struct dtype){.name = quoted ? bare : other->text,
                                  .descr = other->text,
                                  .block_items = 1,
                                  .block_bytes = size};
    *out_dtype = &other->dtype;
    return 0;
}

static const struct dtype *find_named(const char *name)
{
    /* The usual descrs begin with a byte order, and no name does. */
    for (size_t id = DTYPE_BOOL; name[0] >= 'a' && name[0] <= 'z' && id < DTYPE_COUNT; id++)
        if (known[id].name[0] == name[0] && strcmp(known[id].name, name) == 0)
            return &known[id];
    /* The byte order is what tells ml_dtypes' bfloat16 from an opaque pair of bytes. */
    return strcmp(name, "<V2") == 0 ? &known[DTYPE_BFLOAT16] : NULL;
}

static const struct dtype *find_number(const struct typestr *scalar)
{
    for (enum dtype_id id = DTYPE_BOOL; id < DTYPE_BFLOAT16; id++)
        if (known[id].block_bytes == scalar->size && known[id].descr[2] == scalar->kind)
            return scalar->order == '>' ? dtype_big_endian_of(id) : &known[id];
    return scalar->kind == 'f' && scalar->size == 1 ? &known[DTYPE_FLOAT8_E5M2] : NULL;
}

static int from_string(const char *string, size_t size, const struct dtype **out_dtype)
{
    *out_dtype = strlen(string) == size ? find_named(string) : NULL;
    if (*out_dtype)
        return 0;
    struct typestr scalar;
    int rc = typestr_parse(string, size, &scalar);
    if (rc < 0)
        return rc;
    *out_dtype = find_number(&scalar);
    if (*out_dtype)
        return 0;

    char descr[sizeof scalar.rest + 4] = {'\'', scalar.order, scalar.kind};
    *stpcpy(descr + 3, scalar.rest) = '\'';
    return new_other(descr, scalar.size, out_dtype);
}

static int from_record(const struct descr *descr, const struct dtype **out_dtype)
{
    for (size_t id = DTYPE_BFLOAT16; id < DTYPE_COUNT; id++) {
        if (strcmp(known[id].descr, descr->text.data) == 0) {
            *out_dtype = &known[id];
            return 0;
        }
    }
    return new_other(descr->text.data, descr->size, out_dtype);
}

int dtype_read(struct literal *literal, const struct dtype **out_dtype)
{
    *out_dtype = NULL;
    struct descr descr = {0};
    bool is_record = literal_peek(literal) == '[';
    int rc = is_record ? descr_read(&descr, literal) : literal_string(literal, &descr.text);
    if (rc == 0)
        rc = is_record ? from_record(&descr, out_dtype)
                       : from_string(descr.text.data, descr.text.size, out_dtype);
    descr_deinit(&descr);
    return rc;
}

int dtype_parse(const char *spelling, const struct dtype **out_dtype)
{
    size_t size = strlen(spelling);
    struct literal literal = {.at = spelling, .end = spelling + size};
    if (!literal_at_string(&literal) && literal_peek(&literal) != '[')
        return from_string(spelling, size, out_dtype);

    int rc = dtype_read(&literal, out_dtype);
    if (rc == 0)
        rc = literal_expect_end(&literal);
    if (rc < 0) {
        dtype_release(*out_dtype);
        *out_dtype = NULL;
    }
    return rc;
}

const struct dtype *dtype_retain(const struct dtype *dtype)
{
    if (dtype && dtype->id == DTYPE_OTHER)
        refs_take(&CONTAINER_OF(dtype, struct other_dtype, dtype)->refs);
    return dtype;
}

void dtype_release(const struct dtype *dtype)
{
    if (!dtype || dtype->id != DTYPE_OTHER)
        return;
    struct other_dtype *other = CONTAINER_OF(dtype, struct other_dtype, dtype);
    if (refs_drop(&other->refs))
        free(other); /* NOLINT(clang-analyzer-unix.Malloc): no static type is a DTYPE_OTHER */
}

bool dtype_equal(const struct dtype *a, const struct dtype *b)
{
    return a == b || (a->id == b->id && a->big_endian == b->big_endian &&
                      (a->id != DTYPE_OTHER || strcmp(a->descr, b->descr) == 0));
}

const char *dtype_label(const struct dtype *dtype)
{
    return dtype->id == DTYPE_OTHER ? dtype->name : known[dtype->id].name;
}
