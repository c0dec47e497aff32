/* Every kind of change to an arena's tree. */
#include "arena/list.h"
#include "arena_fixture.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

/* Makes the same change to a real folder, and gives its result. */
static int change_folder(int folder, const struct change *change)
{
    bool exclusive = change->flags & CHANGE_EXCLUSIVE;
    int result;
    switch (change->kind) {
    case CHANGE_PUT:
        result = openat(folder, change->path, O_WRONLY | O_CREAT | (exclusive ? O_EXCL : 0), 0600);
        result = result < 0 ? result : close(result);
        break;
    case CHANGE_MAKE_FOLDER:
        result = mkdirat(folder, change->path, 0700);
        break;
    case CHANGE_RENAME:
        result = renameat2(folder, change->path, folder, change->target,
                           change->flags & CHANGE_EXCHANGE ? RENAME_EXCHANGE
                           : exclusive                     ? RENAME_NOREPLACE
                                                           : 0);
        break;
    default:
        result =
            unlinkat(folder, change->path, change->kind == CHANGE_REMOVE_FILE ? 0 : AT_REMOVEDIR);
    }
    return result < 0 ? -errno : 0;
}

static void describe_folder(int folder, const char *prefix, struct text *tree)
{
    for (const char *leaf = "abc"; *leaf; leaf++) {
        char path[PATH_MAX];
        struct stat status;
        int size = snprintf(path, sizeof path - 1, "%s%c", prefix, *leaf);
        if (fstatat(folder, path, &status, 0) < 0)
            continue;
        text_add_format(tree, "%s%s ", path, S_ISDIR(status.st_mode) ? "/" : "");
        memcpy(path + size, "/", 2);
        describe_folder(folder, path, tree);
    }
}

static void random_path(uint64_t *seed, char path[8])
{
    size_t parts = 1 + unit_random(seed, 3);
    for (size_t i = 0; i < parts; i++) {
        path[2 * i] = (char)('a' + unit_random(seed, 3));
        path[2 * i + 1] = i + 1 < parts ? '/' : '\0';
    }
}

START_TEST(random_changes_do_what_they_do_on_tmpfs)
{
    static const enum change_kind kinds[] = {CHANGE_PUT,         CHANGE_MAKE_FOLDER,
                                             CHANGE_RENAME,      CHANGE_RENAME,
                                             CHANGE_REMOVE_FILE, CHANGE_REMOVE_FOLDER};
    static const unsigned flags[] = {0, 0, CHANGE_EXCLUSIVE, CHANGE_EXCHANGE};
    ck_assert_int_eq(mkdir(unit_path("real"), 0700), 0);
    int folder = open(unit_path("real"), O_RDONLY);
    npyfs_tensor *tensor = kit_tensor(64, 1);
    uint64_t seed = (uint64_t)_i;
    for (int i = 0; i < 1500; i++) {
        char path[8], target[8];
        random_path(&seed, path);
        random_path(&seed, target);
        enum change_kind kind = kinds[unit_random(&seed, COUNT_OF(kinds))];
        struct change change = {kind,
                                flags[unit_random(&seed, COUNT_OF(flags))],
                                path,
                                target,
                                .tensors = &tensor,
                                .tensor_count = 1};
        int expected = change_folder(folder, &change);
        int rc = provider_commit(provider, &change, 1, NULL);
        /* Where a rename has no source and no way to its target, either error will do. */
        if (kind == CHANGE_RENAME && expected == -ENOTDIR && rc == -ENOENT &&
            faccessat(folder, path, F_OK, 0) < 0)
            expected = rc;
        ck_assert_msg(rc == expected, "step %d: kind %d, flags %u, %s, %s gave %d, not %d: %s", i,
                      kind, change.flags, path, target, rc, expected, npyfs_last_error());
        struct text tree = {0};
        text_add_string(&tree, "");
        describe_folder(folder, "", &tree);
        ck_assert_str_eq(kit_tree(provider), tree.data);
        text_deinit(&tree);
    }
    npyfs_tensor_release(tensor);
    close(folder);
}
END_TEST

