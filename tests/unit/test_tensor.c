#include "unit.h"

#include "base/util.h"
#include "tensor/convert.h"
#include "tensor/strided.h"
#include "tensor/widen.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define POOL_SIZE (4 * MIB)

/* Random bytes, in memory and in a file. */
static uint8_t pool[POOL_SIZE];

static struct input *fill_pool(void)
{
    uint64_t state = 1;
    for (size_t i = 0; i < POOL_SIZE; i++)
        pool[i] = (uint8_t)unit_random(&state, 256);
    int fd = open(unit_path("pool"), O_WRONLY | O_CREAT, 0600);
    assert_ok(file_write(fd, pool, POOL_SIZE));
    close(fd);
    struct input *input;
    assert_ok(input_open(unit_path("pool"), &input));
    return input;
}

/* The dtype is the caller's to release. */
static struct layout matrix(const char *spelling, int64_t rows, int64_t columns, bool fortran)
{
    const struct dtype *dtype;
    struct layout layout;
    assert_ok(dtype_parse(spelling, &dtype));
    assert_ok(layout_init(&layout, dtype, 2, (int64_t[]){rows, columns}, fortran));
    return layout;
}

/* Compares the whole tensor and random ranges of it, and releases it. */
static void assert_holds(npyfs_tensor *tensor, const uint8_t *expected, uint64_t *state)
{
    uint64_t bytes = npyfs_tensor_bytes(tensor);
    for (int round = 0; round < 12; round++) {
        uint64_t offset = round > 0 ? unit_random(state, bytes + 1) : 0, size = bytes - offset;
        if (round > 0)
            size = unit_random(state, min_u64(size, round % 2 ? size : 40) + 1);
        uint8_t *found = malloc(size + !size);
        assert_ok(npyfs_tensor_read(tensor, offset, found, size));
        ck_assert_msg(memcmp(found, expected + offset, size) == 0, "%s differs in %zu bytes at %zu",
                      layout_describe(&tensor->layout).text, (size_t)size, (size_t)offset);
        free(found);
    }
    npyfs_tensor_release(tensor);
}

/* The model: one item at a time. */
static void gather(const struct layout *layout, const int64_t *strides, const uint8_t *first,
                   uint8_t *out)
{
    size_t size = layout->dtype->block_bytes;
    for (uint64_t item = 0; item < layout->items; item++) {
        int64_t rest = (int64_t)item, offset = 0;
        for (size_t i = 0; i < layout->rank; i++) {
            size_t axis = layout->fortran ? i : layout->rank - 1 - i;
            offset += rest % layout->shape[axis] * strides[axis];
            rest /= layout->shape[axis];
        }
        memcpy(out + item * size, first + offset, size);
    }
}

/* Mostly a dense array with its axes shuffled, stretched, reversed or broadcast. */
static void pick_view(uint64_t *state, const struct dtype *dtype, struct layout *layout,
                      int64_t *strides)
{
    static const int64_t counts[] = {1, 2, 3, 5, 33, 70, 600},
                         steps[] = {1, 1, 1, -1, 0, 2, -9, 700};
    size_t rank = unit_random(state, 6);
    int64_t shape[5], dense = (int64_t)dtype->block_bytes;
    for (size_t i = 0; i < rank; i++) {
        size_t other = unit_random(state, i + 1);
        if (other < i) {
            shape[i] = shape[other];
            strides[i] = strides[other];
        }
        shape[other] = counts[unit_random(state, COUNT_OF(counts))];
        strides[other] = dense * steps[unit_random(state, COUNT_OF(steps))];
        strides[other] += unit_random(state, 16) == 0;
        dense *= shape[other];
    }
    assert_ok(layout_init(layout, dtype, rank, shape, false));
}

