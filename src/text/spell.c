#include "text/spell.h"

#include "base/bytes.h"
#include "base/util.h"
#include "text/fields.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <time.h>

/* The widest value with a byte order that is not a string: a complex long double. */
#define MAX_NUMBER_SIZE 32

static char *spell_complex(char *out, enum dtype_id part, const char *value)
{
    out = spell_number(out, part, value);
    char imaginary[DIGITS_ROOM];
    size_t size =
        (size_t)(spell_number(imaginary, part, value + dtype_of(part)->block_bytes) - imaginary);
    *out = '+';
    out = mempcpy(out + (*imaginary != '-'), imaginary, size);
    *out = 'j';
    return out + 1;
}

char *spell_number(char *out, enum dtype_id id, const void *value)
{
    switch (id) {
        /* clang-format off */
    case DTYPE_BOOL:       return digits_of_unsigned(out, *(const uint8_t *)value != 0);
    case DTYPE_INT8:       return digits_of_signed(out, *(const int8_t *)value);
    case DTYPE_INT16:      return digits_of_signed(out, (int16_t)load_u16(value));
    case DTYPE_INT32:      return digits_of_signed(out, (int32_t)load_u32(value));
    case DTYPE_INT64:      return digits_of_signed(out, (int64_t)load_u64(value));
    case DTYPE_UINT8:      return digits_of_unsigned(out, *(const uint8_t *)value);
    case DTYPE_UINT16:     return digits_of_unsigned(out, load_u16(value));
    case DTYPE_UINT32:     return digits_of_unsigned(out, load_u32(value));
    case DTYPE_UINT64:     return digits_of_unsigned(out, load_u64(value));
    case DTYPE_FLOAT16:    return digits_of_float16(out, load_u16(value));
    case DTYPE_FLOAT32:    return digits_of_float32(out, load_u32(value));
    case DTYPE_FLOAT64:    return digits_of_float64(out, load_u64(value));
    case DTYPE_COMPLEX32:  return spell_complex(out, DTYPE_FLOAT16, value);
    case DTYPE_COMPLEX64:  return spell_complex(out, DTYPE_FLOAT32, value);
    default:               return spell_complex(out, DTYPE_FLOAT64, value);
        /* clang-format on */
    }
}

static bool is_one_of(char c, const char *set)
{
    return c != '\0' && strchr(set, c);
}

void spell_string(struct text *text, const char *string, size_t size, char separator)
{
    bool formula = separator == ',' && size > 0 && is_one_of(*string, "=+-@\t\r");
    bool quoted = size == 0;
    for (size_t i = 0; i < size; i++)
        quoted |= string[i] == separator || is_one_of(string[i], "\"#;\t\r\n");
    text_add_string(text, quoted ? "\"" : "");
    text_add_string(text, formula ? "'" : "");
    for (size_t i = 0; i < size; i++)
        text_add(text, string[i] == '"' ? "\"\"" : string + i, string[i] == '"' ? 2 : 1);
    text_add_string(text, quoted ? "\"" : "");
}

/* NumPy pads strings with NULs, which are no part of them. */
static void spell_padded(struct text *text, const struct dtype *dtype, const uint8_t *value,
                         char separator)
{
    struct text utf8 = {0};
    const char *string = (const char *)value;
    size_t size = dtype->block_bytes;
    if (dtype->descr[2] == 'U') {
        for (size_t at = 0; at < size; at += sizeof(uint32_t)) {
            uint32_t unit = load_u32(value + at);
            text_add_character(&utf8, dtype->descr[1] == '>' ? __builtin_bswap32(unit) : unit);
        }
        string = utf8.data;
        size = utf8.size;
    }
    while (size > 0 && string[size - 1] == '\0')
        size--;
    spell_string(text, string, size, separator);
    text->failed |= utf8.failed;
    text_deinit(&utf8);
}

static int64_t floor_divide(int64_t value, int64_t divisor, int64_t *out_rest)
{
    int64_t rest = value % divisor;
    *out_rest = rest < 0 ? rest + divisor : rest;
    return value / divisor - (rest < 0);
}

