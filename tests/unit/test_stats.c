#include "unit.h"

#include "base/error.h"
#include "base/parallel.h"
#include "base/util.h"
#include "flush.h"
#include "stats/kernels.h"
#include "stats/values.h"

#include <math.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define GROUPS 37
#define COUNT ((size_t)GROUPS * LANES)

static void fill_randomly(float *values, double *doubles, uint64_t *random)
{
    for (size_t i = 0; i < COUNT; i++) {
        float digits = (float)unit_random(random, 1 << 24) - (float)(1 << 23);
        values[i] =
            unit_random(random, 9) ? ldexpf(digits, (int)unit_random(random, 40) - 40) : -0.0f;
        doubles[i] = values[i];
    }
}

START_TEST(all_kernels_give_the_same_bits)
{
    uint64_t random = (uint64_t)_i + 1;
    float a[COUNT], b[COUNT];
    double wide_a[COUNT], wide_b[COUNT];
    fill_randomly(a, wide_a, &random);
    fill_randomly(b, wide_b, &random);

    struct spread_lanes spreads[3] = {0};
    kernels_portable.spread(a, GROUPS, a[0], &spreads[0]);
    kernels_best()->spread(a, GROUPS, a[0], &spreads[1]);
    spread_of_doubles(wide_a, GROUPS, a[0], &spreads[2]);
    struct gap_lanes gaps[3] = {0};
    struct tolerance tolerance = {0.5, 1e-3};
    kernels_portable.gap(a, b, GROUPS, tolerance, &gaps[0]);
    kernels_best()->gap(a, b, GROUPS, tolerance, &gaps[1]);
    gap_of_doubles(wide_a, wide_b, GROUPS, tolerance, &gaps[2]);
    ck_assert(spreads[0].squares[LANES - 1] > 0 && gaps[0].mismatched[LANES - 1] > 0);
    for (size_t i = 1; i < 3; i++) {
        ck_assert_mem_eq(&spreads[0], &spreads[i], sizeof spreads[0]);
        ck_assert_mem_eq(&gaps[0], &gaps[i], sizeof gaps[0]);
    }

    size_t count = COUNT - (size_t)_i, expected = 0;
    a[1] = NAN;
    for (size_t i = 0; i < count; i++)
        expected += a[i] >= b[0];
    ck_assert_uint_eq(kernels_portable.count_at_least(a, count, b[0]), expected);
    ck_assert_uint_eq(kernels_best()->count_at_least(a, count, b[0]), expected);
}
END_TEST

START_TEST(every_half_widens_alike)
{
    static uint16_t halves[UINT16_MAX];
    static float portable[UINT16_MAX], quick[UINT16_MAX];
    for (size_t i = 0; i < COUNT_OF(halves); i++)
        halves[i] = (uint16_t)i;
    kernels_portable.widen_halves(halves, COUNT_OF(halves), portable);
    kernels_best()->widen_halves(halves, COUNT_OF(halves), quick);
    size_t unlike = 0;
    for (size_t i = 0; i < COUNT_OF(halves); i++)
        unlike += quick[i] != portable[i] && !(isnan(quick[i]) && isnan(portable[i]));
    ck_assert_uint_eq(unlike, 0);
    ck_assert(portable[1] == 0x1p-24f && portable[0x7bff] == 65504 &&
              portable[0xfc00] == -INFINITY);
}
END_TEST

static npyfs_tensor *wrap(const char *dtype, size_t rank, const int64_t *shape, void *data)
{
    npyfs_tensor *tensor = NULL;
    assert_ok(
        npyfs_tensor_wrap(&(npyfs_array){dtype, rank, shape, NULL, data}, 0, NULL, NULL, &tensor));
    return tensor;
}

START_TEST(any_range_reads_as_doubles_in_either_order)
{
    int16_t values[] = {1, 2, 3, 4, 5, 6};
    const double expected[] = {1, 4, 2, 5, 3, 6};
    npyfs_tensor *tensor = wrap("int16", 2, (int64_t[]){2, 3}, values), *doubles = NULL;
    assert_ok(values_as_doubles(tensor, true, &doubles));
    char bytes[30] = {0};
    assert_ok(npyfs_tensor_read(doubles, 13, bytes, sizeof bytes));
    ck_assert(memcmp(bytes, (const char *)expected + 13, sizeof bytes) == 0);
    npyfs_tensor_release(doubles);
    npyfs_tensor_release(tensor);
}
END_TEST

