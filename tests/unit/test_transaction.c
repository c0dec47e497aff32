/* Names, transactions and spans, over an arena. */
#include "sources.h"

#include <pthread.h>
#include <stdio.h>

START_TEST(the_later_change_to_a_name_counts)
{
    npyfs_provider *arena = open_new_arena("arena");
    assert_ok(commit_values(arena, "a=1 run/b=2 a=3 c=4 c missing d d=5"));
    ck_assert_str_eq(sorted(arena, NULL), "a=3 d=5 run/b=2");
    assert_ok(commit_values(arena, "run/b"));
    ck_assert_str_eq(scopes_of(arena), "");
    npyfs_provider_release(arena);
}
END_TEST

START_TEST(nothing_shows_before_the_commit_or_after_an_abort)
{
    npyfs_provider *arena = open_new_arena("arena");
    for (int commit = 0; commit < 2; commit++) {
        npyfs_txn *txn;
        void *data, *overruled;
        npyfs_tensor *tensor = new_value(1);
        assert_ok(npyfs_txn_begin(arena, &txn));
        assert_ok(npyfs_txn_draft(txn, "a", "int32", 0, NULL, &overruled));
        assert_ok(npyfs_txn_put_tensor(txn, "a", tensor));
        npyfs_tensor_release(tensor);
        assert_ok(npyfs_txn_draft(txn, "b", "int32", 0, NULL, &data));
        *(int32_t *)data = 2;
        *(int32_t *)overruled = 3;
        assert_fails(npyfs_txn_draft(txn, "b", "<g2", 0, NULL, &data), EINVAL, "tensor b");
        ck_assert_str_eq(sorted(arena, NULL), "");
        if (commit)
            assert_ok(npyfs_txn_commit(txn, NULL));
        else
            npyfs_txn_abort(txn);
    }
    ck_assert_str_eq(sorted(arena, NULL), "a=1 b=2");
    npyfs_provider_release(arena);
}
END_TEST

START_TEST(a_commit_that_fails_changes_nothing)
{
    npyfs_provider *arena = open_new_arena("arena");
    put_file(arena, "file", "");
    ck_assert_int_eq(commit_values(arena, "a=1 file/b=2"), -ENOTDIR);
    ck_assert_str_eq(sorted(arena, NULL), "");
    npyfs_provider_release(arena);
}
END_TEST

START_TEST(only_npy_files_with_arrays_are_tensors)
{
    npyfs_provider *arena = open_new_arena("arena");
    npyfs_tensor *none;
    struct entry entry;
    put_file(arena, "empty.npy", "");
    put_file(arena, "waiting.tmp", "1");
    put_file(arena, "x.npy", "234");
    put_file(arena, "by.npy/hand.npy", "5");
    ck_assert_str_eq(sorted(arena, NULL), "by.npy/hand=5 x/0=2 x/1=3 x/2=4");
    ck_assert_str_eq(sorted(arena, "x"), "0=2 1=3 2=4");
    ck_assert_str_eq(scopes_of(arena), "by.npy x");
    static const char *const missing[] = {"empty", "waiting.tmp", "x", "x/3", "x/01", "by"};
    for (size_t i = 0; i < COUNT_OF(missing); i++)
        assert_fails(npyfs_provider_load(arena, NULL, missing[i], &none), ENOENT, missing[i]);

    assert_ok(commit_values(arena, "by.npy/hand=6 x empty by"));
    ck_assert_str_eq(sorted(arena, NULL), "by.npy/hand=6 x/0=2 x/1=3 x/2=4");
    assert_ok(provider_stat(arena, "empty.npy", &entry));
    npyfs_provider_release(arena);
}
END_TEST