START_TEST(a_commit_is_all_or_none)
{
    npyfs_tensor *draft = kit_draft(arena, MIB, 2), *tiny = kit_tensor(64, 3);
    assert_ok(kit_put(arena, "a", 64, 1));
    struct change changes[] = {
        {CHANGE_PUT, .path = "a.npy", .tensors = &draft, .tensor_count = 1},
        {CHANGE_PUT, CHANGE_PARENTS, "d/b.npy", .tensors = &tiny, .tensor_count = 1},
        {CHANGE_REMOVE_FILE, .path = "missing"},
    };
    uint64_t version;
    assert_fails(provider_commit(provider, changes, 3, &version), ENOENT, "missing");
    ck_assert_str_eq(kit_tree(provider), "a.npy ");
    ck_assert_int_eq(kit_get(arena, "a"), 1);
    ck_assert(draft->flags & NPYFS_TENSOR_WRITABLE);

    changes[2].flags = CHANGE_LENIENT;
    assert_ok(provider_commit(provider, changes, 3, &version));
    ck_assert_uint_eq(version, 2);
    ck_assert_uint_eq(changes[1].result.version, 2);
    ck_assert_uint_eq(changes[1].result.stamp, kit_stat(arena, "d/b.npy").stamp);
    ck_assert_int_eq(kit_get(arena, "a"), 2);

    /* One that changes nothing takes no number. */
    assert_ok(provider_commit(provider, changes + 2, 1, &version));
    ck_assert_uint_eq(version, 2);
    npyfs_tensor_release(draft);
    npyfs_tensor_release(tiny);
}
END_TEST

START_TEST(a_draft_is_adopted_once_and_stays_readable)
{
    npyfs_tensor *drafts[] = {kit_draft(arena, MIB, 1), kit_draft(arena, MIB, 2)};
    const void *address = drafts[1]->data;
    assert_ok(kit_change(arena, CHANGE_PUT, .path = "x", .tensors = drafts, .tensor_count = 2));
    ck_assert_uint_eq(kit_used(arena), 2 * MIB);
    ck_assert(!(drafts[1]->flags & NPYFS_TENSOR_WRITABLE));
    assert_ok(kit_change(arena, CHANGE_PUT, .path = "y", .tensors = drafts, .tensor_count = 1));
    ck_assert_uint_eq(kit_used(arena), 3 * MIB);

    npyfs_tensor_release(drafts[0]);
    assert_ok(kit_change(arena, CHANGE_REMOVE_FILE, .path = "x"));
    for (int i = 0; i < 4; i++)
        assert_ok(kit_put(arena, "z", MIB, 9));
    ck_assert_ptr_eq(drafts[1]->data, address);
    ck_assert_int_eq(kit_value(drafts[1]), 2);
    npyfs_tensor_release(drafts[1]);
    ck_assert_uint_eq(kit_used(arena), 2 * MIB);
}
END_TEST

START_TEST(appending_leaves_open_versions_as_they_were)
{
    struct content *early = NULL, *late;
    uint64_t starts[41] = {0};
    assert_ok(kit_change(arena, CHANGE_PUT, .path = "x.npy"));
    for (int32_t i = 0; i < 40; i++) {
        npyfs_tensor *tensor = kit_draft(arena, 1000 * (uint64_t)(i + 1), i);
        tensor->header_size = 80;
        assert_ok(kit_change(arena, CHANGE_APPEND, .path = "x.npy", .tensors = &tensor,
                             .tensor_count = 1));
        starts[i + 1] = starts[i] + 80 + tensor->layout.bytes;
        npyfs_tensor_release(tensor);
        if (i == 2)
            assert_ok(provider_open(provider, "x.npy", &early));
    }
    ck_assert_int_eq(kit_get(arena, "x/17"), 17);
    assert_ok(provider_open(provider, "x.npy", &late));
    assert_ok(kit_change(arena, CHANGE_REMOVE_FILE, .path = "x.npy"));
    assert_ok(kit_put(arena, "other", 100000, -1));

    npyfs_tensor *tensor;
    ck_assert(early && early->entry.array_count == 3 && early->entry.size[NPY_RAW] == starts[3]);
    ck_assert_uint_ne(early->entry.stamp, late->entry.stamp);
    assert_fails(early->ops->array(early, 3, &tensor), ERANGE, "no array 3");
    for (uint64_t i = 0; i < 80; i++) {
        uint64_t index, start;
        assert_ok(late->ops->locate(late, NPY_WIDE, starts[(i + 1) / 2] - i % 2, &index, &start));
        ck_assert(index == i / 2 && start == starts[index]);
        assert_ok(late->ops->array(late, index, &tensor));
        ck_assert(kit_value(tensor) == (int32_t)index && tensor->header_size == 80);
        npyfs_tensor_release(tensor);
    }
    content_release(early);
    content_release(late);
    ck_assert_uint_eq(kit_used(arena), 100000);
}
END_TEST

