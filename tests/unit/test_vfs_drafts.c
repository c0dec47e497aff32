/* Files that are being written. */
#include "vfs_fixture.h"

#include "vfs/edit_state.h"

#include <stdlib.h>

/* An edit that kept a state with writers after the last had left would take its name for good. */
START_TEST(every_state_of_a_draft_can_end_and_none_comes_back)
{
    for (enum edit_state state = EDIT_CLEAN; state < EDIT_STATE_LIMIT; state++) {
        ck_assert_int_ge(edit_state_after(state, EVENT_END), EDIT_DONE);
        for (enum edit_event event = 0; state >= EDIT_DONE && event < EDIT_EVENT_LIMIT; event++)
            ck_assert_int_eq(edit_state_after(state, event), state);
        ck_assert(!edit_state_has_writers(edit_state_after(state, EVENT_SUSPEND)));
    }
}
END_TEST

START_TEST(a_refusal_sticks_and_keeps_the_tensor)
{
    save("x.npy", 4, 1);
    struct handle *handle = open_file(&me, "x.npy", O_WRONLY | O_TRUNC);
    ck_assert_int_eq(write_at(handle, 0, npy((int64_t)8 << 40, 0, 0)), -ENOSPC);
    ck_assert_int_eq(write_at(handle, 0, npy(4, 4, 2)), -ENOSPC);
    ck_assert_int_eq(close_file(&me, handle), -ENOSPC);
    ck_assert(was_reported("x.npy: "));
    assert_holds(&me, "x.npy", npy(4, 4, 1));
}
END_TEST

START_TEST(a_cut_off_stream_fails_only_its_opener_and_does_not_stick)
{
    struct handle *handle = open_file(&me, "x.npy", O_WRONLY | O_CREAT | O_TRUNC);
    assert_ok(write_at(handle, 0, npy(4, 3, 7)));
    assert_ok(vfs_flush(vfs, &other, handle));
    ck_assert_int_eq(vfs_flush(vfs, &me, handle), -EINVAL);
    ck_assert(was_reported("found 3 bytes of data, expected 4"));
    ck_assert_ptr_null(open_file(&other, "x.npy", O_RDONLY));

    assert_ok(vfs_write(vfs, handle, WRITE_APPEND, 0, "\7", 1));
    assert_ok(close_file(&me, handle));
    assert_holds(&other, "x.npy", npy(4, 4, 7));
}
END_TEST

START_TEST(a_bare_header_waits_and_its_gaps_become_zeros)
{
    save("x.npy", 100000, 9); /* leaves warm bytes behind */
    save("x.npy", 1, 1);
    struct handle *handle = open_file(&me, "x.npy", O_RDWR | O_TRUNC);
    assert_ok(write_at(handle, 0, npy(100000, 0, 0)));
    assert_ok(close_file(&me, handle));
    assert_holds(&me, "x.npy", npy(100000, 0, 0));

    handle = open_file(&me, "x.npy", O_RDWR);
    assert_ok(vfs_write(vfs, handle, WRITE_AT, 128 + 99999, "", 1));
    assert_ok(vfs_flush(vfs, &me, handle));
    assert_holds(&other, "x.npy", npy(1, 1, 1));
    vfs_release(vfs, handle);
    assert_holds(&other, "x.npy", npy(100000, 100000, 0));
    ck_assert(!vfs_tidy(vfs));
}
END_TEST

START_TEST(partial_updates_share_a_draft_until_it_is_stale)
{
    save("x.npy", 2, 0);
    struct handle *mine = open_file(&me, "x.npy", O_RDWR);
    struct handle *theirs = open_file(&other, "x.npy", O_RDWR);
    assert_ok(vfs_write(vfs, mine, WRITE_AT, 128, "\5", 1));
    assert_ok(close_file(&me, mine));
    assert_ok(vfs_write(vfs, theirs, WRITE_AT, 129, "\5", 1));
    assert_ok(vfs_fsync(vfs, theirs));
    assert_holds(&me, "x.npy", npy(2, 2, 5));

    save("x.npy", 2, 6);
    assert_ok(vfs_write(vfs, theirs, WRITE_AT, 129, "\1", 1));
    ck_assert_int_eq(close_file(&other, theirs), -ESTALE);
    assert_holds(&other, "x.npy", npy(2, 2, 6));
}
END_TEST

START_TEST(a_renamed_draft_replaces_its_target_when_it_commits)
{
    save("x.npy", 3, 1);
    struct handle *handle = open_file(&me, "tmp", O_RDWR | O_CREAT | O_EXCL);
    assert_ok(vfs_rename(vfs, &me, vfs_root(vfs), "tmp", vfs_root(vfs), "x.npy", 0));
    assert_ok(write_at(handle, 0, npy(5, 5, 2)));
    assert_holds(&other, "x.npy", npy(3, 3, 1));
    assert_ok(close_file(&me, handle));
    assert_holds(&other, "x.npy", npy(5, 5, 2));
    ck_assert_ptr_null(open_file(&me, "tmp", O_RDONLY));
}
END_TEST

