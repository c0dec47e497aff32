/* The shortest digits are found by Raffaello Giulietti's method, "Schubfach" (2020). */
#include "text/digits.h"

#include "text/powers.h"

#include <string.h>

/* As in Python, numbers whose first digit has one of these exponents are written without one. */
#define LOWEST_PLAIN (-4)
#define HIGHEST_PLAIN 15

/*
 * The one float32 whose shortest digits, 7.038531e-26, round to a double that lies halfway to the
 * next float32. NumPy and pandas read through a double, and would get that neighbour.
 */
#define TWICE_ROUNDED_FLOAT32 0x15ae43fdu
#define TWICE_ROUNDED_DIGITS "7.0385307e-26"

/* `digits` times ten to the `exponent`. */
struct scaled {
    uint64_t digits;
    int exponent;
};

static char *append(char *out, const char *word)
{
    size_t size = strlen(word);
    return (char *)memcpy(out, word, size) + size;
}

/* Writes eight digits, zeros first, by splitting all lanes of one word at once. */
static void put_eight(char *out, uint32_t value)
{
    uint64_t fours = value / 10000 | (uint64_t)(value % 10000) << 32;
    uint64_t hundreds = fours * 10486 >> 20 & 0x0000007f0000007f;
    uint64_t twos = hundreds | (fours - hundreds * 100) << 16;
    uint64_t tens = twos * 103 >> 10 & 0x000f000f000f000f;
    uint64_t ones = (tens | (twos - tens * 10) << 8) + 0x3030303030303030;
    memcpy(out, &ones, sizeof ones);
}

/* A number's digits, with room behind them so that copies of a fixed size stay inside. */
struct spelled {
    char bytes[48];
    const char *first;
    const char *end;
};

static void spell(uint64_t value, struct spelled *out)
{
    char *at = out->bytes + 24;
    out->end = at;
    memset(at, '0', 24);
    do {
        at -= 8;
        put_eight(at, (uint32_t)(value % 100000000));
        value /= 100000000;
    } while (value > 0);
    uint64_t leading;
    memcpy(&leading, at, sizeof leading);
    leading ^= 0x3030303030303030;
    out->first = at + (leading ? __builtin_ctzll(leading) / 8 : 7);
}

char *digits_of_unsigned(char *out, uint64_t value)
{
    struct spelled digits;
    spell(value, &digits);
    memcpy(out, digits.first, 24);
    return out + (digits.end - digits.first);
}

char *digits_of_signed(char *out, int64_t value)
{
    *out = '-';
    return digits_of_unsigned(out + (value < 0), value < 0 ? -(uint64_t)value : (uint64_t)value);
}

/* The integer part of a product, made odd if there is a fraction, so that comparisons stay exact.
 */
static uint64_t scale_to_odd(struct wide power, uint64_t factor)
{
    uint64_t rest;
    struct wide product = wide_scale(power, factor, &rest);
    return product.high | (product.low > 1);
}

/*
 * The shortest decimal that rounds to `mantissa` times two to the `exponent`, and of those the
 * nearest. At a power of two the float below is `closer` than the one above.
 */
static struct scaled find_shortest(uint64_t mantissa, int exponent, bool closer)
{
    /* At this power of ten, the floats' interval holds at least one integer and at most ten. */
    int scale = (exponent * 1262611 - (closer ? 524031 : 0)) >> 22;
    struct wide power = powers_of_ten()[-scale];
    power.low += !power_is_exact(-scale);
    int shift = exponent + power_log2(-scale) + 1;

    /* All three count quarters. A tie rounds to an even mantissa, so an odd one lacks its ends. */
    uint64_t odd = mantissa & 1;
    uint64_t lowest = scale_to_odd(power, (4 * mantissa - 2 + closer) << shift) + odd;
    uint64_t value = scale_to_odd(power, 4 * mantissa << shift);
    uint64_t highest = scale_to_odd(power, (4 * mantissa + 2) << shift) - odd;

    uint64_t below = value / 4, tens = below / 10;
    bool down = lowest <= 40 * tens, up = 40 * (tens + 1) <= highest;
    if (tens > 0 && down != up)
        return (struct scaled){tens + up, scale + 1};
    down = lowest <= 4 * below;
    up = 4 * (below + 1) <= highest;
    bool nearer_above = value + (below & 1) > 4 * below + 2;
    return (struct scaled){below + (down != up ? up : nearer_above), scale};
}

static char *put_exponent(char *out, int exponent)
{
    out = append(out, exponent < 0 ? "e-" : "e+");
    int magnitude = exponent < 0 ? -exponent : exponent;
    *out = '0';
    return digits_of_unsigned(out + (magnitude < 10), (uint64_t)magnitude);
}

static char *put_decimal(char *out, struct scaled number)
{
    struct spelled digits;
    spell(number.digits, &digits);
    int count = (int)(digits.end - digits.first), leading = number.exponent + count - 1;
    while (digits.first[count - 1] == '0')
        count--;

    bool plain = leading >= LOWEST_PLAIN && leading <= HIGHEST_PLAIN;
    if (plain && leading < 0) {
        append(out, "0.000");
        memcpy(out + 1 - leading, digits.first, 24);
        return out + 1 - leading + count;
    }
    int whole = plain ? leading + 1 : 1;
    memcpy(out, digits.first, 16);
    out[whole] = '.';
    memcpy(out + whole + 1, digits.first + whole, 16);
    if (plain)
        return out + (count > whole ? count + 1 : whole + 2);
    char exponent[DIGITS_ROOM];
    size_t size = (size_t)(put_exponent(exponent, leading) - exponent);
    return (char *)memcpy(out + (count > 1 ? count + 1 : 1), exponent, size) + size;
}

static inline char *put_float(char *out, uint64_t bits, int exponent_bits, int fraction_bits)
{
    int all_ones = (1 << exponent_bits) - 1, biased = (int)(bits >> fraction_bits) & all_ones;
    uint64_t one = (uint64_t)1 << fraction_bits, fraction = bits & (one - 1);
    if (biased == all_ones && fraction != 0)
        return append(out, "nan");
    *out = '-';
    out += bits >> (exponent_bits + fraction_bits);
    if (biased == all_ones)
        return append(out, "inf");
    if (biased == 0 && fraction == 0)
        return append(out, "0.0");
    int exponent = (biased > 0 ? biased : 1) - all_ones / 2 - fraction_bits;
    return put_decimal(out, find_shortest(biased > 0 ? one | fraction : fraction, exponent,
                                          fraction == 0 && biased > 1));
}

char *digits_of_float16(char *out, uint16_t bits)
{
    return put_float(out, bits, 5, 10);
}

char *digits_of_float32(char *out, uint32_t bits)
{
    if ((bits & INT32_MAX) == TWICE_ROUNDED_FLOAT32)
        return append(append(out, bits >> 31 ? "-" : ""), TWICE_ROUNDED_DIGITS);
    return put_float(out, bits, 8, 23);
}

char *digits_of_float64(char *out, uint64_t bits)
{
    return put_float(out, bits, 11, 52);
}
