/* Reading versions, and the journal. */
#include "vfs_fixture.h"

#include "base/bytes.h"
#include "base/parallel.h"

START_TEST(a_reader_keeps_its_version)
{
    save("x.npy", 100, 1);
    struct handle *reader = open_file(&other, "x.npy", O_RDONLY);
    save("x.npy", 50, 2);
    assert_holds(&other, "x.npy", npy(50, 50, 2));
    assert_ok(vfs_unlink(vfs, &me, vfs_root(vfs), "x.npy"));
    struct text old = npy(100, 100, 1);
    assert_reads(reader, old.data, old.size);
    text_deinit(&old);
}
END_TEST

#define HALF_COUNT 400000
#define READ_ITEMS 65536

static uint16_t half_at(uint32_t file, uint32_t index)
{
    return (uint16_t)(index % 9973 + file);
}

/* A new version of w.npy, which has to be decoded. */
static struct handle *open_halves(uint32_t file)
{
    static uint16_t halves[HALF_COUNT];
    for (uint32_t i = 0; i < HALF_COUNT; i++)
        halves[i] = half_at(file, i);
    npyfs_array array = {"bfloat16", 1, (int64_t[]){HALF_COUNT}, NULL, halves};
    assert_ok(npyfs_arena_put(arena, "w", &array, NULL));
    return open_file(&me, "w.npy", O_RDONLY);
}

/* Mostly goes on in order, and otherwise jumps, changes files, or closes one that is being read. */
START_TEST(what_is_decoded_ahead_serves_only_its_own_read)
{
    struct handle *handles[] = {open_halves(0), open_halves(1)};
    struct scratch *scratch = scratch_new();
    uint64_t seed = 1;
    uint32_t file = 0, first = 0;
    for (int step = 0; step < 300; step++) {
        uint64_t turn = unit_random(&seed, 10);
        if (turn == 0 || first == HALF_COUNT)
            first = (uint32_t)unit_random(&seed, HALF_COUNT);
        if (turn == 1)
            file ^= 1;
        if (turn == 2) {
            vfs_release(vfs, handles[file]);
            handles[file] = open_halves(file);
        }
        size_t asked = READ_ITEMS + (turn > 7 ? unit_random(&seed, 4096) : 0), wrong = 0;
        struct text found = {0};
        assert_ok(
            vfs_read(vfs, handles[file], 128 + 4 * first, 4 * asked, scratch, collect, &found));
        ck_assert_uint_eq(found.size / 4, min_u64(asked, HALF_COUNT - first));
        for (size_t at = 0; at < found.size; at += 4)
            wrong += load_u32(found.data + at) != (uint32_t)half_at(file, first++) << 16;
        ck_assert_uint_eq(wrong, 0);
        text_deinit(&found);
    }
    scratch_free(scratch);
}
END_TEST

START_TEST(what_is_expected_is_read_ahead_where_there_is_a_processor_for_it)
{
    struct handle *handle = open_halves(0);
    struct scratch *scratch = scratch_new();
    scratch_expect(scratch, vfs, handle, 128 + 4, BULK_READ);
    ck_assert_ptr_null(scratch_take(scratch, handle, 128, BULK_READ));
    const void *bytes = scratch_take(scratch, handle, 128 + 4, BULK_READ);
    ck_assert_int_eq(bytes != NULL, parallel_has_second());
    ck_assert(!bytes || load_u32(bytes) == (uint32_t)half_at(0, 1) << 16);
    scratch_free(scratch);
}
END_TEST

START_TEST(the_journal_drops_whole_old_lines)
{
    struct journal_cursor cursor = journal_start(&journal);
    for (int i = 0; i < 20000; i++)
        journal_add(&journal, (struct audience){0}, "a\nb", "a reason");
    char line[39];
    struct viewer viewer = {0};
    ck_assert_uint_le(journal_size(&journal, viewer, &(int64_t){0}), 257 * KIB);
    ck_assert_uint_eq(journal_read(&journal, viewer, &cursor, 0, line, sizeof line), sizeof line);
    ck_assert_mem_eq(line + 19, "Z a\\x0ab: a reason\n", 19);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_reader_keeps_its_version);
    tcase_add_test(tests, what_is_decoded_ahead_serves_only_its_own_read);
    tcase_add_test(tests, what_is_expected_is_read_ahead_where_there_is_a_processor_for_it);
    tcase_add_test(tests, the_journal_drops_whole_old_lines);
    return "vfs reads";
}
