#include "unit.h"

#include "base/file.h"
#include "base/table.h"
#include "base/text.h"
#include "base/util.h"

#include <fcntl.h>
#include <unistd.h>

START_TEST(a_long_prefix_keeps_the_reason)
{
    char name[4000] = {0};
    memset(name, 'n', sizeof name - 1);
    int rc = error_set(EINVAL, "found 3, expected 4");
    assert_fails(error_prefix(rc, "tensor %s", name), EINVAL, "n: found 3, expected 4");
}
END_TEST

START_TEST(checked_sizes_stay_valid_offsets)
{
    uint64_t result;
    ck_assert(checked_add(INT64_MAX, 0, &result));
    ck_assert(!checked_add(INT64_MAX, 1, &result));
    ck_assert(!checked_mul(4 * GIB, 4 * GIB, &result));
    ck_assert(!range_fits(8, UINT64_MAX, 16));
}
END_TEST

START_TEST(printable_text_escapes_controls_and_bad_utf8)
{
    struct text text = {0};
    text_add_printable(&text, "a\033[2J\n\xcf\x80\xc2\x9b\xff");
    ck_assert_str_eq(text.data, "a\\x1b[2J\\x0a\xcf\x80\\xc2\\x9b\\xff");
    text_deinit(&text);
}
END_TEST

START_TEST(a_table_keeps_items_through_growth_and_removal)
{
    static struct table_link links[1000];
    struct table table = {0};
    for (uint64_t i = 0; i < COUNT_OF(links); i++)
        assert_ok(table_insert(&table, &links[i], table_hash(&i, sizeof i)));
    for (uint64_t i = 0; i < COUNT_OF(links); i += 2)
        table_remove(&table, &links[i]);
    for (uint64_t i = 0; i < COUNT_OF(links); i++)
        ck_assert_ptr_eq(table_find(&table, table_hash(&i, sizeof i)), i % 2 ? &links[i] : NULL);

    size_t seen = 0;
    for (struct table_link *link = NULL; (link = table_next(&table, link));)
        seen++;
    ck_assert_uint_eq(seen, 500);
    table_deinit(&table);
}
END_TEST

START_TEST(an_input_that_is_cut_gives_an_error)
{
    int fd = open(unit_path("file"), O_CREAT | O_WRONLY, 0600);
    assert_ok(file_write(fd, "abcdef", 6));
    struct input *input;
    assert_ok(input_open(unit_path("file"), &input));
    char bytes[3];
    assert_ok(input_read(input, 3, bytes, 3));
    ck_assert_mem_eq(bytes, "def", 3);
    assert_ok(ftruncate(fd, 4));
    assert_fails(input_read(input, 0, bytes, 3), EIO, "cut short");
    input_release(input);
    close(fd);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_test(tests, a_long_prefix_keeps_the_reason);
    tcase_add_test(tests, checked_sizes_stay_valid_offsets);
    tcase_add_test(tests, printable_text_escapes_controls_and_bad_utf8);
    tcase_add_test(tests, a_table_keeps_items_through_growth_and_removal);
    tcase_add_test(tests, an_input_that_is_cut_gives_an_error);
    return "base";
}
