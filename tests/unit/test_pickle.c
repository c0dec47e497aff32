#include "unit.h"

#include "base/util.h"
#include "stores/torch/pickle.h"

/* Pickles hold NULs, so they are given as literals. */
#define parse(pickle, literal) pickle_parse(pickle, (const uint8_t *)(literal), sizeof(literal) - 1)

START_TEST(numbers_have_their_sign_and_width)
{
    struct pickle pickle;
    assert_ok(parse(&pickle, "\x80\2(K\xffM\xff\xffJ\xfe\xff\xff\xff\x8a\0\x8a\2\0\x80"
                             "\x8a\6\0\0\0\0\0\1I-9223372036854775808\nL12L\n"
                             "\x8a\x09\0\0\0\0\0\0\0\0\1I9223372036854775808\n"
                             "G\xbf\xf8\0\0\0\0\0\0t."));
    const int64_t expected[] = {255, 65535, -2, 0, -32768, INT64_C(1) << 40, INT64_MIN, 12};
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        ck_assert_int_eq(value_item(pickle.root, i).kind, VALUE_INT);
        ck_assert_int_eq(value_item(pickle.root, i).integer, expected[i]);
    }
    ck_assert_int_eq(value_item(pickle.root, 8).kind, VALUE_OPAQUE);
    ck_assert_int_eq(value_item(pickle.root, 9).kind, VALUE_OPAQUE);
    ck_assert_double_eq(value_item(pickle.root, 10).real, -1.5);
    pickle_deinit(&pickle);
}
END_TEST

START_TEST(a_call_is_only_noted)
{
    struct pickle pickle;
    assert_ok(parse(&pickle, "cshop.tools\nMaker\nK\7\x85RU\1kK\1sK\2a}U\1aK\3sb."));
    ck_assert(value_is_call(pickle.root, "shop", "Maker"));
    ck_assert(!value_is_call(pickle.root, "sho", "Maker"));
    ck_assert_int_eq(value_argument(pickle.root, 0).integer, 7);
    ck_assert_int_eq(value_lookup(value_part(pickle.root, OBJECT_DICT), "k").integer, 1);
    ck_assert_int_eq(value_item(value_part(pickle.root, OBJECT_LIST), 0).integer, 2);
    ck_assert_int_eq(value_lookup(value_part(pickle.root, OBJECT_STATE), "a").integer, 3);
    pickle_deinit(&pickle);
}
END_TEST

START_TEST(a_memoized_list_can_hold_itself)
{
    struct pickle pickle;
    assert_ok(parse(&pickle, "]q\5h\5a.and what follows"));
    ck_assert_ptr_eq(value_item(pickle.root, 0).node, pickle.root.node);
    ck_assert_uint_eq(pickle.size, 7);
    pickle_deinit(&pickle);
}
END_TEST

START_TEST(every_prefix_is_cut_short)
{
    static const char whole[] = "\x80\4\x95\0\0\0\0\0\0\0\0ca\nb\n\x94(\x8c\2hiB\1\0\0\0xNQt\x81.";
    for (size_t size = 0; size < sizeof whole; size++) {
        struct pickle pickle;
        int rc = pickle_parse(&pickle, (const uint8_t *)whole, size);
        ck_assert_int_eq(rc, size < sizeof whole - 1 ? -ENODATA : 0);
        pickle_deinit(&pickle);
    }
}
END_TEST

static const struct {
    const char *bytes;
    const char *words;
} damaged[] = {
    {".", "no value"},
    {"N(.", "no value"},
    {"Nt.", "no mark"},
    {"N(N\x86.", "found 1 values on the stack, expected 2"},
    {"}(Nu.", "key with no value"},
    {")Na.", "cannot take them"},
    {"NNR.", "no tuple"},
    {"(o.", "no class"},
    {"Nq\2h\1.", "nothing in memo slot 1"},
    {"Nr\1\1\1\1.", "memo slot 16843009"},
    {"\x80\6N.", "protocol 6"},
    {"NN\xff", "at byte 2: found opcode 0xff"},
};

START_TEST(damage_is_named)
{
    struct pickle pickle;
    const char *bytes = damaged[_i].bytes;
    assert_fails(pickle_parse(&pickle, (const uint8_t *)bytes, strlen(bytes)), EIO,
                 damaged[_i].words);
    pickle_deinit(&pickle);
}
END_TEST

START_TEST(the_pool_has_a_limit)
{
    struct pool pool = {.total = POOL_MAX_BYTES};
    struct value value;
    assert_fails(value_new(&pool, VALUE_LIST, NULL, 0, &value), EFBIG, "limit");
    pool_deinit(&pool);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_test(tests, numbers_have_their_sign_and_width);
    tcase_add_test(tests, a_call_is_only_noted);
    tcase_add_test(tests, a_memoized_list_can_hold_itself);
    tcase_add_test(tests, every_prefix_is_cut_short);
    tcase_add_loop_test(tests, damage_is_named, 0, (int)COUNT_OF(damaged));
    tcase_add_test(tests, the_pool_has_a_limit);
    return "pickle";
}
