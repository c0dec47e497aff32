/*
 * One multiplication by a power of ten decides nearly every number (Michael Eisel's and Daniel
 * Lemire's method). The C library gets the few that are too close to call.
 */
#include "text/decimal.h"

#include "base/bytes.h"
#include "base/util.h"
#include "text/powers.h"

#include <errno.h>
#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* So many digits always fit in 64 bits. */
#define MAX_DIGITS 19
/* No double, and no point halfway between two, has more significant digits than this. */
#define MAX_DECIDING_DIGITS 800
/* An exponent stops growing here, where no run of zeros in any text could offset it. */
#define MAX_EXPONENT (INT64_MAX / 40)

#define TYPOGRAPHIC_MINUS "\xe2\x88\x92"

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* `word` is in lower case, and the text may be in any. */
static const char *take_word(const char *at, const char *end, const char *word)
{
    for (; *word; at++, word++)
        if (at == end || (*at | 0x20) != *word)
            return NULL;
    return at;
}

static inline const char *take_sign(const char *at, const char *end, bool *out_negative)
{
    *out_negative = false;
    if (at == end)
        return at;
    size_t long_size = strlen(TYPOGRAPHIC_MINUS);
    if (*at == TYPOGRAPHIC_MINUS[0] && (size_t)(end - at) >= long_size) {
        *out_negative = memcmp(at, TYPOGRAPHIC_MINUS, long_size) == 0;
        return *out_negative ? at + long_size : at;
    }
    *out_negative = *at == '-';
    return at + (*out_negative | (*at == '+'));
}

static const char *take_special(const char *at, const char *end, struct decimal *number)
{
    const char *after = take_word(at, end, "nan");
    number->kind = after ? DECIMAL_NAN : DECIMAL_INFINITE;
    if (!after)
        after = take_word(at, end, "infinity");
    return after ? after : take_word(at, end, "inf");
}

/* The value of eight digits, one to a byte with the first in the lowest. */
static uint64_t join_eight(uint64_t digits)
{
    digits = (digits * 10 + (digits >> 8)) & 0x00ff00ff00ff00ff;
    digits = (digits * 100 + (digits >> 16)) & 0x0000ffff0000ffff;
    return (digits * 10000 + (digits >> 32)) & 0xffffffff;
}

static inline const char *take_digits(const char *at, const char *end, uint64_t *digits)
{
    for (; at < end && is_digit(*at); at++)
        *digits = *digits * 10 + (uint64_t)(*at - '0');
    return at;
}

/* The same for a run that is likely to be long, of which it takes up to eight digits at once. */
static inline const char *take_fraction(const char *at, const char *end, uint64_t *digits)
{
    static const uint32_t scales[] = {1,      10,      100,      1000,     10000,
                                      100000, 1000000, 10000000, 100000000};
    if (end - at >= 8) {
        uint64_t word = load_u64(at) ^ 0x3030303030303030;
        uint64_t others = ((word + 0x7676767676767676) | word) & 0x8080808080808080;
        int count = others ? __builtin_ctzll(others) / 8 : 8;
        if (count > 0)
            *digits = *digits * scales[count] + join_eight(word << 8 * (8 - count));
        at += count;
    }
    return take_digits(at, end, digits);
}

/* An "e" with no digits after it is not part of the number. */
static const char *take_exponent(const char *at, const char *end, int64_t *exponent)
{
    if (at == end || (*at | 0x20) != 'e')
        return at;
    bool negative;
    const char *digit = take_sign(at + 1, end, &negative);
    int64_t value = 0;
    for (; digit < end && is_digit(*digit); at = ++digit)
        value = value < MAX_EXPONENT ? value * 10 + (*digit - '0') : value;
    *exponent += negative ? -value : value;
    return at;
}

const char *decimal_parse(const char *at, const char *end, bool comma, struct decimal *out_number)
{
    bool negative;
    char mark = 0;
    uint64_t digits = 0;
    const char *first = take_sign(at, end, &negative),
               *fraction = at = take_digits(first, end, &digits);
    if (at < end && (*at == '.' || (comma && *at == ','))) {
        mark = *at;
        at = take_fraction(++fraction, end, &digits);
    }
    *out_number =
        (struct decimal){DECIMAL_FINITE, negative, mark, first, at, fraction - at, digits};
    if (at - first == (mark != 0))
        return mark ? NULL : take_special(at, end, out_number);
    return take_exponent(at, end, &out_number->exponent);
}

/* The digits from the first to the last that is not 0. The mark may be among them. */
struct significand {
    const char *first;
    const char *end;
    int64_t count;
    int64_t exponent; /* of the last */
};

static struct significand trim_zeros(const struct decimal *number)
{
    struct significand digits = {number->first, number->end, 0, number->exponent};
    while (digits.first < digits.end && (*digits.first == '0' || *digits.first == number->mark))
        digits.first++;
    while (digits.first < digits.end && (digits.end[-1] == '0' || digits.end[-1] == number->mark))
        digits.exponent += *--digits.end == '0';
    for (const char *at = digits.first; at < digits.end; at++)
        digits.count += is_digit(*at);
    return digits;
}

/* Rounds 64 bits, of which the last stands for all that follow. False unless it is a normal double.
 */
static bool pack(uint64_t bits, int64_t exponent, bool odd, double *out_value)
{
    uint64_t mantissa = bits >> 11, rest = bits & 0x7ff;
    if (odd)
        mantissa |= rest != 0;
    else
        mantissa += rest + (mantissa & 1) > 0x400;
    int64_t biased = exponent + 63 + 1023;
    if (biased < 1 || biased > 2045)
        return false;
    /* The mantissa's leading bit adds one to the exponent, and a carry out of it another. */
    store_u64(out_value, ((uint64_t)(biased - 1) << 52) + mantissa);
    return true;
}

