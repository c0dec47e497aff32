/* The set of the ranges of a draft that have been written. */
#include "unit.h"

#include "vfs/ranges.h"

START_TEST(ranges_match_a_bitmap)
{
    bool bits[200] = {0};
    struct ranges ranges = {0};
    uint64_t seed = 1;
    for (int step = 0; step < 2000; step++) {
        uint64_t start = unit_random(&seed, 190), end = start + unit_random(&seed, 10);
        bool cuts = step % 17 == 0;
        if (cuts)
            ranges_cut(&ranges, start);
        else
            assert_ok(ranges_add(&ranges, start, end));
        memset(bits + start, !cuts, (cuts ? sizeof bits : end) - start);

        uint64_t at = unit_random(&seed, 200), expected = at;
        while (expected < 200 && bits[expected] == bits[at])
            expected++;
        ck_assert_int_eq(ranges_probe(&ranges, at, 200, &end), bits[at]);
        ck_assert_uint_eq(end, expected);
    }
    ranges_deinit(&ranges);
}
END_TEST

/* Moving every later run at each addition would take hours. */
START_TEST(sweeps_of_ranges_are_linear_in_any_order)
{
    const uint64_t half = 1 << 20;
    struct ranges ranges = {0};
    int rc = 0;
    for (uint64_t at = 0; at < 2 * half; at += 2)
        rc |= ranges_add(&ranges, at ^ half, (at ^ half) + 1);
    ck_assert_uint_eq(ranges.count, half);
    for (uint64_t at = 1; at < 2 * half; at += 2)
        rc |= ranges_add(&ranges, at, at + 1);
    assert_ok(rc);
    ck_assert(ranges.count == 1 && ranges_cover(&ranges, 0, 2 * half));
    ranges_deinit(&ranges);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_test(tests, ranges_match_a_bitmap);
    tcase_add_test(tests, sweeps_of_ranges_are_linear_in_any_order);
    return "ranges";
}