START_TEST(changes_that_cancel_out_still_commit)
{
    struct handle *handle = open_file(&me, "x.npy", O_WRONLY | O_CREAT | O_TRUNC);
    assert_ok(write_at(handle, 0, npy(2, 2, 1)));
    assert_ok(vfs_flush(vfs, &me, handle));
    assert_ok(write_at(handle, 130, npy(9, 9, 2)));
    assert_ok(vfs_truncate(vfs, &me, NULL, handle, 130));
    save("x.npy", 1, 3);
    assert_ok(close_file(&me, handle));
    assert_holds(&other, "x.npy", npy(2, 2, 1));
}
END_TEST

START_TEST(one_handle_appends_many_arrays)
{
    struct text all = {0};
    struct handle *handle = open_file(&me, "log.npy", O_WRONLY | O_CREAT | O_TRUNC);
    for (int i = 0; i < 700; i++) {
        struct text array = npy(i % 5, (size_t)i % 5, (char)i);
        text_add(&all, array.data, array.size);
        assert_ok(write_at(handle, all.size - array.size, array));
        assert_ok(vfs_flush(vfs, &me, handle));
    }
    vfs_release(vfs, handle);
    assert_holds(&other, "log.npy", all);
}
END_TEST

/* Brings a file to new content by writes in random order, and compares it with plain memory. */
START_TEST(a_draft_is_a_plain_file_however_it_is_written)
{
    uint64_t seed = (uint64_t)_i;
    struct text model = {0};
    for (int round = 0; round < 12; round++) {
        struct text goal = {0};
        for (uint64_t arrays = 1 + unit_random(&seed, 3); arrays > 0; arrays--) {
            uint64_t count = (uint64_t[]){0, 40, 3000, 300000}[unit_random(&seed, 4)];
            struct text array = npy((int64_t)count, count, (char)(1 + unit_random(&seed, 3)));
            text_add(&goal, array.data, array.size);
            text_deinit(&array);
        }
        struct handle *handle = open_file(&me, "x.npy", O_RDWR | O_CREAT);
        size_t kept =
            min_u64(unit_random(&seed, 2) ? goal.size : unit_random(&seed, goal.size), model.size);
        kept = kept < 128 ? 0 : kept;
        assert_ok(vfs_truncate(vfs, &me, NULL, handle, kept));
        assert_ok(vfs_truncate(vfs, &me, NULL, handle, goal.size));
        ck_assert_ptr_nonnull(goal.data);
        char *plain = calloc(1, goal.size);
        if (model.data)
            memcpy(plain, model.data, kept);

        size_t cuts[] = {0, 128, 128 + unit_random(&seed, goal.size - 127), goal.size};
        for (size_t i = 0, first = unit_random(&seed, 3); i < 3; i++) {
            size_t at = cuts[(first + i) % 3], size = cuts[(first + i) % 3 + 1] - at;
            assert_ok(vfs_write(vfs, handle, WRITE_AT, at, goal.data + at, size));
            memcpy(plain + at, goal.data + at, size);
            assert_reads(handle, plain, goal.size);
        }
        free(plain);
        assert_ok(close_file(&me, handle));
        text_truncate(&model, 0);
        text_add(&model, goal.data, goal.size);
        assert_holds(&other, "x.npy", goal);
    }
    text_deinit(&model);
}
END_TEST

START_TEST(a_mapped_page_stores_only_its_changes_in_a_shared_tensor)
{
    npyfs_tensor *shared;
    npyfs_array array;
    assert_ok(npyfs_arena_share(arena, "s", "uint8", 1, (int64_t[]){3}, &shared));
    assert_ok(npyfs_tensor_view(shared, &array));
    struct handle *handle = open_file(&me, "s.npy", O_RDWR);
    struct text page = npy(3, 3, 0);
    assert_reads(handle, page.data, page.size);

    ((char *)array.data)[0] = 1;
    page.data[page.size - 1] = 3;
    assert_ok(vfs_write(vfs, handle, WRITE_MAPPED, 0, page.data, page.size));
    assert_ok(close_file(&me, handle));
    ck_assert_mem_eq(array.data, "\1\0\3", 3);
    text_deinit(&page);
    npyfs_tensor_release(shared);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, every_state_of_a_draft_can_end_and_none_comes_back);
    tcase_add_test(tests, a_refusal_sticks_and_keeps_the_tensor);
    tcase_add_test(tests, a_cut_off_stream_fails_only_its_opener_and_does_not_stick);
    tcase_add_test(tests, a_bare_header_waits_and_its_gaps_become_zeros);
    tcase_add_test(tests, partial_updates_share_a_draft_until_it_is_stale);
    tcase_add_test(tests, a_renamed_draft_replaces_its_target_when_it_commits);
    tcase_add_test(tests, changes_that_cancel_out_still_commit);
    tcase_add_test(tests, one_handle_appends_many_arrays);
    tcase_add_loop_test(tests, a_draft_is_a_plain_file_however_it_is_written, 0, 30);
    tcase_add_test(tests, a_mapped_page_stores_only_its_changes_in_a_shared_tensor);
    return "vfs drafts";
}
