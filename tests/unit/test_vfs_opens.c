/* Opens that race with commits, renames and each other. */
#include "vfs_fixture.h"

START_TEST(commits_between_lookups_and_opens_fail_no_open)
{
    struct node_info first, second;
    struct opened opened;
    save("x.npy", 1, 1);
    assert_ok(vfs_lookup(vfs, &other, vfs_root(vfs), "x.npy", &first));
    save("x.npy", 2, 2);
    ck_assert_int_eq(vfs_open(vfs, &other, first.node, O_RDONLY, &opened), -ESTALE);
    assert_ok(vfs_lookup(vfs, &other, vfs_root(vfs), "x.npy", &second));
    save("x.npy", 3, 3);
    assert_ok(vfs_open(vfs, &other, second.node, O_RDONLY, &opened));

    struct text expected = npy(2, 2, 2);
    ck_assert_uint_eq(second.status.st_ino, first.status.st_ino);
    ck_assert_int_eq(second.status.st_size, (off_t)expected.size);
    assert_reads(opened.handle, expected.data, expected.size);
    text_deinit(&expected);
}
END_TEST

START_TEST(renames_between_lookups_and_opens_fail_no_open)
{
    struct node *root = vfs_root(vfs);
    struct node_info info;
    struct opened opened;
    save("x.npy", 1, 1);
    assert_ok(vfs_lookup(vfs, &other, root, "x.npy", &info));
    assert_ok(vfs_lookup(vfs, &me, root, "x.npy", &info));
    assert_ok(vfs_rename(vfs, &me, root, "x.npy", root, "y.npy", 0));
    assert_ok(vfs_rename(vfs, &me, root, "y.npy", root, "z.npy", 0));
    ck_assert_int_eq(vfs_open(vfs, &other, info.node, O_WRONLY | O_TRUNC, &opened), -ESTALE);
    ck_assert_int_eq(vfs_lookup(vfs, &other, root, "x.npy", &info), -ENOENT);
    save("x.npy", 2, 2);
    assert_ok(vfs_lookup(vfs, &other, root, "x.npy", &info));
    assert_ok(vfs_open(vfs, &other, info.node, O_WRONLY | O_TRUNC, &opened));

    assert_ok(write_at(opened.handle, 0, npy(3, 3, 3)));
    assert_ok(close_file(&other, opened.handle));
    assert_holds(&me, "x.npy", npy(3, 3, 3));
    assert_holds(&me, "z.npy", npy(1, 1, 1));
}
END_TEST

START_TEST(a_slow_second_attempt_still_saves_over_its_own_new_name)
{
    struct node_info info;
    struct opened opened;
    open_file(&me, "x.npy", O_WRONLY | O_CREAT | O_TRUNC);
    assert_ok(vfs_lookup(vfs, &me, vfs_root(vfs), "x.npy", &info));
    ck_assert_int_eq(vfs_open(vfs, &me, info.node, O_WRONLY | O_TRUNC, &opened), -ESTALE);
    usleep(20000);
    assert_ok(vfs_lookup(vfs, &me, vfs_root(vfs), "x.npy", &info));
    assert_ok(vfs_open(vfs, &me, info.node, O_WRONLY | O_TRUNC, &opened));
    assert_ok(write_at(opened.handle, 0, npy(3, 3, 3)));
    assert_ok(close_file(&me, opened.handle));
    assert_holds(&other, "x.npy", npy(3, 3, 3));
}
END_TEST

START_TEST(a_folder_that_comes_back_during_the_second_attempt_fails_no_open)
{
    struct node *root = vfs_root(vfs);
    struct node_info folder, info;
    struct opened opened;
    npyfs_array array = {"uint8", 0, NULL, NULL, (char[]){1}};
    assert_ok(npyfs_arena_put(arena, "a/x", &array, NULL));
    assert_ok(vfs_lookup(vfs, &other, root, "a", &folder));
    assert_ok(vfs_lookup(vfs, &me, folder.node, "x.npy", &info));
    assert_ok(vfs_lookup(vfs, &other, folder.node, "x.npy", &info));
    ck_assert_int_eq(vfs_open(vfs, &other, info.node, O_WRONLY | O_TRUNC, &opened), -ESTALE);
    assert_ok(vfs_rename(vfs, &me, root, "a", root, "b", 0));
    ck_assert_int_eq(vfs_lookup(vfs, &other, root, "a", &folder), -ENOENT);
    assert_ok(vfs_rename(vfs, &me, root, "b", root, "a", 0));
    assert_ok(vfs_lookup(vfs, &other, root, "a", &folder));
    assert_ok(vfs_lookup(vfs, &other, folder.node, "x.npy", &info));
    assert_ok(vfs_open(vfs, &other, info.node, O_WRONLY | O_TRUNC, &opened));
}
END_TEST