/* As in ISO 8601, down to the unit. False for a date that the C library's calendar lacks. */
static bool spell_date(struct text *text, int64_t count, const char *unit)
{
    static const struct {
        const char *name;
        int64_t months, seconds;
        int decimals;
        int cut; /* so many characters of "-MM-DDTHH:MM:SS" are finer than the unit */
    } units[] = {
        {"Y]", 12, 0, 0, 15},  {"M]", 1, 0, 0, 12}, {"W]", 0, 604800, 0, 9}, {"D]", 0, 86400, 0, 9},
        {"h]", 0, 3600, 0, 6}, {"m]", 0, 60, 0, 3}, {"s]", 0, 1, 0, 0},      {"ms]", 0, 1, 3, 0},
        {"us]", 0, 1, 6, 0},   {"ns]", 0, 1, 9, 0}, {"ps]", 0, 1, 12, 0},    {"fs]", 0, 1, 15, 0},
        {"as]", 0, 1, 18, 0},
    };
    char *name;
    int64_t multiple = strtoll(unit, &name, 10), per_second = 1, fraction = 0, month;
    size_t i = 0;
    while (i + 1 < COUNT_OF(units) && strncmp(name, units[i].name, strlen(units[i].name)) != 0)
        i++;
    for (int digit = 0; digit < units[i].decimals; digit++)
        per_second *= 10;
    int64_t factor = (name == unit ? 1 : multiple) * (units[i].months + units[i].seconds);
    if (__builtin_mul_overflow(count, factor, &count))
        return false;

    struct tm date;
    time_t seconds = units[i].months ? 0 : (time_t)floor_divide(count, per_second, &fraction);
    if (!gmtime_r(&seconds, &date))
        return false;
    int64_t years = floor_divide(units[i].months ? count : date.tm_mon, 12, &month);
    if (years > INT32_MAX || years < INT32_MIN)
        return false;
    text_add_format(text, "%04" PRId64 "-%02d-%02dT%02d:%02d:%02d", years + date.tm_year + 1900,
                    (int)month + 1, date.tm_mday, date.tm_hour, date.tm_min, date.tm_sec);
    text_truncate(text, text->size - min_u64(text->size, (size_t)units[i].cut));
    if (units[i].decimals > 0)
        text_add_format(text, ".%0*" PRId64, units[i].decimals, fraction);
    return true;
}

/* A duration is its count of units. */
static void spell_time(struct text *text, const struct dtype *dtype, int64_t count)
{
    const char *unit = strchr(dtype->descr, '[');
    if (count == INT64_MIN)
        text_add_string(text, "NaT");
    else if (dtype->descr[2] != 'M' || !unit || !spell_date(text, count, unit + 1))
        text_add_format(text, "%" PRId64, count);
}

static void spell_long_doubles(struct text *text, const uint8_t *value, size_t parts)
{
    for (size_t i = 0; i < parts; i++) {
        long double part;
        memcpy(&part, value + i * sizeof part, sizeof part);
        text_add_format(text, i == 0 ? "%.*Lg" : "%+.*Lgj", DECIMAL_DIG, isnan(part) ? NAN : part);
    }
}

void spell_value(struct text *text, const struct dtype *dtype, const uint8_t *value, char separator)
{
    char kind = dtype->descr[2], digits[SPELL_NUMBER_ROOM];
    size_t parts = kind == 'c' ? 2 : 1;
    uint8_t native[MAX_NUMBER_SIZE] = {0};
    if (is_one_of(kind, "biufcmM")) {
        memcpy(native, value, dtype->block_bytes);
        field_swap_bytes(dtype, native);
    }

    if (spell_is_number(dtype)) {
        text_add(text, digits, (size_t)(spell_number(digits, dtype->id, native) - digits));
    } else if (kind == 'S' || kind == 'U') {
        spell_padded(text, dtype, value, separator);
    } else if (kind == 'M' || kind == 'm') {
        spell_time(text, dtype, (int64_t)load_u64(native));
    } else if (kind != 'V' && dtype->block_bytes == parts * sizeof(long double)) {
        spell_long_doubles(text, native, parts);
    } else {
        text_add_string(text, "0x");
        for (size_t i = 0; i < dtype->block_bytes; i++)
            text_add_format(text, "%02x", value[i]);
    }
}