START_TEST(strided_views_match_a_simple_model)
{
    static const char *const types[] = {"u1", "u2", "f4", "f8", "c16", "S3", "V200"};
    static uint8_t expected[300 * KIB];
    struct input *input = fill_pool();
    uint64_t state = (uint64_t)_i, before, after;
    const struct dtype *dtype;
    assert_ok(dtype_parse(types[_i], &dtype));
    struct layout bytes = matrix("u1", 1, POOL_SIZE, false);
    npyfs_tensor *whole;
    assert_ok(tensor_from_input(&bytes, input, 0, &whole));

    for (int tried = 0; tried < 100;) {
        struct layout layout, other;
        int64_t strides[5];
        pick_view(&state, dtype, &layout, strides);
        assert_ok(strided_reach(&layout, strides, &before, &after));
        if (layout.bytes > sizeof expected || before + after > POOL_SIZE)
            continue;
        tried++;

        npyfs_tensor *tensors[3], *reordered;
        assert_ok(tensor_wrap(&layout, pool + before, strides, 0, NULL, NULL, &tensors[0]));
        assert_ok(tensor_from_input_strided(&layout, input, before, strides, &tensors[1]));
        assert_ok(tensor_restride(&layout, whole, before, strides, &tensors[2]));
        for (size_t i = 0; i < COUNT_OF(tensors); i++) {
            assert_ok(
                layout_init(&other, dtype, layout.rank, layout.shape, !tensors[i]->layout.fortran));
            assert_ok(convert_tensor(tensors[i], &other, &reordered));
            gather(&other, strides, pool + before, expected);
            assert_holds(reordered, expected, &state);
            gather(&tensors[i]->layout, strides, pool + before, expected);
            assert_holds(tensors[i], expected, &state);
        }
    }
    npyfs_tensor_release(whole);
    dtype_release(dtype);
    input_release(input);
}
END_TEST

START_TEST(a_broadcast_reads_beyond_4_gib)
{
    int32_t row[] = {1, 2, 3}, found[4];
    npyfs_array array = {"int32", 2, (int64_t[]){INT64_C(1) << 40, 3}, (int64_t[]){0, 4}, row};
    npyfs_tensor *tensor;
    assert_ok(npyfs_tensor_wrap(&array, 0, NULL, NULL, &tensor));
    uint64_t last = npyfs_tensor_bytes(tensor) - sizeof found;
    assert_ok(npyfs_tensor_read(tensor, last, found, sizeof found));
    ck_assert_int_eq(found[0], 3);
    ck_assert(memcmp(found + 1, row, sizeof row) == 0);
    assert_fails(npyfs_tensor_read(tensor, last + 1, found, sizeof found), ERANGE, "16 bytes");
    npyfs_tensor_release(tensor);
}
END_TEST

static void count_release(void *count)
{
    ++*(int *)count;
}

START_TEST(wrapped_memory_is_viewed_in_place_and_released_once)
{
    int16_t values[6] = {0};
    int releases = 0;
    npyfs_array array = {"<i2", 3, (int64_t[]){2, 1, 3}, (int64_t[]){2, 99, 4}, values}, view;
    npyfs_tensor *tensor;
    assert_ok(npyfs_tensor_wrap(&array, NPYFS_TENSOR_WRITABLE, count_release, &releases, &tensor));
    ck_assert_uint_eq(npyfs_tensor_flags(tensor), NPYFS_TENSOR_FORTRAN | NPYFS_TENSOR_WRITABLE);
    assert_ok(npyfs_tensor_view(tensor, &view));
    ck_assert_ptr_eq(view.data, values);
    ck_assert_str_eq(view.dtype, "int16");
    ck_assert_mem_eq(view.strides, ((int64_t[]){2, 4, 4}), 3 * sizeof(int64_t));

    npyfs_tensor_release(npyfs_tensor_retain(tensor));
    ck_assert_int_eq(releases, 0);
    npyfs_tensor_release(tensor);
    ck_assert_int_eq(releases, 1);
}
END_TEST