/* Leaves `other` marked, as if its second attempt had failed on the way to x.npy. */
static void lose_a_race(int flags)
{
    struct node_info info;
    struct opened opened;
    save("x.npy", 1, 1);
    assert_ok(vfs_lookup(vfs, &me, vfs_root(vfs), "x.npy", &info));
    assert_ok(vfs_lookup(vfs, &other, vfs_root(vfs), "x.npy", &info));
    save("x.npy", 2, 2);
    ck_assert_int_eq(vfs_open(vfs, &other, info.node, flags, &opened), -ESTALE);
}

static const int kinds_of_open[] = {O_RDONLY, O_RDWR, O_WRONLY | O_APPEND, O_WRONLY | O_TRUNC};

START_TEST(a_mark_that_is_left_over_misleads_no_later_call)
{
    struct node_info info;
    save("y.npy", 300, 3);
    lose_a_race(kinds_of_open[_i]);
    for (int64_t count = 3; count < 40; count++) {
        assert_ok(vfs_lookup(vfs, &other, vfs_root(vfs), "y.npy", &info));
        ck_assert_int_eq(info.status.st_size, 128 + 300);
        ck_assert_int_eq(vfs_lookup(vfs, &other, vfs_root(vfs), "z.npy", &info), -ENOENT);
        save("x.npy", count, 4);
        assert_ok(vfs_lookup(vfs, &other, vfs_root(vfs), "x.npy", &info));
        ck_assert_int_eq(info.status.st_size, 128 + count);
    }
    save("x.npy", 5, 5);
    assert_holds(&other, "x.npy", npy(5, 5, 5));
    assert_holds(&other, "y.npy", npy(300, 300, 3));
    ck_assert(!vfs_tidy(vfs));
}
END_TEST

START_TEST(a_second_attempt_outlasts_any_number_of_lookups_and_commits)
{
    struct node_info info;
    struct opened opened;
    lose_a_race(kinds_of_open[_i]);
    for (int i = 0; i < 100; i++) {
        assert_ok(vfs_lookup(vfs, &other, vfs_root(vfs), "x.npy", &info));
        save("x.npy", i, 3);
    }
    assert_ok(vfs_open(vfs, &other, info.node, kinds_of_open[_i], &opened));
}
END_TEST

START_TEST(a_save_leaves_alone_a_node_that_another_thread_has_looked_up)
{
    struct node_info seen;
    save("x.npy", 100, 1);
    assert_ok(vfs_lookup(vfs, &other, vfs_root(vfs), "x.npy", &seen));
    open_file(&me, "x.npy", O_WRONLY | O_TRUNC);
    vfs_getattr(vfs, seen.node, &seen);
    ck_assert_int_eq(seen.status.st_size, 128 + 100);
}
END_TEST

static const struct provider_ops *arena_ops;

/* Stands in for the arena's open once, to let a save and a removal come in the middle of it. */
static int open_after_a_save_starts(npyfs_provider *provider, const char *path,
                                    struct content **out_content)
{
    provider->ops = arena_ops;
    struct handle *writer = open_file(&me, "x.npy", O_WRONLY | O_TRUNC);
    assert_ok(write_at(writer, 0, npy(100, 0, 0)));
    assert_ok(npyfs_arena_remove(arena, "x"));
    return provider_open(provider, path, out_content);
}

