/* What a source holds must not depend on how the program has set up its arithmetic. */
#include "unit.h"

#include "base/util.h"

#include <fenv.h>
#include <stdio.h>

static const int roundings[] = {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};

START_TEST(text_is_rounded_to_nearest_and_the_mode_is_kept)
{
    const char *path = unit_path("x.csv");
    FILE *file = fopen(path, "w");
    ck_assert(file && fputs("0.3\n0.1\n", file) >= 0 && fclose(file) == 0);

    npyfs_provider *source;
    npyfs_tensor *tensor;
    double values[2];
    fesetround(roundings[_i]);
    assert_ok(npyfs_provider_open(path, NULL, &source));
    assert_ok(npyfs_provider_load(source, NULL, "x", &tensor));
    assert_ok(npyfs_tensor_read(tensor, 0, values, sizeof values));
    ck_assert_int_eq(fegetround(), roundings[_i]);
    fesetround(FE_TONEAREST);
    ck_assert(values[0] == 0.3 && values[1] == 0.1);
    npyfs_tensor_release(tensor);
    npyfs_provider_release(source);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, text_is_rounded_to_nearest_and_the_mode_is_kept, 0,
                        COUNT_OF(roundings));
    return "float mode";
}