START_TEST(results_fit_the_callers_version)
{
    _Alignas(float) char bytes[1 + 3 * sizeof(float)];
    memcpy(bytes + 1, (float[]){1, NAN, 3}, 3 * sizeof(float));
    npyfs_tensor *misaligned = wrap("float32", 1, (int64_t[]){3}, bytes + 1);
    npyfs_tensor *text = wrap("S4", 1, (int64_t[]){3}, bytes);
    struct {
        npyfs_summary summary;
        uint64_t later_member;
    } newer = {.summary.struct_size = sizeof newer, .later_member = 1};
    assert_ok(npyfs_tensor_summarize(misaligned, &newer.summary));
    ck_assert(newer.summary.mean == 2 && newer.summary.std == 1 && newer.summary.nan_count == 1);
    ck_assert(newer.summary.struct_size == sizeof newer && newer.later_member == 0);

    assert_fails(npyfs_tensor_summarize(text, &newer.summary), EINVAL, "expected numbers");
    npyfs_difference unset = {0};
    assert_fails(npyfs_tensor_compare(text, text, 0, 0, &unset), EINVAL, "struct_size of 0");
    npyfs_tensor_release(text);
    npyfs_tensor_release(misaligned);
}
END_TEST

/* The tensors are large enough for threads. */
START_TEST(subnormals_count_in_a_program_that_flushes_them)
{
    const int64_t count = 1 << 19;
    float *zeros = calloc((size_t)count, sizeof *zeros),
          *tiny = malloc((size_t)count * sizeof *tiny);
    for (int64_t i = 0; i < count; i++)
        tiny[i] = i % 2 ? 0x3p-140f : 0x1p-140f;
    npyfs_tensor *a = wrap("float32", 1, &count, tiny), *b = wrap("float32", 1, &count, zeros);
    npyfs_summary summary = {.struct_size = sizeof summary};
    npyfs_difference difference = {.struct_size = sizeof difference};
    flush_subnormals(true);
    assert_ok(npyfs_tensor_summarize(a, &summary));
    assert_ok(npyfs_tensor_compare(a, b, 0, 0, &difference));
    ck_assert(flush_subnormals(false));
    ck_assert_uint_eq(difference.mismatched, (uint64_t)count);
    ck_assert(summary.min == 0x1p-140 && summary.mean == 0x2p-140 && summary.std == 0x1p-140);
    npyfs_tensor_release(a);
    npyfs_tensor_release(b);
    free(tiny);
    free(zeros);
}
END_TEST

#define PIECES 1000

struct counting {
    atomic_int visits[PIECES];
    uint64_t first_failure;
};

static int count_piece(void *context, size_t worker, uint64_t piece)
{
    struct counting *counting = context;
    counting->visits[piece] += worker < 4 && parallel_workers(UINT64_MAX, 1) == 1;
    return piece < counting->first_failure ? 0 : error_set(EIO, "piece %d failed", (int)piece);
}

static bool each_piece_runs_once(void)
{
    struct counting counting = {.first_failure = PIECES};
    bool once = parallel_run(4, PIECES, count_piece, &counting) == 0;
    for (size_t i = 0; i < PIECES; i++)
        once &= counting.visits[i] == 1;
    return once;
}

START_TEST(pieces_run_once_also_after_a_fork)
{
    ck_assert(each_piece_runs_once());
    pid_t child = fork();
    if (child == 0)
        _exit(!each_piece_runs_once());
    int status = -1;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}
END_TEST

START_TEST(the_lowest_failure_is_reported)
{
    struct counting counting = {.first_failure = 700};
    assert_fails(parallel_run(4, PIECES, count_piece, &counting), EIO, "piece 700 failed");
    ck_assert_int_eq(counting.visits[PIECES - 1], 0);
}
END_TEST

START_TEST(threads_are_for_large_work_and_can_be_capped)
{
    ck_assert_uint_eq(parallel_workers(199, 100), 1);
    ck_assert_int_eq(setenv("NPYFS_THREADS", "1", 1), 0);
    ck_assert_uint_eq(parallel_workers(UINT64_MAX, 1), 1);
    ck_assert_int_eq(unsetenv("NPYFS_THREADS"), 0);
    cpu_set_t set;
    ck_assert_int_eq(sched_getaffinity(0, sizeof set, &set), 0);
    ck_assert_uint_eq(parallel_workers(200, 100), min_u64(2, (uint64_t)CPU_COUNT(&set)));
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, all_kernels_give_the_same_bits, 0, 12);
    tcase_add_test(tests, every_half_widens_alike);
    tcase_add_test(tests, any_range_reads_as_doubles_in_either_order);
    tcase_add_test(tests, results_fit_the_callers_version);
    tcase_add_test(tests, subnormals_count_in_a_program_that_flushes_them);
    tcase_add_test(tests, pieces_run_once_also_after_a_fork);
    tcase_add_loop_test(tests, the_lowest_failure_is_reported, 0, 10);
    tcase_add_test(tests, threads_are_for_large_work_and_can_be_capped);
    return "stats";
}