START_TEST(a_change_to_one_array_leaves_the_others_their_names)
{
    static const struct {
        const char *changes, *result;
        uint64_t left_in_file;
    } cases[] = {
        {"x/1=7", "x/0=1 x/1=7 x/2=3", 3},
        {"x/0=7 x/2=8", "x/0=7 x/1=2 x/2=8", 3},
        {"x/2", "x/0=1 x/1=2", 2},
        {"x/1", "x/0=1 x/2=3", 0},
        {"x/1 x/2 x/0=7", "x/0=7", 0},
        {"x/0 x/1 x/2", "", 0},
        {"x/5=7", "x/0=1 x/1=2 x/2=3 x/5=7", 3},
        {"x=7", "x=7", 1},
        {"x=7 x/1=8", "x/1=8 x=7", 1},
    };
    npyfs_provider *arena = open_new_arena("arena");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct entry entry;
        put_file(arena, "x.npy", "123");
        assert_ok(commit_values(arena, cases[i].changes));
        ck_assert_str_eq(sorted(arena, NULL), cases[i].result);
        ck_assert_uint_eq(provider_stat(arena, "x.npy", &entry) == 0 ? entry.array_count : 0,
                          cases[i].left_in_file);
        assert_ok(commit_values(arena, "x x/0 x/1 x/2 x/5"));
    }
    npyfs_provider_release(arena);
}
END_TEST

START_TEST(an_array_whose_name_is_taken_still_shows)
{
    npyfs_provider *arena = open_new_arena("arena");
    put_file(arena, "x.npy", "12");
    put_file(arena, "x/1.npy", "3");
    ck_assert_str_eq(sorted(arena, NULL), "x.npy/1=2 x/0=1 x/1=3");
    npyfs_provider_release(arena);
}
END_TEST

START_TEST(a_long_name_comes_back_whole)
{
    npyfs_provider *arena = open_new_arena("arena");
    char change[700];
    snprintf(change, sizeof change, "%0300d/%0300d=1", 1, 2);
    assert_ok(commit_values(arena, change));
    ck_assert_str_eq(sorted(arena, NULL), change);
    npyfs_provider_release(arena);
}
END_TEST

START_TEST(scatter_writes_all_spans_or_none)
{
    npyfs_provider *arena = open_new_arena("arena");
    npyfs_tensor *held;
    assert_ok(commit_values(arena, "s/a=1 s/b=2"));
    put_file(arena, "s/x.npy", "34");
    assert_ok(npyfs_provider_load(arena, "s", "a", &held));
    const uint8_t bytes[] = {9, 1};
    npyfs_span spans[] = {{"a", 0, 0, 1}, {"x/1", 0, 0, 1}, {"a", 1, 1, 1}, {"b", 4, 0, 1}};
    assert_fails(npyfs_provider_scatter(arena, "s", spans, 4, bytes, 2), ERANGE, "tensor s/b");
    assert_fails(npyfs_provider_scatter(arena, "s", spans, 3, bytes, 1), ERANGE, "buffer");
    assert_fails(npyfs_provider_scatter(arena, "t", spans, 3, bytes, 2), ENOENT, "t/a");
    assert_ok(npyfs_provider_scatter(arena, "s", NULL, 0, NULL, 0));
    ck_assert_str_eq(sorted(arena, "s"), "a=1 b=2 x/0=3 x/1=4");
    assert_ok(npyfs_provider_scatter(arena, "s", spans, 3, bytes, 2));
    ck_assert_str_eq(sorted(arena, "s"), "a=265 b=2 x/0=3 x/1=9");
    ck_assert_int_eq(value_in(held), 1);
    npyfs_tensor_release(held);
    npyfs_provider_release(arena);
}
END_TEST

START_TEST(scatter_writes_a_shared_tensor_in_place)
{
    npyfs_options options = {.struct_size = sizeof options, .flags = NPYFS_OPEN_CREATE};
    npyfs_arena *arena, *viewer;
    npyfs_tensor *shared;
    uint64_t before, after;
    assert_ok(npyfs_arena_open(unit_path("arena"), &options, &arena));
    assert_ok(npyfs_arena_share(arena, "x", "int32", 0, NULL, &shared));
    assert_ok(npyfs_arena_version(arena, "x", &before));
    npyfs_provider *provider = npyfs_arena_provider(arena);
    npyfs_span spans[] = {{"x", 0, 0, 1}, {"missing", 0, 0, 1}};
    assert_fails(npyfs_provider_scatter(provider, NULL, spans, 2, "\7", 1), ENOENT, "missing");
    options.flags = NPYFS_OPEN_READ_ONLY;
    assert_ok(npyfs_arena_open(unit_path("arena"), &options, &viewer));
    ck_assert_int_eq(npyfs_provider_write(npyfs_arena_provider(viewer), NULL, "x", 0, "\7", 1),
                     -EROFS);
    ck_assert_int_eq(value_in(shared), 0);

    assert_ok(npyfs_provider_scatter(provider, NULL, spans, 1, "\7", 1));
    ck_assert_int_eq(value_in(shared), 7);
    assert_ok(npyfs_arena_version(arena, "x", &after));
    ck_assert_uint_gt(after, before);
    npyfs_tensor_release(shared);
    npyfs_arena_close(viewer);
    npyfs_arena_close(arena);
}
END_TEST

