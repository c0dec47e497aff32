/* Numbers to text and back, with the C library's printf() and strtod() as the judge. */
#include "unit.h"

#include "base/bytes.h"
#include "base/util.h"
#include "tensor/cast.h"
#include "text/decimal.h"
#include "text/digits.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Check's own assertions cost a system call each, even when they hold. */
#define expect(condition, text)                                                                    \
    ((condition) ? (void)0 : (void)ck_abort_msg("%s: %s", #condition, text))

static bool soaking(void)
{
    const char *soak = getenv("NPYFS_SOAK");
    return soak && strcmp(soak, "1") == 0;
}

static uint64_t random_bits(uint64_t *state)
{
    return unit_random(state, 1ull << 32) << 32 | unit_random(state, 1ull << 32);
}

static struct decimal parse(const char *text)
{
    struct decimal number;
    const char *end = strchr(text, '\0');
    expect(decimal_parse(text, end, false, &number) == end, text);
    return number;
}

static int significant_digits(const char *text)
{
    int count = 0, zeros = 0;
    for (; *text && *text != 'e'; text++) {
        if (*text == '0')
            zeros += count > 0;
        else if (*text > '0' && *text <= '9')
            count += zeros + 1, zeros = 0;
    }
    return count;
}

START_TEST(numbers_are_spelled_as_python_does)
{
    static const struct {
        double value;
        const char *text;
    } cases[] = {
        {0.1, "0.1"},
        {-3, "-3.0"},
        {-0.0, "-0.0"},
        {1e-4, "0.0001"},
        {1e-5, "1e-05"},
        {1e15, "1000000000000000.0"},
        {1e16, "1e+16"},
        {123456.789, "123456.789"},
        {5e-324, "5e-324"},
        {1.7976931348623157e308, "1.7976931348623157e+308"},
        {0.00012345678901234567, "0.00012345678901234567"},
        {1e23, "1e+23"},
        {-INFINITY, "-inf"},
        {-NAN, "nan"},
    };
    char text[DIGITS_ROOM];
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        *digits_of_float64(text, load_u64(&cases[i].value)) = '\0';
        ck_assert_str_eq(text, cases[i].text);
    }
}
END_TEST

START_TEST(integers_read_back)
{
    uint64_t state = 1, magnitude;
    for (int i = 0; i < 20000; i++) {
        uint64_t bits = i < 2 ? (uint64_t)INT64_MIN - (uint64_t)i : random_bits(&state) >> i % 64;
        char text[DIGITS_ROOM], expected[DIGITS_ROOM];
        *digits_of_signed(text, (int64_t)bits) = '\0';
        snprintf(expected, sizeof expected, "%" PRId64, (int64_t)bits);
        expect(strcmp(text, expected) == 0, expected);
        *digits_of_unsigned(text, bits) = '\0';
        struct decimal number = parse(text);
        expect(decimal_to_integer(&number, &magnitude) == 0 && magnitude == bits, text);
    }
}
END_TEST

START_TEST(integers_are_exact_in_any_spelling)
{
    static const struct {
        const char *text;
        int rc;
        uint64_t magnitude;
    } cases[] = {
        {"12.000", 0, 12},
        {"1.2e1", 0, 12},
        {"1200e-2", 0, 12},
        {"0e999999999999999999999", 0, 0},
        {"18446744073709551615.0", 0, UINT64_MAX},
        {"000000000000000000000000007", 0, 7},
        {"18446744073709551616", -ERANGE, 0},
        {"1e20", -ERANGE, 0},
        {"1.5", -EDOM, 0},
        {"1.00000000000000000000001", -EDOM, 0},
        {"nan", -EDOM, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct decimal number = parse(cases[i].text);
        uint64_t magnitude;
        expect(decimal_to_integer(&number, &magnitude) == cases[i].rc, cases[i].text);
        expect(cases[i].rc < 0 || magnitude == cases[i].magnitude, cases[i].text);
    }
}
END_TEST

START_TEST(every_float16_reads_back_also_through_a_double)
{
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        char text[DIGITS_ROOM];
        *digits_of_float16(text, (uint16_t)bits) = '\0';
        struct decimal number = parse(text);
        uint16_t ours, theirs;
        expect(cast_value(decimal_for_narrowing(&number), dtype_of(DTYPE_FLOAT16), &ours), text);
        expect(cast_value(strtod(text, NULL), dtype_of(DTYPE_FLOAT16), &theirs), text);
        expect((bits & 0x7fff) > 0x7c00 ? number.kind == DECIMAL_NAN
                                        : ours == bits && theirs == bits,
               text);
    }
}
END_TEST

static void check_float32(uint32_t bits, bool with_libc)
{
    char text[DIGITS_ROOM];
    *digits_of_float32(text, bits) = '\0';
    struct decimal number = parse(text);
    float once = (float)decimal_for_narrowing(&number), twice = (float)decimal_to_double(&number);
    float theirs = with_libc ? strtof(text, NULL) : once;
    expect(load_u32(&once) == bits && load_u32(&twice) == bits && load_u32(&theirs) == bits, text);
}

/* A soak takes every positive one, in 255 runs of one exponent each. */
START_TEST(float32_reads_back_also_through_a_double)
{
    uint32_t first = (uint32_t)_i << 23, count = 1u << 23;
    for (uint32_t i = 0; i < count; i += soaking() ? 1 : 8191)
        check_float32(first + i, i % 8191 == 0);
    check_float32(first + count - 1, true);
    check_float32(first | 1u << 31, true);
    check_float32(0x15ae43fd, true);
}
END_TEST

START_TEST(float64_is_the_shortest_that_reads_back)
{
    uint64_t state = 2;
    for (uint64_t i = 0; i < (soaking() ? 3000000 : 30000); i++) {
        /* Powers of two come first, since the gap below them is the smaller one. */
        uint64_t bits = i < 2047 ? i << 52 : random_bits(&state) >> (i % 8 ? 0 : i / 8 % 64);
        double value;
        store_u64(&value, bits);
        if (!isfinite(value) || value == 0)
            continue;
        char text[DIGITS_ROOM], shorter[DIGITS_ROOM];
        *digits_of_float64(text, bits) = '\0';
        struct decimal number = parse(text);
        expect(strtod(text, NULL) == value && decimal_to_double(&number) == value, text);
        int count = significant_digits(text);
        snprintf(shorter, sizeof shorter, "%.*e", count - 2, value);
        expect(count == 1 || strtod(shorter, NULL) != value, text);
    }
}
END_TEST

static void check_against_libc(const char *text)
{
    struct decimal number = parse(text);
    double ours = decimal_to_double(&number), theirs = strtod(text, NULL);
    float narrow = (float)decimal_for_narrowing(&number), their_narrow = strtof(text, NULL);
    expect(load_u64(&ours) == load_u64(&theirs), text);
    expect(load_u32(&narrow) == load_u32(&their_narrow), text);
}

START_TEST(any_decimal_rounds_to_nearest)
{
    uint64_t state = 3;
    for (int i = 0; i < (soaking() ? 3000000 : 50000); i++) {
        char text[80], *at = text;
        uint64_t count = 1 + unit_random(&state, i % 2 ? 19 : 40),
                 point = unit_random(&state, count);
        for (uint64_t digit = 0; digit < count; digit++)
            at += sprintf(at, "%s%d", digit == point ? "." : "", (int)unit_random(&state, 10));
        int reach = i % 3 ? 50 : 350;
        sprintf(at, "e%d", (int)unit_random(&state, 2 * (uint64_t)reach) - reach);
        check_against_libc(text);
    }
}
END_TEST

/* Exactly between two floats, a hair above and a hair below: where a second rounding shows. */
START_TEST(ties_round_once)
{
    uint64_t state = 4;
    for (int i = 0; i < 3000; i++) {
        int precision = i % 2 ? 24 : 53, reach = i % 4 < 2 ? 12 : precision == 24 ? 150 : 1070;
        long double odd = (long double)(random_bits(&state) >> (63 - precision) | 1);
        int exponent = (int)unit_random(&state, 2 * (uint64_t)reach) - reach - precision;
        char text[1000];
        snprintf(text, sizeof text, "%.*Le", i % 3 ? 900 : 18, ldexpl(odd, exponent));
        check_against_libc(text);
        char *last = strchr(text, 'e') - 1;
        *last = '1';
        check_against_libc(text);
        for (*last = '0'; *last == '0' || *last == '.'; last--)
            *last = *last == '0' ? '9' : '.';
        --*last;
        check_against_libc(text);
    }
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_test(tests, numbers_are_spelled_as_python_does);
    tcase_add_test(tests, integers_read_back);
    tcase_add_test(tests, integers_are_exact_in_any_spelling);
    tcase_add_test(tests, every_float16_reads_back_also_through_a_double);
    tcase_add_loop_test(tests, float32_reads_back_also_through_a_double, 0, 255);
    tcase_add_test(tests, float64_is_the_shortest_that_reads_back);
    tcase_add_test(tests, any_decimal_rounds_to_nearest);
    tcase_add_test(tests, ties_round_once);
    return "digits";
}
