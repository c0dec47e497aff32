#include "cli/values.h"

#include "base/bytes.h"
#include "base/util.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "tensor/convert.h"
#include "tensor/widen.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define ITEMS_PER_READ (32 * BATCH_SIZE)
#define WIDEST_NUMBER 16
/* How much of a string or a record is shown. */
#define SHOWN_BYTES 12
#define SHOWN_DIGITS 5

/* Its format is the machine's own, so only an array of this machine's size can be read. */
static bool is_long_double(const struct dtype *dtype)
{
    return dtype->id == DTYPE_OTHER && strncmp(dtype->descr, "'<f", 3) == 0 &&
           dtype->block_bytes == sizeof(long double);
}

enum value_kind value_kind_of(const struct dtype *dtype)
{
    enum dtype_id id = dtype->id;
    if (id == DTYPE_COMPLEX32 || id == DTYPE_COMPLEX64 || id == DTYPE_COMPLEX128)
        return VALUE_COMPLEX;
    if (id >= DTYPE_BOOL && id <= DTYPE_UINT64)
        return VALUE_INTEGER;
    bool real = (id >= DTYPE_FLOAT16 && id <= DTYPE_FLOAT64) || is_long_double(dtype);
    return real || dtype_widens(dtype) ? VALUE_REAL : VALUE_OTHER;
}

/* The same numbers in a type that this file decodes. */
static int open_native(npyfs_tensor *tensor, npyfs_tensor **out_native)
{
    const struct layout *stored = &tensor->layout;
    const struct dtype *dtype = stored->dtype;
    if (dtype->id != DTYPE_OTHER)
        dtype = dtype_of(dtype_widens(dtype) ? DTYPE_FLOAT32 : dtype->id);
    struct layout layout;
    int rc = layout_init(&layout, dtype, stored->rank, stored->shape, stored->fortran);
    return rc < 0 ? rc : convert_tensor(tensor, &layout, out_native);
}

/* The value of each float16. */
static const float *half_table(void)
{
    static float table[1 << 16];
    static bool made;
    if (made)
        return table;
    made = true;
    for (int code = 0; code < 0x8000; code++) {
        int exponent = code >> 10, fraction = code & 0x3ff;
        float number = exponent ? ldexpf((float)(fraction | 0x400), exponent - 25)
                                : ldexpf((float)fraction, -24);
        table[code] = exponent < 31 ? number : fraction ? NAN : INFINITY;
        table[code | 0x8000] = -table[code];
    }
    return table;
}

/* Complex numbers take two doubles each. */
static void decode(enum dtype_id id, const void *restrict elements, size_t count,
                   double *restrict out)
{
#define DECODE(type, parts, expression)                                                            \
    for (size_t i = 0; i < (parts)*count; i++) {                                                   \
        type x = ((const type *)elements)[i];                                                      \
        out[i] = (double)(expression);                                                             \
    }                                                                                              \
    break

    const float *half = id == DTYPE_FLOAT16 || id == DTYPE_COMPLEX32 ? half_table() : NULL;
    switch (id) {
        /* clang-format off */
    case DTYPE_BOOL:       DECODE(uint8_t, 1, x != 0);
    case DTYPE_INT8:       DECODE(int8_t, 1, x);
    case DTYPE_INT16:      DECODE(int16_t, 1, x);
    case DTYPE_INT32:      DECODE(int32_t, 1, x);
    case DTYPE_INT64:      DECODE(int64_t, 1, x);
    case DTYPE_UINT8:      DECODE(uint8_t, 1, x);
    case DTYPE_UINT16:     DECODE(uint16_t, 1, x);
    case DTYPE_UINT32:     DECODE(uint32_t, 1, x);
    case DTYPE_UINT64:     DECODE(uint64_t, 1, x);
    case DTYPE_FLOAT16:    DECODE(uint16_t, 1, half[x]);
    case DTYPE_FLOAT32:    DECODE(float, 1, x);
    case DTYPE_FLOAT64:    DECODE(double, 1, x);
    case DTYPE_COMPLEX32:  DECODE(uint16_t, 2, half[x]);
    case DTYPE_COMPLEX64:  DECODE(float, 2, x);
    case DTYPE_COMPLEX128: DECODE(double, 2, x);
    default:               DECODE(long double, 1, x);
        /* clang-format on */
    }
#undef DECODE
}

static void fill_batch(const struct dtype *dtype, struct batch *batch)
{
    if (value_kind_of(dtype) != VALUE_COMPLEX) {
        decode(dtype->id, batch->elements, batch->count, batch->values);
        return;
    }
    for (size_t i = 0; i < batch->count; i++) {
        double z[2];
        decode(dtype->id, (const char *)batch->elements + i * dtype->block_bytes, 1, z);
        /* hypot() would let an infinite part hide a NaN. */
        batch->values[i] = isnan(z[0]) || isnan(z[1]) ? NAN : hypot(z[0], z[1]);
    }
}

static int scan_native(npyfs_tensor *native, const struct dtype *stored, char *buffer,
                       batch_fn *visit, void *context)
{
    const struct dtype *dtype = native->layout.dtype;
    size_t item_size = dtype->block_bytes;
    struct batch batch;
    for (uint64_t first = 0; first < native->layout.items; first += ITEMS_PER_READ) {
        size_t count = min_u64(ITEMS_PER_READ, native->layout.items - first);
        int rc = npyfs_tensor_read(native, first * item_size, buffer, count * item_size);
        if (rc < 0)
            return rc;
        for (size_t at = 0; at < count; at += BATCH_SIZE) {
            batch.first = first + at;
            batch.count = min_u64(BATCH_SIZE, count - at);
            batch.elements = buffer + at * item_size;
            fill_batch(dtype, &batch);
            visit(context, &batch);
        }
        progress_add(count / stored->block_items * stored->block_bytes);
    }
    return 0;
}