START_TEST(attributes_and_stamps_follow_their_file)
{
    struct attributes given = {04640, 12, 34, -5, 6, 78};
    assert_ok(kit_put(arena, "a", 64, 1));
    struct entry first = kit_stat(arena, "a.npy");
    ck_assert(first.attributes.mode == 0644 && first.attributes.uid == geteuid());
    assert_ok(
        kit_change(arena, CHANGE_SET_ATTRIBUTES, .path = "a.npy", .set = ~0u, .attributes = given));
    struct entry entry = kit_stat(arena, "a.npy");
    ck_assert(entry.stamp == first.stamp && entry.version == first.version);

    assert_ok(kit_change(arena, CHANGE_RENAME, .path = "a.npy", .target = "b.npy",
                         .expected_stamp = first.stamp));
    entry = kit_stat(arena, "b.npy");
    ck_assert(entry.stamp == first.stamp && entry.version == 3 && entry.ctime_ns > first.ctime_ns);
    ck_assert(entry.attributes.atime_ns == -5 && entry.attributes.mtime_ns == 6);
    ck_assert_uint_eq(entry.attributes.tag, 78);

    assert_ok(kit_put(arena, "b", 64, 2));
    entry = kit_stat(arena, "b.npy");
    ck_assert(entry.attributes.mode == 04640 && entry.attributes.uid == 12);
    ck_assert(entry.attributes.gid == 34 && entry.attributes.tag == 0);
    ck_assert(entry.attributes.mtime_ns > first.attributes.mtime_ns && entry.stamp != first.stamp);
    assert_fails(kit_change(arena, CHANGE_PUT, .path = "b.npy", .expected_stamp = first.stamp),
                 ESTALE, "replaced");
    assert_fails(kit_change(arena, CHANGE_APPEND, .path = "a.npy", .expected_stamp = first.stamp),
                 ESTALE, "removed");
}
END_TEST

START_TEST(a_folder_notes_its_entries_and_passes_on_its_version)
{
    assert_ok(kit_put(arena, "d/e/x", 64, 1));
    int64_t mtime = kit_stat(arena, "d/e").attributes.mtime_ns;
    assert_ok(kit_put(arena, "d/e/x", 64, 2));
    ck_assert_int_eq(kit_stat(arena, "d/e").attributes.mtime_ns, mtime);
    assert_ok(kit_put(arena, "d/e/y", 64, 2));
    ck_assert_int_gt(kit_stat(arena, "d/e").attributes.mtime_ns, mtime);
    assert_ok(kit_change(arena, CHANGE_RENAME, .path = "d", .target = "f"));
    ck_assert_uint_eq(kit_stat(arena, "f/e/x.npy").version, 4);
}
END_TEST

START_TEST(implied_folders_go_with_their_last_child)
{
    assert_ok(kit_put(arena, "a/b/c/x", 4, 1));
    assert_ok(kit_put(arena, "d/e/x", 4, 1));
    assert_ok(kit_change(arena, CHANGE_MAKE_FOLDER, CHANGE_LENIENT, .path = "a"));
    assert_ok(npyfs_arena_remove(arena, "a/b/c/x"));
    assert_ok(
        kit_change(arena, CHANGE_RENAME, CHANGE_PARENTS, .path = "d/e/x.npy", .target = "f/x.npy"));
    assert_ok(kit_change(arena, CHANGE_REMOVE_FILE, .path = "f/x.npy"));
    ck_assert_str_eq(kit_tree(provider), "a/ f/ ");
}
END_TEST

