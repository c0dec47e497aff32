#include "export/element.h"

#include "base/bytes.h"
#include "base/util.h"
#include "export/json.h"
#include "provider/name.h"
#include "stores/json.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* How much of a string or a record is shown. */
#define SHOWN_BYTES 12
#define SHOWN_DIGITS 5

void text_add_json_string(struct text *text, const char *string)
{
    struct text bytes = {0};
    name_to_bytes(string, &bytes);
    text_add_json(text, bytes_to_json(bytes.data, bytes.size), JSON_ENSURE_ASCII);
    text->failed |= bytes.failed;
    text_deinit(&bytes);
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
    values_decode(dtype->id, element, 1, parts);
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
            text_add_character(text, swapped ? __builtin_bswap32(unit) : unit);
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

int text_add_element(struct text *text, npyfs_tensor *tensor, uint64_t index, bool json)
{
    npyfs_tensor *native = NULL;
    int rc = values_open_native(tensor, tensor->layout.fortran, &native);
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
