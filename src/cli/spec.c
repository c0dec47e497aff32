#include "cli/spec.h"

#include "base/util.h"
#include "tensor/widen.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SEPARATORS ", \t\r\n[]"
/* How much of a bad word a message quotes. */
#define QUOTED 40

static const struct dtype *find_type(const char *name)
{
    static const struct {
        const char *name;
        enum dtype_id id;
    } types[] = {
        /* clang-format off */
        {"i1", DTYPE_BOOL},
        {"i8", DTYPE_INT8},   {"i16", DTYPE_INT16},   {"i32", DTYPE_INT32},   {"i64", DTYPE_INT64},
        {"si8", DTYPE_INT8},  {"si16", DTYPE_INT16},  {"si32", DTYPE_INT32},  {"si64", DTYPE_INT64},
        {"ui8", DTYPE_UINT8}, {"ui16", DTYPE_UINT16}, {"ui32", DTYPE_UINT32}, {"ui64", DTYPE_UINT64},
        {"f16", DTYPE_FLOAT16}, {"f32", DTYPE_FLOAT32}, {"f64", DTYPE_FLOAT64},
        {"bf16", DTYPE_BFLOAT16},
        {"f8E3M4", DTYPE_FLOAT8_E3M4},               {"f8E4M3", DTYPE_FLOAT8_E4M3},
        {"f8E4M3FN", DTYPE_FLOAT8_E4M3FN},           {"f8E4M3FNUZ", DTYPE_FLOAT8_E4M3FNUZ},
        {"f8E5M2", DTYPE_FLOAT8_E5M2},               {"f8E5M2FNUZ", DTYPE_FLOAT8_E5M2FNUZ},
        {"f8E4M3B11FNUZ", DTYPE_FLOAT8_E4M3B11FNUZ}, {"f8E8M0FNU", DTYPE_FLOAT8_E8M0FNU},
        {"complex<f32>", DTYPE_COMPLEX64},           {"complex<f64>", DTYPE_COMPLEX128},
        /* clang-format on */
    };
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (strcasecmp(name, types[i].name) == 0)
            return dtype_of(types[i].id);
    }
    /* Whole names alone: NumPy's "i4" counts bytes where IREE's counts bits. */
    for (int id = DTYPE_OTHER + 1; id < DTYPE_COUNT; id++) {
        if (strcmp(name, dtype_of((enum dtype_id)id)->name) == 0)
            return dtype_of((enum dtype_id)id);
    }
    return NULL;
}

/* Reads all before the "=", and leaves `*cursor` there. */
static int parse_layout(const char **cursor, struct layout *out_layout)
{
    int64_t shape[NPYFS_MAX_RANK];
    size_t rank = 0;
    const char *at = *cursor;
    while (isdigit((unsigned char)*at)) {
        if (rank == NPYFS_MAX_RANK)
            return error_set(EINVAL, "found more than %d dimensions", NPYFS_MAX_RANK);
        char *end = NULL;
        errno = 0;
        shape[rank++] = strtoll(at, &end, 10);
        if (errno == ERANGE)
            return error_set(EINVAL, "found a dimension above %" PRId64, INT64_MAX);
        if (*end != 'x')
            return error_set(EINVAL, "expected 'x' and a type after the dimensions, as in 4xf32");
        at = end + 1;
    }

    size_t size = strcspn(at, "=");
    char name[QUOTED + 1] = "";
    memcpy(name, at, min_u64(size, QUOTED));
    const struct dtype *dtype = find_type(name);
    if (!dtype)
        return error_set(
            EINVAL, "found the type '%s', expected one such as f32, bf16, i32, ui8 or i1", name);
    *cursor = at + size;
    return layout_init(out_layout, dtype, rank, shape, false);
}

/* Each of these sets `*end` as strtod() does, and gives false if the type cannot hold the value. */

static bool parse_integer(const char *word, const struct dtype *dtype, char **end, void *out)
{
    bool is_signed = dtype->id >= DTYPE_INT8 && dtype->id <= DTYPE_INT64;
    unsigned bits = dtype->id == DTYPE_BOOL ? 1 : 8 * (unsigned)dtype->block_bytes - is_signed;
    uint64_t largest = UINT64_MAX >> (64 - bits);

    /* A leading zero does not mean octal. */
    const char *digits = word + (*word == '-' || *word == '+');
    errno = 0;
    uint64_t value = strtoull(word, end, strncasecmp(digits, "0x", 2) == 0 ? 16 : 10);
    memcpy(out, &value, dtype->block_bytes);
    if (errno == ERANGE)
        return false;
    return *word == '-' ? -value <= (is_signed ? largest + 1 : 0) : value <= largest;
}

/* Rounds to odd, which a second rounding to fewer bits then gets right. */
static float round_for_narrowing(double value)
{
    float near = (float)value;
    uint32_t bits;
    memcpy(&bits, &near, sizeof bits);
    if (isfinite(near) && (double)near != value && !(bits & 1))
        return nextafterf(near, value > near ? INFINITY : -INFINITY);
    return near;
}