START_TEST(bad_arrays_are_refused_and_not_released)
{
    const int64_t shape[] = {32}, unit[] = {1}, far[] = {INT64_MIN};
    const struct {
        npyfs_array array;
        uint32_t flags;
        const char *words;
    } cases[] = {
        {{"u1", 1, shape, NULL, pool}, NPYFS_TENSOR_SHARED, "flags"},
        {{NULL, 1, shape, NULL, pool}, 0, "no dtype"},
        {{"u1", 1, NULL, NULL, pool}, 0, "no shape"},
        {{"S2", 1, shape, NULL, NULL}, 0, "no data"},
        {{"u1", 1, shape, far, pool}, 0, "8 EiB"},
        {{"q8_0", 1, shape, unit, pool}, 0, "C order"},
    };
    int releases = 0;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        npyfs_tensor *tensor;
        assert_fails(
            npyfs_tensor_wrap(&cases[i].array, cases[i].flags, count_release, &releases, &tensor),
            EINVAL, cases[i].words);
        ck_assert_ptr_null(tensor);
    }
    ck_assert_int_eq(releases, 0);
}
END_TEST

START_TEST(a_tensor_with_no_memory_is_copied_once_for_its_view)
{
    struct layout from = matrix("<u2", 1, 2, false), to = matrix(">u2", 1, 2, false);
    npyfs_tensor *source, *swapped;
    npyfs_array first, second;
    assert_ok(tensor_wrap(&from, "abcd", NULL, 0, NULL, NULL, &source));
    assert_ok(convert_tensor(source, &to, &swapped));
    npyfs_tensor_release(source);
    assert_ok(npyfs_tensor_view(swapped, &first));
    assert_ok(npyfs_tensor_view(swapped, &second));
    ck_assert_mem_eq(first.data, "badc", 4);
    ck_assert_ptr_eq(first.data, second.data);
    npyfs_tensor_release(swapped);
}
END_TEST

START_TEST(a_file_that_is_too_short_or_gets_cut_is_an_error)
{
    struct input *input = fill_pool();
    struct layout layout = matrix("f4", 100, 100, false);
    const int64_t forward[] = {8, 8000}, backward[] = {-4, 400};
    npyfs_tensor *dense, *strided;
    assert_fails(tensor_from_input(&layout, input, POOL_SIZE - 39999, &dense), EIO, "cut short");
    assert_fails(tensor_from_input_strided(&layout, input, 395, backward, &strided), EIO, "before");
    assert_ok(tensor_from_input(&layout, input, POOL_SIZE - 40000, &dense));
    assert_ok(tensor_from_input_strided(&layout, input, 0, forward, &strided));

    ck_assert_int_eq(truncate(input->path, 4096), 0);
    assert_fails(npyfs_tensor_read(dense, 0, pool, 4), EIO, "while it was open");
    assert_fails(npyfs_tensor_read(strided, 0, pool, 400), EIO, "while it was open");
    npyfs_tensor_release(dense);
    npyfs_tensor_release(strided);
    input_release(input);
}
END_TEST

/* Each pattern has the sizes of an item's numbers; those that keep their order are negative. */
static const struct {
    const char *from, *to;
    int pattern[16];
} swaps[] = {
    {"<i2", ">i2", {2}},
    {">c8", "<c8", {4, 4}},
    {"<c32", ">c32", {16, 16}},
    {"<U3", ">U3", {4, 4, 4}},
    {">M8[s]", "<M8[s]", {8}},
    {"[('<', '<u2'), ('', 'V3'), ('b', '>f8'), ('c', '>i4')]",
     "[('<', '>u2'), ('', 'V3'), ('b', '<f8'), ('c', '>i4')]",
     {2, -3, 8, -4}},
    {"[('a', 'u1'), ('n', [('s', 'S1'), ('v', '<i2', (2,))], (3,)), ('z', '<f4', (0,))]",
     "[('a', 'u1'), ('n', [('s', 'S1'), ('v', '>i2', (2,))], (3,)), ('z', '>f4', (0,))]",
     {-1, -1, 2, 2, -1, 2, 2, -1, 2, 2}},
};

