#include "unit.h"

#include "base/text.h"
#include "base/util.h"
#include "tensor/layout.h"

static const struct dtype *parse(const char *spelling)
{
    const struct dtype *dtype;
    assert_ok(dtype_parse(spelling, &dtype));
    return dtype;
}

START_TEST(every_name_and_descr_gives_its_type)
{
    for (enum dtype_id id = DTYPE_BOOL; id < DTYPE_COUNT; id++) {
        const struct dtype *orders[] = {dtype_of(id), dtype_big_endian_of(id)};
        for (size_t i = 0; i < COUNT_OF(orders); i++) {
            ck_assert_int_eq(orders[i]->id, id);
            ck_assert_ptr_eq(parse(orders[i]->name), orders[i]);
            ck_assert_ptr_eq(parse(orders[i]->descr), orders[i]);
            ck_assert_str_eq(dtype_label(orders[i]), orders[0]->name);
        }
    }
}
END_TEST

static const struct {
    const char *spelling, *name;
    uint64_t block_bytes;
} spellings[] = {
    {"<V2", "bfloat16", 2},
    {"|V2", "|V2", 2},
    {"V2", "|V2", 2},
    {"<V1", "|V1", 1},
    {"<f1", "float8_e5m2", 1},
    {"\">f8\"", ">f8", 8},
    {">u1", "uint8", 1},
    {"U3", "<U3", 12},
    {"S", "|S0", 0},
    {"[]", "[]", 0},
    {"[('q4_0','V18')]", "q4_0", 18},
    {"[('q4_0', '|V17')]", "[('q4_0', '|V17')]", 17},
    {"[('float4_e2m1fn', '<u1')]", "float4_e2m1fn", 1},
    {"[('a', '<V2'), ('b', '<f1')]", "[('a', '|V2'), ('b', [('float8_e5m2', '|u1')])]", 3},
    {"[('a', ('i2', 2), 3)]", "[('a', ('<i2', (2,)), (3,))]", 12},
    {"[('', 'V3'), ('', 'V4'), (\"it's\", '?')]", "[('', '|V7'), (\"it's\", '|b1')]", 8},
};

START_TEST(spellings_are_normalized)
{
    const struct dtype *dtype = parse(spellings[_i].spelling), *again = parse(dtype->name);
    ck_assert_str_eq(dtype->name, spellings[_i].name);
    ck_assert_uint_eq(dtype->block_bytes, spellings[_i].block_bytes);
    ck_assert(dtype_equal(dtype, again));
    ck_assert(!dtype_equal(dtype, dtype_of(DTYPE_INT16)));
    dtype_release(again);
    dtype_release(dtype);
}
END_TEST

static const struct {
    const char *spelling, *words;
} refusals[] = {
    {"", "unknown dtype ''"},
    {"<g2", "unknown dtype '<g2'"},
    {"'f4\\x00'", "unknown dtype 'f4?'"},
    {"\033[2J", "unknown dtype '?[2J'"},
    {"object", "object dtype"},
    {"S2147483648", "unknown dtype"},
    {"U536870912", "unknown dtype"},
    {"'f4' x", "found `x`, expected nothing more"},
    {"'f4", "no closing quote"},
    {"[('\xff', 'u1')]", "byte 0xff, expected UTF-8"},
    {"[('\\x4', 'u1')]", "escape"},
    {"[('\\U00110000', 'u1')]", "escape"},
    {"['f4']", "expected a field"},
    {"[('a', 'S0', 2)]", "no size"},
    {"[('a', 'f8', (65536, 65536))]", "larger than"},
    {"[('a', 'V2147483647'), ('b', 'u1')]", "larger than"},
};

START_TEST(bad_spellings_are_refused)
{
    const struct dtype *dtype;
    assert_fails(dtype_parse(refusals[_i].spelling, &dtype), EINVAL, refusals[_i].words);
    ck_assert_ptr_null(dtype);
}
END_TEST

static int parse_nested(const char *opening, const char *closing, int depth)
{
    struct text text = {0};
    text_add_string(&text, "[('a', ");
    for (int i = 1; i < depth; i++)
        text_add_string(&text, opening);
    text_add_string(&text, "'u1'");
    for (int i = 1; i < depth; i++)
        text_add_string(&text, closing);
    text_add_string(&text, ")]");

    const struct dtype *dtype;
    int rc = dtype_parse(text.data, &dtype);
    dtype_release(dtype);
    text_deinit(&text);
    return rc;
}

