/* The filesystem's semantics, driven as the kernel would drive them. */
#include "unit.h"

#include "base/bytes.h"
#include "base/util.h"
#include "vfs/edit_state.h"
#include "vfs/ranges.h"
#include "vfs/vfs.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static struct journal journal;
static npyfs_arena *arena;
static struct vfs *vfs;
static struct caller me, other;

static void set_up(void)
{
    npyfs_options options = {
        .struct_size = sizeof options, .flags = NPYFS_OPEN_CREATE, .capacity = 16 * MIB};
    assert_ok(npyfs_arena_open(unit_path("arena"), &options, &arena));
    journal_init(&journal, NULL);
    assert_ok(vfs_new(&(struct vfs_config){npyfs_arena_provider(arena), NULL, &journal, false, {0}},
                      &vfs));
    me = (struct caller){getpid(), getuid(), getgid()};
    other = (struct caller){getppid(), getuid(), getgid()};
}

static void tear_down(void)
{
    vfs_free(vfs, false);
    journal_deinit(&journal);
    npyfs_arena_close(arena);
}

/* The header of `count` bytes, and `written` of them, all equal to `value`. */
static struct text npy(int64_t count, size_t written, char value)
{
    struct layout layout;
    struct text text = {0};
    assert_ok(layout_init(&layout, dtype_of(DTYPE_UINT8), 1, &count, false));
    assert_ok(npy_header_write(&layout, NPY_WIDE, 0, &text));
    while (written-- > 0)
        text_add(&text, &value, 1);
    return text;
}

/* As open(2) does it, with its one retry. */
static struct handle *open_file(const struct caller *caller, const char *leaf, int flags)
{
    struct node_info info;
    struct opened opened = {0};
    int rc = -ESTALE;
    for (int attempt = 0; attempt < 2 && rc == -ESTALE; attempt++) {
        rc = vfs_lookup(vfs, caller, vfs_root(vfs), leaf, &info);
        if (rc == -ENOENT && flags & O_CREAT)
            rc = vfs_create(vfs, caller, vfs_root(vfs), leaf, flags, 0644, &info, &opened);
        else if (rc == 0)
            rc = vfs_open(vfs, caller, info.node, flags & ~O_CREAT, &opened);
        if (rc == 0 || rc == -ESTALE)
            vfs_forget(vfs, info.node, 1);
    }
    ck_assert_msg(rc == 0 || rc == -ENOENT, "open gave %d", rc);
    return opened.handle;
}

/* Takes the text. */
static int write_at(struct handle *handle, uint64_t offset, struct text text)
{
    int rc = vfs_write(vfs, handle, WRITE_AT, offset, text.data, text.size);
    text_deinit(&text);
    return rc;
}

static int close_file(const struct caller *caller, struct handle *handle)
{
    int rc = vfs_flush(vfs, caller, handle);
    vfs_release(vfs, handle);
    return rc;
}

static void save(const char *leaf, int64_t count, char value)
{
    struct handle *handle = open_file(&me, leaf, O_WRONLY | O_CREAT | O_TRUNC);
    assert_ok(write_at(handle, 0, npy(count, (size_t)count, value)));
    assert_ok(close_file(&me, handle));
}

static void collect(void *text, const struct iovec *parts, int count)
{
    for (int i = 0; i < count; i++)
        text_add(text, parts[i].iov_base, parts[i].iov_len);
}

static void assert_reads(struct handle *handle, const void *expected, size_t size)
{
    struct scratch scratch = {.bytes = malloc(size + 1)};
    struct text found = {0};
    assert_ok(vfs_read(vfs, handle, 0, size + 1, &scratch, collect, &found));
    ck_assert_uint_eq(found.size, size);
    ck_assert(memcmp(found.data, expected, size) == 0);
    text_deinit(&found);
    free(scratch.bytes);
}

/* Takes the text. */
static void assert_holds(const struct caller *caller, const char *leaf, struct text expected)
{
    struct handle *handle = open_file(caller, leaf, O_RDONLY);
    ck_assert_ptr_nonnull(handle);
    assert_reads(handle, expected.data, expected.size);
    vfs_release(vfs, handle);
    text_deinit(&expected);
}

static bool was_reported(const char *words)
{
    return journal.text.data && strstr(journal.text.data, words);
}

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

START_TEST(what_is_decoded_ahead_serves_only_its_own_read)
{
    enum {
        COUNT = 400000,
        STEP = 256 * 1024
    };
    static uint16_t halves[COUNT];
    struct handle *handles[2];
    for (uint32_t file = 0; file < 2; file++) {
        for (uint32_t i = 0; i < COUNT; i++)
            halves[i] = (uint16_t)(i % 9973 + file);
        npyfs_array array = {"bfloat16", 1, (int64_t[]){COUNT}, NULL, halves};
        assert_ok(npyfs_arena_put(arena, "w", &array, NULL));
        handles[file] = open_file(&me, "w.npy", O_RDONLY);
    }

    static const struct {
        uint32_t file, step;
    } reads[] = {{0, 0}, {0, 1}, {1, 2}, {1, 1}, {1, 2}};
    struct scratch scratch = {.bytes = malloc(STEP)};
    for (size_t i = 0; i < COUNT_OF(reads); i++) {
        struct text found = {0};
        uint32_t first = reads[i].step * STEP / 4;
        assert_ok(vfs_read(vfs, handles[reads[i].file], 128 + 4 * first, STEP, &scratch, collect,
                           &found));
        ck_assert_uint_eq(load_u32(found.data), (first % 9973 + reads[i].file) << 16);
        text_deinit(&found);
    }
    free(scratch.bytes);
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

START_TEST(ranges_match_a_bitmap)
{
    bool bits[200] = {0};
    struct ranges ranges = {0};
    uint64_t seed = 1;
    for (int step = 0; step < 2000; step++) {
        uint64_t start = unit_random(&seed, 190), end = start + unit_random(&seed, 10);
        bool cuts = step % 17 == 0;
        if (cuts)
            ranges_cut(&ranges, start);
        else
            assert_ok(ranges_add(&ranges, start, end));
        memset(bits + start, !cuts, (cuts ? sizeof bits : end) - start);

        uint64_t at = unit_random(&seed, 200), expected = at;
        while (expected < 200 && bits[expected] == bits[at])
            expected++;
        ck_assert_int_eq(ranges_probe(&ranges, at, 200, &end), bits[at]);
        ck_assert_uint_eq(end, expected);
    }
    ranges_deinit(&ranges);
}
END_TEST

/* Moving every later run at each addition would take hours. */
START_TEST(sweeps_of_ranges_are_linear_in_any_order)
{
    const uint64_t half = 1 << 20;
    struct ranges ranges = {0};
    int rc = 0;
    for (uint64_t at = 0; at < 2 * half; at += 2)
        rc |= ranges_add(&ranges, at ^ half, (at ^ half) + 1);
    ck_assert_uint_eq(ranges.count, half);
    for (uint64_t at = 1; at < 2 * half; at += 2)
        rc |= ranges_add(&ranges, at, at + 1);
    assert_ok(rc);
    ck_assert(ranges.count == 1 && ranges_cover(&ranges, 0, 2 * half));
    ranges_deinit(&ranges);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_reader_keeps_its_version);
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
    tcase_add_test(tests, what_is_decoded_ahead_serves_only_its_own_read);
    tcase_add_test(tests, the_journal_drops_whole_old_lines);
    tcase_add_test(tests, ranges_match_a_bitmap);
    tcase_add_test(tests, sweeps_of_ranges_are_linear_in_any_order);
    return "vfs";
}