START_TEST(byte_order_changes_at_any_offset)
{
    static uint8_t expected[64 * KIB];
    struct input *input = fill_pool();
    struct layout from = matrix(swaps[_i].from, 7, 9, false),
                  to = matrix(swaps[_i].to, 7, 9, false);
    for (size_t at = 0; at < from.bytes;) {
        for (const int *word = swaps[_i].pattern; *word; at += (size_t)abs(*word++))
            for (int i = 0; i < abs(*word); i++)
                expected[at + (size_t)i] = pool[at + (size_t)(*word < 0 ? i : *word - 1 - i)];
    }
    npyfs_tensor *source, *swapped;
    assert_ok(tensor_from_input(&from, input, 0, &source));
    for (uint64_t round = 0, state = 0; round < 50; round++) {
        assert_ok(convert_tensor(source, &to, &swapped));
        assert_holds(swapped, expected, &state);
    }
    npyfs_tensor_release(source);
    dtype_release(from.dtype);
    dtype_release(to.dtype);
    input_release(input);
}
END_TEST

START_TEST(every_type_widens_at_any_offset)
{
    static float expected[256 * 512];
    struct input *input = fill_pool();
    struct layout wide = matrix("float32", 256, 512, false);
    uint64_t state = 0;
    for (enum dtype_id id = DTYPE_BFLOAT16; id < DTYPE_COUNT; id++) {
        struct layout stored = matrix(dtype_of(id)->name, 256, 512, false);
        npyfs_tensor *sources[2], *widened;
        assert_ok(tensor_wrap(&stored, pool + 1, NULL, 0, NULL, NULL, &sources[0]));
        assert_ok(tensor_from_input(&stored, input, 1, &sources[1]));
        if (widen_kernel(id))
            widen_kernel(id)(pool + 1, stored.items / stored.dtype->block_items, expected);

        for (size_t i = 0; i < COUNT_OF(sources); i++) {
            float some[300];
            if (npyfs_tensor_flags(sources[i]) & NPYFS_TENSOR_WIDENS) {
                assert_ok(npyfs_tensor_widen(sources[i], 255, some, COUNT_OF(some)));
                ck_assert_mem_eq(some, expected + 255, sizeof some);
                assert_fails(npyfs_tensor_widen(sources[i], stored.items, some, 1), ERANGE, "has");
                assert_ok(convert_tensor(sources[i], &wide, &widened));
                assert_holds(widened, (uint8_t *)expected, &state);
            } else {
                assert_fails(npyfs_tensor_widen(sources[i], 0, some, 1), EINVAL, "widens");
            }
            npyfs_tensor_release(sources[i]);
        }
    }
    input_release(input);
}
END_TEST

/* There and back, changing the type, the order and the byte order each way. */
START_TEST(narrowing_undoes_widening)
{
    static const char *const types[] = {"bfloat16", "float8_e4m3fn", "float4_e2m1fn"};
    const float values[] = {0, 1, -2, 3, 0.5f, 6, -4, 1.5f};
    uint8_t stored[sizeof values], again[sizeof values], wide[sizeof values];
    struct layout narrow = matrix(types[_i], 2, 4, false), other = matrix(">f4", 2, 4, true);
    narrow_kernel(narrow.dtype->id)(values, 8 / narrow.dtype->block_items, stored);

    npyfs_tensor *tensor;
    assert_ok(tensor_wrap(&narrow, stored, NULL, 0, NULL, NULL, &tensor));
    assert_ok(convert_into(tensor, &other, wide));
    npyfs_tensor_release(tensor);
    ck_assert_mem_eq(wide, "\0\0\0\0\x3f\0\0\0\x3f\x80\0\0\x40\xc0\0\0", 16);

    assert_ok(tensor_wrap(&other, wide, NULL, 0, NULL, NULL, &tensor));
    assert_ok(convert_into(tensor, &narrow, again));
    npyfs_tensor_release(tensor);
    ck_assert_mem_eq(again, stored, narrow.bytes);
}
END_TEST