START_TEST(a_save_leaves_alone_a_node_that_another_thread_is_opening)
{
    save("x.npy", 100, 1);
    npyfs_provider *provider = npyfs_arena_provider(arena);
    arena_ops = provider->ops;
    struct provider_ops ops = *arena_ops;
    ops.open = open_after_a_save_starts;
    provider->ops = &ops;
    ck_assert_msg(!open_file(&other, "x.npy", O_RDONLY), "the reader got the unfinished draft");
    ck_assert(provider->ops == arena_ops);
}
END_TEST

START_TEST(threads_with_no_id_get_their_second_attempts)
{
    struct caller unknown = {0, getuid(), getgid()};
    struct node_info first, second;
    struct opened opened;
    save("x.npy", 1, 1);
    assert_ok(vfs_lookup(vfs, &unknown, vfs_root(vfs), "x.npy", &first));
    save("x.npy", 2, 2);
    int flags[] = {O_RDONLY, O_WRONLY | O_TRUNC, O_RDONLY, O_WRONLY | O_TRUNC};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        ck_assert_int_eq(vfs_open(vfs, &unknown, first.node, flags[i], &opened), -ESTALE);
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        assert_ok(vfs_lookup(vfs, &unknown, vfs_root(vfs), "x.npy", &second));
        save("x.npy", 10 + (int64_t)i, 3);
        assert_ok(vfs_open(vfs, &unknown, second.node, flags[i], &opened));
        ck_assert_uint_eq(opened.size, flags[i] & O_TRUNC ? 0 : 138 + i);
    }
    ck_assert(!vfs_tidy(vfs));
}
END_TEST

/* Rewrites the file in place: a tensor "x" of `count` bytes, or with none a file that is cut off.
 */
static void rewrite_store(size_t count)
{
    struct text text = count ? npy((int64_t)count, count, (char)count) : npy(1, 0, 0);
    int fd = open(unit_path("x.npy"), O_WRONLY | O_CREAT | O_TRUNC, 0644);
    ck_assert_int_eq(write(fd, text.data, text.size), (ssize_t)text.size);
    close(fd);
    text_deinit(&text);
}

START_TEST(a_store_that_is_broken_during_the_second_lookup_fails_no_open)
{
    npyfs_provider *store;
    struct node_info info;
    struct opened opened;
    rewrite_store(1);
    assert_ok(npyfs_provider_open(unit_path("x.npy"), NULL, &store));
    vfs_free(vfs, false);
    assert_ok(vfs_new(&(struct vfs_config){store, NULL, &journal, false, {0}}, &vfs));

    assert_ok(vfs_lookup(vfs, &me, vfs_root(vfs), "x.npy", &info));
    rewrite_store(2);
    ck_assert_int_eq(vfs_open(vfs, &me, info.node, O_RDONLY, &opened), -ESTALE);
    rewrite_store(0);
    assert_ok(vfs_lookup(vfs, &me, vfs_root(vfs), "x.npy", &info));
    rewrite_store(3);
    assert_ok(vfs_open(vfs, &me, info.node, O_RDONLY, &opened));

    struct text expected = npy(3, 3, 3);
    ck_assert(opened.grew && opened.size == expected.size);
    assert_reads(opened.handle, expected.data, expected.size);
    text_deinit(&expected);
    vfs_free(vfs, false);
    vfs = NULL;
    npyfs_provider_release(store);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, commits_between_lookups_and_opens_fail_no_open);
    tcase_add_test(tests, renames_between_lookups_and_opens_fail_no_open);
    tcase_add_test(tests, a_slow_second_attempt_still_saves_over_its_own_new_name);
    tcase_add_test(tests, a_folder_that_comes_back_during_the_second_attempt_fails_no_open);
    tcase_add_loop_test(tests, a_mark_that_is_left_over_misleads_no_later_call, 0,
                        COUNT_OF(kinds_of_open));
    tcase_add_loop_test(tests, a_second_attempt_outlasts_any_number_of_lookups_and_commits, 0,
                        COUNT_OF(kinds_of_open));
    tcase_add_test(tests, a_save_leaves_alone_a_node_that_another_thread_has_looked_up);
    tcase_add_test(tests, a_save_leaves_alone_a_node_that_another_thread_is_opening);
    tcase_add_test(tests, threads_with_no_id_get_their_second_attempts);
    tcase_add_test(tests, a_store_that_is_broken_during_the_second_lookup_fails_no_open);
    return "vfs opens";
}