#define ROUNDS 100

struct writer {
    pthread_t thread;
    npyfs_provider *provider;
    uint64_t byte;
    atomic_bool done;
};

/* Counts up in its own byte of two tensors, and sees that no other writer undoes that. */
static void *count_up(void *argument)
{
    struct writer *writer = argument;
    npyfs_span spans[] = {{"a", writer->byte, 0, 1}, {"b", writer->byte, 0, 1}};
    for (uint8_t count = 1, seen; count <= ROUNDS; count++) {
        assert_ok(npyfs_provider_scatter(writer->provider, NULL, spans, 2, &count, 1));
        assert_ok(npyfs_provider_read(writer->provider, NULL, "a", writer->byte, &seen, 1));
        ck_assert_int_eq(seen, count);
    }
    writer->done = true;
    return NULL;
}

START_TEST(scatters_lose_no_update_and_gathers_see_one_commit)
{
    npyfs_provider *arena = open_new_arena("arena");
    assert_ok(commit_values(arena, "a=0 b=0"));
    struct writer writers[] = {{.provider = arena, .byte = 0}, {.provider = arena, .byte = 1}};
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        assert_ok(pthread_create(&writers[i].thread, NULL, count_up, &writers[i]));
    while (!writers[0].done || !writers[1].done) {
        int32_t values[2];
        npyfs_span spans[] = {{"a", 0, 0, 4}, {"b", 0, 4, 4}};
        assert_ok(npyfs_provider_gather(arena, NULL, spans, 2, values, sizeof values));
        ck_assert_int_eq(values[0], values[1]);
    }
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        pthread_join(writers[i].thread, NULL);
    ck_assert_int_eq(value_of(arena, "b"), ROUNDS * 257);
    npyfs_provider_release(arena);
}
END_TEST

START_TEST(options_of_other_versions_are_read_or_refused)
{
    struct {
        npyfs_options known;
        uint64_t later;
    } newer = {.known = {.struct_size = sizeof newer, .capacity = 5}};
    npyfs_options options;
    assert_ok(options_read(&newer.known, &options));
    ck_assert_uint_eq(options.capacity, 5);
    newer.later = 1;
    assert_fails(options_read(&newer.known, &options), EINVAL, "does not know");
    newer.known.struct_size = 8;
    assert_ok(options_read(&newer.known, &options));
    ck_assert_uint_eq(options.capacity, 0);
    newer.known.flags = 0x100;
    assert_fails(options_read(&newer.known, &options), EINVAL, "0x100");
    newer.known.struct_size = 0;
    assert_fails(options_read(&newer.known, &options), EINVAL, "struct_size");
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_test(tests, the_later_change_to_a_name_counts);
    tcase_add_test(tests, nothing_shows_before_the_commit_or_after_an_abort);
    tcase_add_test(tests, a_commit_that_fails_changes_nothing);
    tcase_add_test(tests, only_npy_files_with_arrays_are_tensors);
    tcase_add_test(tests, a_change_to_one_array_leaves_the_others_their_names);
    tcase_add_test(tests, an_array_whose_name_is_taken_still_shows);
    tcase_add_test(tests, a_long_name_comes_back_whole);
    tcase_add_test(tests, scatter_writes_all_spans_or_none);
    tcase_add_test(tests, scatter_writes_a_shared_tensor_in_place);
    tcase_add_test(tests, scatters_lose_no_update_and_gathers_see_one_commit);
    tcase_add_test(tests, options_of_other_versions_are_read_or_refused);
    return "transaction";
}