START_TEST(folders_are_at_most_64_deep_also_by_renaming)
{
    char path[256] = "d";
    for (size_t depth = 1; depth < 64; depth++)
        memcpy(path + 2 * depth - 1, "/d", 3);
    assert_ok(kit_change(arena, CHANGE_MAKE_FOLDER, CHANGE_PARENTS, .path = path));
    memcpy(path + 127, "/x", 3);
    assert_fails(kit_change(arena, CHANGE_MAKE_FOLDER, .path = path), ENAMETOOLONG, "64");
    assert_ok(kit_change(arena, CHANGE_PUT, .path = path));
    assert_ok(kit_change(arena, CHANGE_MAKE_FOLDER, .path = "e"));
    assert_fails(kit_change(arena, CHANGE_RENAME, .path = "d", .target = "e/d"), ENAMETOOLONG,
                 "64");
    assert_ok(kit_change(arena, CHANGE_RENAME, .path = "d/d", .target = "e/d"));
    assert_ok(kit_change(arena, CHANGE_MAKE_FOLDER, .path = "d/d"));
    assert_fails(kit_change(arena, CHANGE_RENAME, CHANGE_EXCHANGE, .path = "d/d", .target = "e"),
                 ENAMETOOLONG, "64");
}
END_TEST

START_TEST(what_cannot_be_done_is_refused)
{
    char long_leaf[300] = "";
    memset(long_leaf, 'x', 256);
    struct content *content;
    struct entry entry;
    assert_ok(kit_put(arena, "d/x", 4, 1));
    assert_ok(kit_change(arena, CHANGE_PUT, .path = "empty"));
    assert_fails(kit_change(arena, CHANGE_PUT, .path = long_leaf), ENAMETOOLONG, "255");
    assert_fails(kit_change(arena, CHANGE_PUT, .path = "d/../y"), EINVAL, "expected a path");
    assert_fails(kit_change(arena, CHANGE_PUT, CHANGE_PARENTS, .path = "empty/a/b"), ENOTDIR,
                 "empty");
    assert_fails(kit_change(arena, CHANGE_RENAME, .path = "empty", .target = "d/x.npy"), EINVAL,
                 "no array");
    assert_fails(kit_change(arena, CHANGE_RENAME, .path = "", .target = "y"), EBUSY, "root");
    assert_fails(kit_change(arena, CHANGE_REMOVE_FOLDER, .path = ""), EBUSY, "root");
    assert_fails(kit_change(arena, CHANGE_APPEND, .path = "d"), EISDIR, "folder");
    assert_fails(kit_change(arena, CHANGE_APPEND, .path = "y"), ENOENT, "y");
    assert_fails(kit_change(arena, CHANGE_TOUCH, .path = "d/x.npy"), EINVAL, "shared");
    assert_fails(provider_open(provider, "d", &content), EISDIR, "folder");
    assert_fails(provider_stat(provider, "empty/a", &entry), ENOENT, "empty");
    assert_fails(provider_list(provider, "empty", false, visit_path_only, NULL), ENOTDIR, "empty");
}
END_TEST

static int expect_name(void *expected, const char *name)
{
    ck_assert_str_eq(name, expected);
    return 1;
}

START_TEST(a_name_that_was_cut_is_kept)
{
    char name[600] = "";
    memset(name, 'n', sizeof name - 1);
    assert_ok(kit_put(arena, name, 4, 1));
    assert_ok(npyfs_arena_snapshot(arena, "s"));
    assert_ok(kit_put(arena, name, 4, 2));
    ck_assert_int_eq(npyfs_provider_list(provider, NULL, expect_name, name), 1);
    npyfs_provider *frozen;
    assert_ok(npyfs_arena_snapshot_open(arena, "s", &frozen));
    ck_assert_int_eq(npyfs_provider_list(frozen, NULL, expect_name, name), 1);
    npyfs_provider_release(frozen);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    use_arena_fixture(tests);
    tcase_add_loop_test(tests, random_changes_do_what_they_do_on_tmpfs, 0, 4);
    tcase_add_test(tests, a_commit_is_all_or_none);
    tcase_add_test(tests, a_draft_is_adopted_once_and_stays_readable);
    tcase_add_test(tests, appending_leaves_open_versions_as_they_were);
    tcase_add_test(tests, attributes_and_stamps_follow_their_file);
    tcase_add_test(tests, a_folder_notes_its_entries_and_passes_on_its_version);
    tcase_add_test(tests, implied_folders_go_with_their_last_child);
    tcase_add_test(tests, folders_are_at_most_64_deep_also_by_renaming);
    tcase_add_test(tests, what_cannot_be_done_is_refused);
    tcase_add_test(tests, a_name_that_was_cut_is_kept);
    return "arena changes";
}