static bool encode_half(double value, void *out)
{
    unsigned code = isnan(value) ? 0x7e00 : 0x7c00;
    if (fabs(value) < 65520) {
        /* Rounding up carries into the exponent by itself. */
        int exponent = fabs(value) < 0x1p-14 ? -14 : ilogb(value);
        code =
            (unsigned)((exponent + 14) << 10) + (unsigned)rint(ldexp(fabs(value), 10 - exponent));
    }
    memcpy(out, &(uint16_t){(uint16_t)(code | (signbit(value) ? 0x8000 : 0))}, 2);
    return code < 0x7c00 || !isfinite(value);
}

static bool encode_narrow(double value, enum dtype_id id, void *out)
{
    float given = round_for_narrowing(value), stored;
    narrow_kernel(id)(&given, 1, out);
    widen_kernel(id)(out, 1, &stored);
    return !isnan(stored) == !isnan(value) && !isinf(stored) == !isinf(value);
}

static bool parse_float(const char *word, enum dtype_id id, char **end, void *out)
{
    errno = 0;
    double value = strtod(word, end);
    if (errno == ERANGE && isinf(value))
        return false;
    if (id == DTYPE_FLOAT64) {
        memcpy(out, &value, sizeof value);
        return true;
    }
    if (id == DTYPE_FLOAT32) {
        float single = strtof(word, end);
        memcpy(out, &single, sizeof single);
        return !isinf(single) == !isinf(value);
    }
    return id == DTYPE_FLOAT16 ? encode_half(value, out) : encode_narrow(value, id, out);
}

/* As Python writes them: 1, 2j or 1-2j. */
static bool parse_complex(const char *word, const struct dtype *dtype, char **end, uint8_t *out)
{
    enum dtype_id part = dtype->id == DTYPE_COMPLEX64 ? DTYPE_FLOAT32 : DTYPE_FLOAT64;
    size_t size = dtype->block_bytes / 2;
    if (!parse_float(word, part, end, out))
        return false;
    char *second = *end;
    if (second > word && *second == 'j') {
        memcpy(out + size, out, size);
        memset(out, 0, size);
        ++*end;
    } else if (second > word && (*second == '+' || *second == '-')) {
        if (!parse_float(second, part, end, out + size))
            return false;
        *end = *end > second && **end == 'j' ? *end + 1 : second;
    }
    return true;
}

static int parse_value(const char *word, size_t size, const struct dtype *dtype,
                       struct text *values)
{
    uint8_t bytes[16] = {0};
    char *end = (char *)word + size;
    bool integer = dtype->id <= DTYPE_UINT64;
    bool fits = true;
    if (dtype->id == DTYPE_BOOL && size == 4 && strncasecmp(word, "true", size) == 0)
        bytes[0] = 1;
    else if (dtype->id == DTYPE_BOOL && size == 5 && strncasecmp(word, "false", size) == 0)
        bytes[0] = 0;
    else if (integer)
        fits = parse_integer(word, dtype, &end, bytes);
    else if (dtype->id == DTYPE_COMPLEX64 || dtype->id == DTYPE_COMPLEX128)
        fits = parse_complex(word, dtype, &end, bytes);
    else
        fits = parse_float(word, dtype->id, &end, bytes);

    int quoted = (int)min_u64(size, QUOTED);
    if (!fits && end != word)
        return error_set(EINVAL, "%s cannot hold %.*s", dtype->name, quoted, word);
    if (end != word + size)
        return error_set(EINVAL, "found '%.*s', expected %s", quoted, word,
                         integer ? "a whole number" : "a number");
    text_add(values, bytes, dtype->block_bytes);
    return 0;
}

static int parse_values(const char *at, struct spec *spec)
{
    const struct dtype *dtype = spec->layout.dtype;
    bool spellable = dtype_is_numpy(dtype) || (dtype->block_items == 1 && narrow_kernel(dtype->id));
    uint64_t count = 0;
    for (at += strspn(at, SEPARATORS); *at; at += strspn(at, SEPARATORS), count++) {
        if (!spellable)
            return error_set(EINVAL, "the values of %s can only come from =@FILE", dtype->name);
        size_t size = strcspn(at, SEPARATORS);
        int rc = parse_value(at, size, dtype, &spec->values);
        if (rc < 0)
            return rc;
        at += size;
    }
    if (count > 1 && count != spec->layout.items)
        return error_set(EINVAL, "found %" PRIu64 " values, expected %" PRIu64 "%s", count,
                         spec->layout.items, spec->layout.items > 1 ? ", or one for all" : "");
    return text_status(&spec->values);
}

int spec_parse(const char *literal, struct spec *out_spec)
{
    *out_spec = (struct spec){0};
    int rc = parse_layout(&literal, &out_spec->layout);
    if (rc < 0 || *literal == '\0')
        return rc;
    if (literal[1] != '@')
        return parse_values(literal + 1, out_spec);
    out_spec->path = literal + 2;
    return *out_spec->path ? 0 : error_set(EINVAL, "expected a file, or - for stdin, after '@'");
}

void spec_deinit(struct spec *spec)
{
    text_deinit(&spec->values);
}
