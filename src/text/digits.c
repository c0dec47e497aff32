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
    return mempcpy(out, word, strlen(word));
}

/* Eight digits, one to a byte with the first in the lowest, by splitting all lanes at once. */
static inline uint64_t split_eight(uint64_t value)
{
    uint64_t fours = value / 10000 | value % 10000 << 32;
    uint64_t hundreds = fours * 10486 >> 20 & 0x0000007f0000007f;
    uint64_t twos = hundreds | (fours - hundreds * 100) << 16;
    uint64_t tens = twos * 103 >> 10 & 0x000f000f000f000f;
    return tens | (twos - tens * 10) << 8;
}

/* A number's digits, with zeros on both sides so that copies of a fixed size stay inside. */
struct spelled {
    char bytes[64];
    const char *first;
    const char *end;
    int trailing_zeros;
};

/* The lengths of numbers are as good as random, so this avoids a branch for each digit. */
static inline void spell(uint64_t value, struct spelled *out)
{
    const uint64_t eight = 100000000, zeros = 0x3030303030303030;
    uint64_t low = split_eight(value % eight), above = value / eight;
    uint64_t middle = above < 10 ? above << 56 : split_eight(above % eight);
    uint64_t high = above < eight ? 0 : split_eight(above / eight);
    uint64_t words[] = {high + zeros, middle + zeros, low + zeros, zeros,
                        zeros,        zeros,          zeros,       zeros};
    memcpy(out->bytes, words, sizeof words);

    uint64_t first = high ? high : middle ? middle : low | 1ull << 56;
    uint64_t last = low ? low : middle ? middle : high | 1;
    out->first = out->bytes + 8 * (!high + !(high | middle)) + __builtin_ctzll(first) / 8;
    out->end = out->bytes + 24;
    out->trailing_zeros = 8 * (!low + !(low | middle)) + __builtin_clzll(last) / 8;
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
static inline uint64_t scale_to_odd(struct wide power, uint64_t factor, bool narrow)
{
    if (narrow) {
        struct wide product = wide_product(power.high + (power.low != 0), factor);
        return product.high | (product.low >> 32 > 1);
    }
    uint64_t rest;
    struct wide product = wide_scale(power, factor, &rest);
    return product.high | (product.low > 1);
}

/*
 * The shortest decimal that rounds to `mantissa` times two to the `exponent`, and of those the
 * nearest. At a power of two the float below is `closer` than the one above. A `narrow` float,
 * of 32 bits at most, needs only half of the power's bits.
 */
__attribute__((always_inline)) static inline struct scaled
find_shortest(uint64_t mantissa, int exponent, bool closer, bool narrow)
{
    /* At this power of ten, the floats' interval holds at least one integer and at most ten. */
    int scale = (exponent * 1262611 - (closer ? 524031 : 0)) >> 22;
    struct wide power = power_of_ten(-scale);
    power.low += !power_is_exact(-scale);
    int shift = exponent + power_log2(-scale) + 1;

    /* All three count quarters. A tie rounds to an even mantissa, so an odd one lacks its ends. */
    uint64_t odd = mantissa & 1;
    uint64_t lowest = scale_to_odd(power, (4 * mantissa - 2 + closer) << shift, narrow) + odd;
    uint64_t value = scale_to_odd(power, 4 * mantissa << shift, narrow);
    uint64_t highest = scale_to_odd(power, (4 * mantissa + 2) << shift, narrow) - odd;

    /* A multiple of ten is a digit shorter. Failing that, take the neighbour inside, or the nearer.
     */
    uint64_t below = value / 4, tens = below / 10;
    bool ten_below = lowest <= 40 * tens, ten_above = 40 * (tens + 1) <= highest;
    bool shorter = (tens > 0) & (ten_below != ten_above);
    bool nearer_above = value + (below & 1) > 4 * below + 2;
    bool up = (4 * (below + 1) <= highest) & ((lowest > 4 * below) | nearer_above);
    uint64_t mask = -(uint64_t)shorter;
    return (struct scaled){(10 * (tens + ten_above) & mask) | ((below + up) & ~mask), scale};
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
    bool plain = leading >= LOWEST_PLAIN && leading <= HIGHEST_PLAIN;
    /* A small plain number takes its "0.00" from the zeros before its digits. */
    int zeros = (plain & (leading < 0)) ? -leading : 0, whole = plain ? leading + zeros + 1 : 1;
    const char *first = digits.first - zeros;
    count += zeros - digits.trailing_zeros;
    memcpy(out, first, 16);
    out[whole] = '.';
    memcpy(out + whole + 1, first + whole, 24);
    if (plain)
        return out + (count > whole ? count + 1 : whole + 2);
    char exponent[DIGITS_ROOM];
    size_t size = (size_t)(put_exponent(exponent, leading) - exponent);
    return (char *)memcpy(out + (count > 1 ? count + 1 : 1), exponent, size) + size;
}

__attribute__((always_inline)) static inline char *put_float(char *out, uint64_t bits,
                                                             int exponent_bits, int fraction_bits)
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
                                          fraction == 0 && biased > 1, fraction_bits < 32));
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