START_TEST(other_conversions_are_refused_with_both_layouts)
{
    const struct {
        struct layout from, to;
        const char *words;
    } cases[] = {
        {matrix("f4", 2, 3, 0), matrix("f4", 3, 2, 0),
         "found float32 (2, 3), expected float32 (3, 2)"},
        {matrix("f4", 1, 1, 0), matrix("i4", 1, 1, 0), "expected int32"},
        {matrix("f4", 1, 1, 0), matrix("f2", 1, 1, 0), "expected float16"},
        {matrix("f4", 1, 32, 0), matrix("q8_0", 1, 32, 0), "expected q8_0"},
        {matrix("f8", 1, 1, 0), matrix("bfloat16", 1, 1, 0), "bfloat16 (1, 1) or float32"},
        {matrix("|V2", 1, 1, 0), matrix("bfloat16", 1, 1, 0), "found |V2"},
        {matrix("[('<', '<i2')]", 1, 1, 0), matrix("[('>', '>i2')]", 1, 1, 0), "found [('<'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_fails(convert_check(&cases[i].from, &cases[i].to), EINVAL, cases[i].words);
        dtype_release(cases[i].from.dtype);
        dtype_release(cases[i].to.dtype);
    }
}
END_TEST

START_TEST(a_slice_shares_dense_memory_and_outlives_its_tensor)
{
    uint64_t state = 1;
    struct input *input = fill_pool();
    struct layout layout = matrix("float32", 8, 8, false);
    npyfs_tensor *whole, *slice;
    if (_i == 0)
        assert_ok(tensor_wrap(&layout, pool + 64, NULL, NPYFS_TENSOR_WRITABLE, NULL, NULL, &whole));
    else
        assert_ok(tensor_from_input(&layout, input, 64, &whole));
    whole->version = 7;
    assert_fails(npyfs_tensor_slice(whole, 200, 57, &slice), ERANGE, "that has 256");
    assert_fails(npyfs_tensor_slice(whole, 1, UINT64_MAX, &slice), ERANGE, "that has 256");

    npyfs_array view;
    assert_ok(npyfs_tensor_slice(whole, 3, 200, &slice));
    assert_ok(npyfs_tensor_view(slice, &view));
    ck_assert_ptr_eq(view.data, (char *)whole->data + 3);
    ck_assert_str_eq(layout_describe(&slice->layout).text, "uint8 (200,)");
    ck_assert_uint_eq(npyfs_tensor_flags(slice), npyfs_tensor_flags(whole));
    ck_assert_uint_eq(npyfs_tensor_version(slice), 7);
    npyfs_tensor_release(whole);
    input_release(input);
    assert_holds(slice, pool + 67, &state);
}
END_TEST

START_TEST(a_slice_of_strided_memory_is_a_read_only_copy)
{
    char letters[] = "abcdef";
    npyfs_array reversed = {"uint8", 1, (int64_t[]){6}, (int64_t[]){-1}, letters + 5}, view;
    npyfs_tensor *whole, *slice;
    assert_ok(npyfs_tensor_wrap(&reversed, NPYFS_TENSOR_WRITABLE, NULL, NULL, &whole));
    assert_ok(npyfs_tensor_slice(whole, 1, 3, &slice));
    npyfs_tensor_release(whole);
    assert_ok(npyfs_tensor_view(slice, &view));
    ck_assert_mem_eq(view.data, "edc", 3);
    ck_assert_uint_eq(npyfs_tensor_flags(slice), 0);
    npyfs_tensor_release(slice);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, strided_views_match_a_simple_model, 0, 7);
    tcase_add_test(tests, a_broadcast_reads_beyond_4_gib);
    tcase_add_test(tests, wrapped_memory_is_viewed_in_place_and_released_once);
    tcase_add_test(tests, bad_arrays_are_refused_and_not_released);
    tcase_add_test(tests, a_tensor_with_no_memory_is_copied_once_for_its_view);
    tcase_add_test(tests, a_file_that_is_too_short_or_gets_cut_is_an_error);
    tcase_add_loop_test(tests, byte_order_changes_at_any_offset, 0, COUNT_OF(swaps));
    tcase_add_test(tests, every_type_widens_at_any_offset);
    tcase_add_loop_test(tests, narrowing_undoes_widening, 0, 3);
    tcase_add_test(tests, other_conversions_are_refused_with_both_layouts);
    tcase_add_loop_test(tests, a_slice_shares_dense_memory_and_outlives_its_tensor, 0, 2);
    tcase_add_test(tests, a_slice_of_strided_memory_is_a_read_only_copy);
    return "tensor";
}