START_TEST(nesting_ends_at_its_limit)
{
    assert_ok(parse_nested("[('a', ", ")]", 32));
    assert_fails(parse_nested("[('a', ", ")]", 33), EINVAL, "limit of 32");
    assert_fails(parse_nested("(", ", 1)", 100000), EINVAL, "limit of 32");
}
END_TEST

START_TEST(layouts_count_items_and_blocks)
{
    struct layout layout;
    assert_ok(layout_init(&layout, dtype_of(DTYPE_Q4_0), 2, (int64_t[]){3, 64}, false));
    ck_assert_uint_eq(layout.items, 192);
    ck_assert_uint_eq(layout.bytes, 6 * 18);
    ck_assert_str_eq(layout_describe(&layout).text, "q4_0 (3, 64)");
    assert_ok(layout_init(&layout, dtype_of(DTYPE_FLOAT64), 0, NULL, false));
    ck_assert_uint_eq(layout.bytes, 8);
}
END_TEST

START_TEST(fortran_order_is_kept_only_where_it_differs)
{
    const struct dtype *dtype = dtype_of(DTYPE_INT8);
    struct layout layout;
    assert_ok(layout_init(&layout, dtype, 3, (int64_t[]){2, 1, 3}, true));
    ck_assert(layout.fortran);
    assert_ok(layout_init(&layout, dtype, 3, (int64_t[]){1, 5, 1}, true));
    ck_assert(!layout.fortran);
    assert_ok(layout_init(&layout, dtype, 3, (int64_t[]){2, 0, 3}, true));
    ck_assert(!layout.fortran);
}
END_TEST

START_TEST(bad_layouts_are_refused)
{
    const struct dtype *bytes = dtype_of(DTYPE_UINT8), *blocks = dtype_of(DTYPE_Q4_0);
    const int64_t huge = INT64_C(1) << 62, ones[NPYFS_MAX_RANK + 1] = {1};
    struct layout l;
    assert_fails(layout_init(&l, bytes, COUNT_OF(ones), ones, false), EINVAL, "limit of 64");
    assert_fails(layout_init(&l, bytes, 1, (int64_t[]){-1}, false), EINVAL, "dimension -1");
    assert_fails(layout_init(&l, bytes, 3, (int64_t[]){0, huge, 4}, false), EINVAL, "8 EiB");
    assert_fails(layout_init(&l, blocks, 1, (int64_t[]){33}, false), EINVAL, "blocks of 32");
    assert_fails(layout_init(&l, blocks, 2, (int64_t[]){2, 32}, true), EINVAL, "C order");
    /* These blocks would fit, but not the float32 that they read as. */
    assert_ok(layout_init(&l, bytes, 1, &huge, false));
    assert_fails(layout_init(&l, blocks, 1, &huge, false), EINVAL, "8 EiB");
}
END_TEST

START_TEST(a_long_record_leaves_room_for_the_shape)
{
    struct text text = {0};
    text_add_format(&text, "[('%0500d', 'u1')]", 0);
    const struct dtype *dtype = parse(text.data);
    struct layout layout;
    assert_ok(layout_init(&layout, dtype, 2, (int64_t[]){2, 3}, false));
    struct layout_text described = layout_describe(&layout);
    ck_assert_ptr_nonnull(strstr(described.text, "000... (2, 3)"));
    dtype_release(dtype);
    text_deinit(&text);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_test(tests, every_name_and_descr_gives_its_type);
    tcase_add_loop_test(tests, spellings_are_normalized, 0, COUNT_OF(spellings));
    tcase_add_loop_test(tests, bad_spellings_are_refused, 0, COUNT_OF(refusals));
    tcase_add_test(tests, nesting_ends_at_its_limit);
    tcase_add_test(tests, layouts_count_items_and_blocks);
    tcase_add_test(tests, fortran_order_is_kept_only_where_it_differs);
    tcase_add_test(tests, bad_layouts_are_refused);
    tcase_add_test(tests, a_long_record_leaves_room_for_the_shape);
    return "dtype";
}
