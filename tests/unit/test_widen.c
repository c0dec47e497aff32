#include "unit.h"

#include "base/bytes.h"
#include "base/util.h"
#include "flush.h"
#include "tensor/widen.h"

#include <math.h>
#include <stdlib.h>

/* Buffers are exact and odd, so that sanitizers see any overrun or aligned access. */
static uint8_t *odd_buffer(size_t size)
{
    uint8_t *buffer = malloc(size + 1);
    ck_assert_ptr_nonnull(buffer);
    return buffer + 1;
}

static void compare_kernels(enum dtype_id id, size_t block_count, uint64_t *random)
{
    size_t size = block_count * dtype_of(id)->block_bytes;
    size_t wide_size = block_count * dtype_of(id)->block_items * sizeof(float);
    uint8_t *blocks = odd_buffer(size);
    uint8_t *quick = odd_buffer(wide_size), *portable = odd_buffer(wide_size);
    for (size_t i = 0; i < size; i++)
        blocks[i] = (uint8_t)unit_random(random, 256);
    memset(quick, 1, wide_size);
    memset(portable, 2, wide_size);

    widen_kernel(id)(blocks, block_count, quick);
    widen_kernel_scalar(id)(blocks, block_count, portable);
    ck_assert_msg(memcmp(quick, portable, wide_size) == 0, "%zu blocks of %s differ", block_count,
                  dtype_of(id)->name);

    /* Only an aligned result is written past the cache. */
    uint8_t *aligned = malloc(wide_size + 1);
    for (int i = 0; widen_kernel_uncached(id) && i < 2; i++) {
        uint8_t *result = memset(i ? aligned : quick, 3, wide_size);
        widen_kernel_uncached(id)(blocks, block_count, result);
        ck_assert_msg(memcmp(result, portable, wide_size) == 0, "%s differs", dtype_of(id)->name);
    }
    free(aligned);
    free(blocks - 1);
    free(quick - 1);
    free(portable - 1);
}

START_TEST(quick_kernels_give_the_portable_bits)
{
    uint64_t random = 1;
    int kinds = 0;
    for (enum dtype_id id = DTYPE_OTHER; id < DTYPE_COUNT; id++) {
        ck_assert(!widen_kernel(id) == !widen_kernel_scalar(id));
        if (!widen_kernel(id))
            continue;
        kinds++;
        for (size_t block_count = 0; block_count < 20; block_count++)
            compare_kernels(id, block_count, &random);
        compare_kernels(id, 3000, &random);
    }
    ck_assert_int_eq(kinds, 41);
}
END_TEST

START_TEST(every_half_scales_alike)
{
    uint8_t block[34] = {0, 0, 1, 0, 0x80};
    for (uint32_t half = 0; half <= UINT16_MAX; half++) {
        uint32_t quick[32], portable[32];
        store_u16(block, (uint16_t)half);
        widen_kernel(DTYPE_Q8_0)(block, 1, quick);
        widen_kernel_scalar(DTYPE_Q8_0)(block, 1, portable);
        if (memcmp(quick, portable, sizeof quick) != 0)
            ck_abort_msg("the scale %#x differs", half);
    }
}
END_TEST

START_TEST(a_q4_0_block_has_its_low_nibbles_first)
{
    uint8_t block[18] = {0x00, 0x38, 0xf0, 0x79};
    float values[32];
    widen_kernel_scalar(DTYPE_Q4_0)(block, 1, values);
    ck_assert_float_eq(values[0], -4);
    ck_assert_float_eq(values[1], 0.5f);
    ck_assert_float_eq(values[16], 3.5f);
    ck_assert_float_eq(values[17], -0.5f);
}
END_TEST

/* It is large enough for threads and for stores past the cache, and begins and ends inside blocks.
 */
START_TEST(a_large_range_widens_as_its_blocks_do)
{
    const size_t block_count = 300000, first = 12, count = 32 * block_count - 17;
    uint8_t *blocks = malloc(34 * block_count);
    float *expected = malloc(32 * block_count * sizeof(float)),
          *found = malloc(count * sizeof(float));
    for (size_t i = 0; i < 34 * block_count; i++)
        blocks[i] = (uint8_t)(i * 2654435761u >> 15);
    widen_kernel_scalar(DTYPE_Q8_0)(blocks, block_count, expected);

    npyfs_array array = {"q8_0", 1, (int64_t[]){32 * (int64_t)block_count}, NULL, blocks};
    npyfs_tensor *tensor;
    assert_ok(npyfs_tensor_wrap(&array, 0, NULL, NULL, &tensor));
    assert_ok(npyfs_tensor_widen(tensor, first, found, count));
    ck_assert(memcmp((void *)found, (void *)(expected + first), count * sizeof(float)) == 0);
    npyfs_tensor_release(tensor);
    free(found);
    free(expected);
    free(blocks);
}
END_TEST