/* A product that is all ones may be a binary fraction, such as 0.5, that the table fell short of.
 */
static bool convert_binary_fraction(uint64_t digits, int power, bool odd, double *out_value)
{
    for (int i = 0; i > power; i--, digits /= 5)
        if (digits % 5 != 0)
            return false;
    int zeros = __builtin_clzll(digits);
    return power < 0 && pack(digits << zeros, power - zeros, odd, out_value);
}

/* False if the table's 128 bits cannot decide. `digits` is not 0. */
static bool convert_quickly(uint64_t digits, int64_t exponent, bool odd, double *out_value)
{
    if (exponent < POWER_MIN || exponent > POWER_MAX)
        return false;
    int power = (int)exponent, zeros = __builtin_clzll(digits);
    uint64_t rest;
    struct wide product = wide_scale(power_of_ten(power), digits << zeros, &rest);
    if (!power_is_exact(power) && product.low >= UINT64_MAX - 1)
        return convert_binary_fraction(digits, power, odd, out_value);

    int shift = !(product.high >> 63);
    bool inexact = !power_is_exact(power) || product.low != 0 || rest != 0;
    return pack(product.high << shift | inexact, power_log2(power) + 1 - zeros - shift, odd,
                out_value);
}

/* A long number lies between its first digits and those plus one. Mostly they round alike. */
static bool convert_long(const struct significand *all, bool odd, double *out_value)
{
    uint64_t digits = 0;
    int64_t count = 0;
    for (const char *at = all->first; at < all->end && count < MAX_DIGITS; at++) {
        digits = is_digit(*at) ? digits * 10 + (uint64_t)(*at - '0') : digits;
        count += is_digit(*at);
    }
    int64_t exponent = all->exponent + all->count - count;
    double above;
    return convert_quickly(digits, exponent, odd, out_value) &&
           (count == all->count ||
            (convert_quickly(digits + 1, exponent, odd, &above) && above == *out_value));
}

static double read_rounding(const char *text, int direction)
{
    int before = fegetround();
    fesetround(direction);
    double value = strtod(text, NULL);
    fesetround(before);
    return value;
}

/* The text for strtod() has no decimal mark, so the locale does not matter. */
static double convert_slowly(const struct significand *all, bool odd)
{
    char text[MAX_DECIDING_DIGITS + 32];
    int count = 0;
    for (const char *at = all->first; at < all->end && count < MAX_DECIDING_DIGITS; at++)
        if (is_digit(*at))
            text[count++] = *at;
    if (count < all->count)
        text[count++] = '1';
    snprintf(text + count, sizeof text - (size_t)count, "e%lld",
             (long long)(all->exponent + all->count - count));
    if (!odd)
        return read_rounding(text, FE_TONEAREST);
    double below = read_rounding(text, FE_DOWNWARD);
    return load_u64(&below) & 1 ? below : read_rounding(text, FE_UPWARD);
}

/* With `odd`, an inexact result is made odd, so that it is never a tie for a narrower type. */
static double convert_magnitude(const struct decimal *number, bool odd)
{
    if (number->kind != DECIMAL_FINITE)
        return number->kind == DECIMAL_NAN ? NAN : INFINITY;
    double value;
    bool short_enough = number->end - number->first - (number->mark != 0) <= MAX_DIGITS;
    if (short_enough && number->digits == 0)
        return 0;
    if (short_enough && convert_quickly(number->digits, number->exponent, odd, &value))
        return value;
    struct significand all = trim_zeros(number);
    if (all.count == 0)
        return 0;
    return convert_long(&all, odd, &value) ? value : convert_slowly(&all, odd);
}

/* Where digits and power are both exact doubles, the processor's own division rounds correctly. */
static inline bool divide_exactly(const struct decimal *number, double *out_value)
{
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    uint64_t places = -(uint64_t)number->exponent;
    if (FLT_EVAL_METHOD != 0 || number->kind != DECIMAL_FINITE || places >= COUNT_OF(powers) ||
        number->end - number->first > DBL_DIG)
        return false;
    *out_value = (double)(int64_t)number->digits / powers[places];
    return true;
}

static double give_sign(const struct decimal *number, double magnitude)
{
    store_u64(&magnitude, load_u64(&magnitude) | (uint64_t)number->negative << 63);
    return magnitude;
}

double decimal_to_double(const struct decimal *number)
{
    double value;
    return give_sign(number,
                     divide_exactly(number, &value) ? value : convert_magnitude(number, false));
}

double decimal_for_narrowing(const struct decimal *number)
{
    /* A tie between two float32, or two narrower floats, has none of the last 28 bits set. */
    double value;
    bool no_tie = divide_exactly(number, &value) && load_u64(&value) << 36 != 0;
    return give_sign(number, no_tie ? value : convert_magnitude(number, true));
}

int decimal_to_integer(const struct decimal *number, uint64_t *out_magnitude)
{
    *out_magnitude = number->digits;
    if (number->kind != DECIMAL_FINITE)
        return -EDOM;
    if (number->exponent == 0 && number->end - number->first <= MAX_DIGITS)
        return 0;

    struct significand all = trim_zeros(number);
    if (all.count > 0 && all.exponent < 0)
        return -EDOM;
    uint64_t value = 0;
    for (const char *at = all.first; at < all.end; at++)
        if (is_digit(*at) && (__builtin_mul_overflow(value, 10, &value) ||
                              __builtin_add_overflow(value, *at - '0', &value)))
            return -ERANGE;
    for (int64_t i = 0; value > 0 && i < all.exponent; i++)
        if (__builtin_mul_overflow(value, 10, &value))
            return -ERANGE;
    *out_magnitude = value;
    return 0;
}