int values_scan(npyfs_tensor *tensor, batch_fn *visit, void *context)
{
    npyfs_tensor *native = NULL;
    char *buffer = malloc(min_u64(ITEMS_PER_READ, tensor->layout.items + 1) * WIDEST_NUMBER);
    int rc = buffer ? open_native(tensor, &native) : error_no_memory();
    if (rc == 0)
        rc = scan_native(native, tensor->layout.dtype, buffer, visit, context);
    npyfs_tensor_release(native);
    free(buffer);
    return rc;
}

void text_add_number(struct text *text, enum value_kind kind, long double value, int digits)
{
    if (isnan(value))
        text_add_string(text, "nan"); /* with no sign */
    else if (kind == VALUE_INTEGER || (fabsl(value) < 1e7 && fabsl(value) >= pow(10, digits)))
        text_add_format(text, "%.0Lf", value);
    else
        text_add_format(text, "%.*Lg", digits, value);
}

static void add_part(struct text *text, enum value_kind kind, long double value, bool json)
{
    const char *quote = json && !isfinite(value) ? "\"" : "";
    text_add_string(text, quote);
    text_add_number(text, kind, value, json ? DBL_DECIMAL_DIG : SHOWN_DIGITS);
    text_add_string(text, quote);
}

static void add_numeric(const struct dtype *dtype, const void *element, bool json,
                        struct text *text)
{
    enum value_kind kind = value_kind_of(dtype);
    double parts[2] = {0};
    decode(dtype->id, element, 1, parts);
    if (dtype->id == DTYPE_BOOL) {
        text_add_string(text, parts[0] != 0 ? "true" : "false");
    } else if (dtype->id == DTYPE_INT64) {
        text_add_format(text, "%" PRId64, (int64_t)load_u64(element));
    } else if (dtype->id == DTYPE_UINT64) {
        text_add_format(text, "%" PRIu64, load_u64(element));
    } else if (kind == VALUE_COMPLEX) {
        text_add_string(text, json ? "[" : "");
        add_part(text, kind, parts[0], json);
        text_add_string(text, json ? ", " : !signbit(parts[1]) || isnan(parts[1]) ? "+" : "");
        add_part(text, kind, parts[1], json);
        text_add_string(text, json ? "]" : "j");
    } else {
        add_part(text, kind, parts[0], json);
    }
}

static void add_utf8(struct text *text, uint32_t character)
{
    if (character > 0x10ffff)
        character = 0xfffd;
    size_t more = (size_t)(character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    uint8_t bytes[4] = {(uint8_t)((more ? 0xff80u >> more : 0) | character >> 6 * more)};
    for (size_t i = 1; i <= more; i++)
        bytes[i] = (uint8_t)(0x80 | (character >> 6 * (more - i) & 0x3f));
    text_add(text, bytes, more + 1);
}

/* Strings give their start, times their count of units, and the rest their first bytes in hex. */
static void spell_other(const struct dtype *dtype, const uint8_t *bytes, struct text *text)
{
    bool plain = dtype->descr[0] == '\'', swapped = dtype->descr[1] == '>';
    int letter = plain ? dtype->descr[2] : 'V';
    if (letter == 'M' || letter == 'm') {
        int64_t units = (int64_t)(swapped ? __builtin_bswap64(load_u64(bytes)) : load_u64(bytes));
        text_add_format(text, units == INT64_MIN ? "NaT" : "%" PRId64, units);
        return;
    }

    uint64_t length = dtype->block_bytes / (letter == 'U' ? 4 : 1);
    for (size_t i = 0; i < min_u64(length, SHOWN_BYTES); i++) {
        uint32_t unit = letter != 'U' ? bytes[i] : load_u32(bytes + 4 * i);
        if (unit == 0 && (letter == 'U' || letter == 'S'))
            return;
        if (letter == 'U')
            add_utf8(text, swapped ? __builtin_bswap32(unit) : unit);
        else
            text_add_format(text, letter == 'S' ? "%c" : "%02x", (int)unit);
    }
    text_add_string(text, length > SHOWN_BYTES ? "..." : "");
}

static void add_other(const struct dtype *dtype, const uint8_t *bytes, bool json, struct text *text)
{
    struct text spelled = {0};
    text_add(&spelled, "", 0);
    spell_other(dtype, bytes, &spelled);
    if (spelled.failed)
        text->failed = true;
    else if (json)
        text_add_json_string(text, spelled.data);
    else
        text_add_string(text, spelled.data);
    text_deinit(&spelled);
}

int values_add_element(npyfs_tensor *tensor, uint64_t index, bool json, struct text *text)
{
    npyfs_tensor *native = NULL;
    int rc = open_native(tensor, &native);
    if (rc < 0)
        return rc;

    const struct dtype *dtype = native->layout.dtype;
    size_t size = min_u64(dtype->block_bytes, 4 * SHOWN_BYTES);
    void *element = calloc(1, 4 * SHOWN_BYTES);
    rc = element ? npyfs_tensor_read(native, index * dtype->block_bytes, element, size)
                 : error_no_memory();
    if (rc == 0 && value_kind_of(dtype) == VALUE_OTHER)
        add_other(dtype, element, json, text);
    else if (rc == 0)
        add_numeric(dtype, element, json, text);
    free(element);
    npyfs_tensor_release(native);
    return rc;
}