START_TEST(a_subnormal_scale_counts_in_a_program_that_flushes_them)
{
    uint8_t block[17] = {1, 0x07};
    npyfs_array array = {"mxfp4", 1, (int64_t[]){32}, NULL, block};
    npyfs_tensor *tensor;
    assert_ok(npyfs_tensor_wrap(&array, 0, NULL, NULL, &tensor));
    float value = 0;
    flush_subnormals(true);
    assert_ok(npyfs_tensor_widen(tensor, 0, &value, 1));
    ck_assert(flush_subnormals(false));
    ck_assert(value == 0x6p-126f);
    npyfs_tensor_release(tensor);
}
END_TEST

static bool is_padded(enum dtype_id id)
{
    return id >= DTYPE_FLOAT6_E2M3FN_PADDED && id <= DTYPE_FLOAT4_E2M1FN_PADDED;
}

START_TEST(narrowing_undoes_widening)
{
    uint64_t random = 2;
    for (enum dtype_id id = DTYPE_OTHER; id < DTYPE_COUNT; id++) {
        for (int i = 0; narrow_kernel(id) && i < 5000; i++) {
            uint64_t codes = is_padded(id) ? 16 : UINT64_C(1) << 8 * dtype_of(id)->block_bytes;
            uint32_t block = (uint32_t)unit_random(&random, codes), again = 0;
            float values[4];
            widen_kernel(id)(&block, 1, values);
            narrow_kernel(id)(values, 1, &again);
            if (again != block && !isnan(values[0]))
                ck_abort_msg("%s %#x came back as %#x", dtype_of(id)->name, block, again);
        }
    }
}
END_TEST

static const struct {
    enum dtype_id id;
    float value;
    uint16_t code;
} roundings[] = {
    {DTYPE_BFLOAT16, 1.00390625f, 0x3f80}, {DTYPE_BFLOAT16, 1.01171875f, 0x3f82},
    {DTYPE_BFLOAT16, 3.4e38f, 0x7f80},     {DTYPE_BFLOAT16, NAN, 0x7fc0},
    {DTYPE_FLOAT8_E5M2, 1.5f, 0x3e},       {DTYPE_FLOAT8_E5M2, -61440, 0xfc},
    {DTYPE_FLOAT8_E4M3FN, 464, 0x7e},      {DTYPE_FLOAT8_E4M3FN, 465, 0x7f},
    {DTYPE_FLOAT8_E4M3FN, 0x1p-10f, 0},    {DTYPE_FLOAT8_E4M3FN, 0x3p-10f, 2},
    {DTYPE_FLOAT8_E4M3FNUZ, -0.0f, 0},     {DTYPE_FLOAT8_E4M3FNUZ, INFINITY, 0x80},
    {DTYPE_FLOAT8_E8M0FNU, 3, 0x81},       {DTYPE_FLOAT8_E8M0FNU, -1, 0xff},
    {DTYPE_FLOAT4_E2M1FN_PADDED, 5, 6},    {DTYPE_FLOAT4_E2M1FN_PADDED, -INFINITY, 15},
};

START_TEST(ties_go_to_even_and_overflows_to_what_the_type_has)
{
    uint16_t code = 0;
    narrow_kernel(roundings[_i].id)(&roundings[_i].value, 1, &code);
    ck_assert_uint_eq(code, roundings[_i].code);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_test(tests, quick_kernels_give_the_portable_bits);
    tcase_add_test(tests, every_half_scales_alike);
    tcase_add_test(tests, a_q4_0_block_has_its_low_nibbles_first);
    tcase_add_test(tests, a_large_range_widens_as_its_blocks_do);
    tcase_add_test(tests, a_subnormal_scale_counts_in_a_program_that_flushes_them);
    tcase_add_test(tests, narrowing_undoes_widening);
    tcase_add_loop_test(tests, ties_go_to_even_and_overflows_to_what_the_type_has, 0,
                        (int)COUNT_OF(roundings));
    return "widen";
}
