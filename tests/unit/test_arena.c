/* Opening, closing and deleting arenas; tensors in and out; what the check finds. */
#include "arena/network.h"
#include "arena_kit.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <unistd.h>

static int try_open(const char *name, uint32_t flags)
{
    npyfs_arena *arena;
    int rc = arena_open(unit_path(name), &(npyfs_options){sizeof(npyfs_options), .flags = flags},
                        &arena);
    ck_assert((rc == 0) == (arena != NULL));
    npyfs_arena_close(arena);
    return rc;
}

static void write_file(const char *name, const char *text)
{
    int fd = open(unit_path(name), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    assert_ok(file_write(fd, text, strlen(text)));
    close(fd);
}

START_TEST(tensors_outlive_the_handle_and_the_arena_outlives_both)
{
    npyfs_arena *arena = kit_open(0, 0);
    npyfs_tensor *tensor;
    assert_ok(kit_put(arena, "run/w", MIB, 7));
    assert_ok(npyfs_arena_get(arena, "run/w", &tensor));
    kit_close(arena);
    ck_assert_int_eq(kit_value(tensor), 7);
    ck_assert_uint_eq(npyfs_tensor_version(tensor), 1);
    ck_assert_uint_eq(npyfs_tensor_flags(tensor), 0);
    npyfs_tensor_release(tensor);

    arena = kit_open(0, 0);
    ck_assert_int_eq(kit_get(arena, "run/w"), 7);
    assert_fails(npyfs_arena_get(arena, "run/x", &tensor), ENOENT, "run/x");
    assert_fails(npyfs_arena_remove(arena, "run/x"), ENOENT, "run/x");
    assert_ok(npyfs_arena_remove(arena, "run/w"));
    ck_assert_str_eq(kit_tree(npyfs_arena_provider(arena)), "");
    kit_close(arena);
}
END_TEST

START_TEST(layouts_come_back_as_they_went_in)
{
    char data[4096] = {1, 2, 3, 4, 5, 6};
    const npyfs_array arrays[] = {
        {"float64", 0, NULL, NULL, data},
        {">i2", 2, (int64_t[]){0, 5}, NULL, data},
        {"uint8", 2, (int64_t[]){2, 3}, (int64_t[]){1, 2}, data},
        {"[('a', '<i4'), ('b', '>f8', (2,))]", 1, (int64_t[]){3}, NULL, data},
        {"q4_0", 2, (int64_t[]){2, 32}, NULL, data},
    };
    npyfs_arena *arena = kit_open(0, 0);
    npyfs_tensor *given, *found;
    assert_ok(npyfs_tensor_wrap(&arrays[_i], 0, NULL, NULL, &given));
    assert_ok(npyfs_arena_put(arena, "x", &arrays[_i], NULL));
    assert_ok(npyfs_arena_get(arena, "x", &found));
    ck_assert(layout_equal(&found->layout, &given->layout));
    ck_assert_mem_eq(found->data, data, given->layout.bytes);

    struct entry expected, entry = kit_stat(arena, "x.npy");
    entry_measure(&expected, given);
    ck_assert_mem_eq(entry.size, expected.size, sizeof entry.size);
    npyfs_tensor_release(given);
    npyfs_tensor_release(found);
    kit_close(arena);
}
END_TEST

START_TEST(a_versioned_tensor_cannot_be_written)
{
    npyfs_arena *arena = kit_open(0, 0);
    npyfs_tensor *tensor;
    assert_ok(kit_put(arena, "x", 64, 7));
    assert_ok(npyfs_arena_get(arena, "x", &tensor));
    int zeros = open("/dev/zero", O_RDONLY);
    ck_assert(read(zeros, tensor->data, 4) < 0 && errno == EFAULT);
    close(zeros);
    npyfs_tensor_release(tensor);
    kit_close(arena);
}
END_TEST

START_TEST(a_read_only_handle_changes_nothing)
{
    npyfs_arena *writer = kit_open(0, 64 * MIB);
    npyfs_tensor *shared = kit_share(writer, "s", 64), *seen;
    npyfs_arena *arena = kit_open(NPYFS_OPEN_READ_ONLY, MIB);
    assert_fails(kit_put(arena, "x", 4, 1), EROFS, "read-only");
    assert_fails(npyfs_arena_remove(arena, "s"), EROFS, "read-only");
    assert_fails(npyfs_arena_snapshot(arena, "s"), EROFS, "read-only");
    assert_fails(npyfs_arena_share(arena, "t", "int32", 0, NULL, &seen), EROFS, "read-only");
    assert_ok(npyfs_arena_get(arena, "s", &seen));
    ck_assert_uint_eq(npyfs_tensor_flags(seen), NPYFS_TENSOR_SHARED);
    uint64_t used, capacity;
    assert_ok(npyfs_arena_usage(arena, &used, &capacity));
    ck_assert_uint_eq(capacity, 64 * MIB);
    npyfs_tensor_release(seen);
    npyfs_tensor_release(shared);
    kit_close(arena);
    kit_close(writer);
}
END_TEST

START_TEST(only_a_missing_or_empty_folder_becomes_an_arena)
{
    assert_fails(try_open("a", 0), ENOENT, "cannot open");
    assert_fails(try_open("no/a", NPYFS_OPEN_CREATE), ENOENT, "no");
    ck_assert_int_eq(mkdir(unit_path("a"), 0700), 0);
    assert_fails(try_open("a", 0), ENOENT, "no arena");
    write_file("a/heap", "a file of the user's");
    assert_fails(try_open("a", NPYFS_OPEN_CREATE), ENOTEMPTY, "other files");
    assert_fails(arena_delete(unit_path("a")), ENOTEMPTY, "cannot remove");
    assert_fails(try_open("a/heap", NPYFS_OPEN_CREATE), ENOTDIR, "heap");
    ck_assert(!arena_probe(unit_path("a")));

    ck_assert_int_eq(unlink(unit_path("a/heap")), 0);
    assert_ok(try_open("a", NPYFS_OPEN_CREATE));
    ck_assert(arena_probe(unit_path("a")));
    ck_assert_int_eq(symlink("./a/../a/", unit_path("link")), 0);
    assert_ok(try_open("link", 0));
    ck_assert_int_eq(symlink("ring", unit_path("ring")), 0);
    assert_fails(try_open("ring", NPYFS_OPEN_CREATE), ELOOP, "links");
}
END_TEST

START_TEST(what_a_killed_maker_left_is_made_again)
{
    ck_assert_int_eq(mkdir(unit_path("arena"), 0700), 0);
    write_file("arena/npyfs-arena.new", "");
    write_file("arena/catalog", "half");
    ck_assert(arena_probe(unit_path("arena")));
    npyfs_arena *arena = kit_open(0, 0);
    assert_ok(kit_put(arena, "x", 4, 1));
    kit_close(arena);
}
END_TEST

START_TEST(processes_may_make_one_arena_at_once)
{
    struct child children[6];
    for (size_t i = 0; i < COUNT_OF(children); i++) {
        children[i] = kit_fork();
        if (children[i].pid == 0) {
            kit_await(children[i]);
            assert_ok(kit_put(kit_open(0, 0), (char[]){(char)('a' + i), 0}, 4, 1));
            kit_join(children[i]);
        }
    }
    for (size_t i = 0; i < COUNT_OF(children); i++)
        kit_signal(children[i]);
    for (size_t i = 0; i < COUNT_OF(children); i++)
        kit_join(children[i]);
    npyfs_arena *arena = kit_open(0, 0);
    ck_assert_str_eq(kit_tree(npyfs_arena_provider(arena)), "a.npy b.npy c.npy d.npy e.npy f.npy ");
    kit_close(arena);
}
END_TEST

START_TEST(a_deleted_arena_can_be_read_but_not_changed)
{
    npyfs_arena *old = kit_open(0, 0);
    assert_ok(kit_put(old, "x", MIB, 1));
    assert_ok(arena_delete(unit_path("arena")));
    ck_assert_int_lt(access(unit_path("arena"), F_OK), 0);
    npyfs_arena *new = kit_open(0, 0);
    assert_ok(kit_put(new, "x", MIB, 2));
    assert_fails(kit_put(old, "x", MIB, 3), EIO, "removed");

    /* A child has to connect by name, and must not mistake the new arena for the old. */
    struct child child = kit_fork();
    if (child.pid == 0)
        assert_fails(npyfs_arena_version(old, "x", &(uint64_t){0}), EIO, "removed");
    kit_join(child);
    ck_assert_int_eq(kit_get(old, "x"), 1);
    ck_assert_int_eq(kit_get(new, "x"), 2);
    kit_close(old);
    kit_close(new);
}
END_TEST

START_TEST(filesystems_that_hosts_share_are_known_by_their_numbers)
{
    ck_assert_str_eq(network_filesystem(NFS_SUPER_MAGIC), "NFS");
    ck_assert_str_eq(network_filesystem(SMB_SUPER_MAGIC), "SMB");
    ck_assert_str_eq(network_filesystem(AFS_SUPER_MAGIC), "AFS");
    ck_assert(!network_filesystem(TMPFS_MAGIC) && !network_filesystem(EXT4_SUPER_MAGIC));
}
END_TEST

START_TEST(the_first_binding_stays)
{
    npyfs_arena *arena = kit_open(0, 0);
    char *stored;
    assert_ok(arena_bind(arena, NULL, &stored));
    ck_assert_ptr_null(stored);
    const char *values[] = {"first", "second", NULL};
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        assert_ok(arena_bind(arena, values[i], &stored));
        ck_assert_str_eq(stored, "first");
        free(stored);
    }
    kit_close(arena);
}
END_TEST

START_TEST(scratch_files_have_no_name)
{
    npyfs_arena *arena = kit_open(0, 0);
    struct stat status;
    int fd = provider_scratch(npyfs_arena_provider(arena));
    assert_ok(file_write(fd, "abc", 3));
    ck_assert(fstat(fd, &status) == 0 && status.st_nlink == 0);
    close(fd);
    kit_close(arena);
}
END_TEST

static const struct {
    const char *damage;
    const char *fault;
} damages[] = {
    {"DELETE FROM space WHERE start = (SELECT min(start) FROM space)", "neither used nor free"},
    {"UPDATE arrays SET start = start - 64 WHERE bytes = 256", "overlap"},
    {"UPDATE arrays SET bytes = 124 WHERE bytes = 128", "found 124 bytes for int32 (32,)"},
    {"UPDATE arrays SET dtype = 'nonsense' WHERE bytes = 256", "run/w.npy: "},
    {"UPDATE arrays SET shape = x'01' WHERE bytes = 128", "w.npy in a snapshot: "},
    {"UPDATE arrays SET start = 1 << 40 WHERE bytes = 256", "run/w.npy: the heap is cut short"},
    {"DELETE FROM arrays WHERE bytes = 256", "run/w.npy: the catalog is damaged: array 0"},
    {"UPDATE entries SET raw_size = 1 WHERE kind = 0", "does not fit its place"},
    {"UPDATE entries SET parent = 99 WHERE kind = 0", "entries from the root"},
    {"UPDATE entries SET id = 1 WHERE kind = 3", "more than 64 deep"},
    {"UPDATE entries SET leaf = x'2e2e' WHERE kind = 3", "impossible file name"},
    {"UPDATE entries SET kind = 9 WHERE kind = 0", "impossible entry"},
    {"UPDATE objects SET refs = 2 WHERE id = 1", "object 1 counts 2 references, but has 1"},
    {"UPDATE objects SET state = 3 WHERE id = 1", "which is free"},
    {"UPDATE objects SET hold = 0", "s.npy has no hold"},
    {"UPDATE totals SET used = used + 1", "bytes used"},
    {"UPDATE totals SET files = 7", "found 2 files, expected 7"},
    {"UPDATE totals SET version = 1", "newer than the last commit"},
    {"DELETE FROM snapshots", "no snapshot sees the old version of w.npy"},
    {"DELETE FROM copies", "the snapshot then has no copy of s.npy"},
    {"DROP TABLE space", "no such table"},
};

static int add_fault(void *text, const char *fault)
{
    text_add_format(text, "%s\n", fault);
    return 0;
}

START_TEST(the_check_says_what_is_wrong_where)
{
    npyfs_arena *arena = kit_open(0, 0);
    assert_ok(kit_put(arena, "run/w", 128, 1));
    npyfs_tensor_release(kit_share(arena, "s", 64));
    assert_ok(npyfs_arena_snapshot(arena, "then"));
    assert_ok(kit_put(arena, "run/w", 256, 2));
    kit_check(arena);

    sqlite3 *db;
    ck_assert_int_eq(sqlite3_open(unit_path("arena/catalog"), &db), SQLITE_OK);
    ck_assert_int_eq(sqlite3_exec(db, damages[_i].damage, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(db);

    struct text faults = {0};
    ck_assert_int_gt(provider_check(npyfs_arena_provider(arena), add_fault, &faults), 0);
    ck_assert_msg(strstr(faults.data, damages[_i].fault), "%s", faults.data);
    text_deinit(&faults);
    npyfs_arena_close(arena);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_test(tests, tensors_outlive_the_handle_and_the_arena_outlives_both);
    tcase_add_loop_test(tests, layouts_come_back_as_they_went_in, 0, 5);
    tcase_add_test(tests, a_versioned_tensor_cannot_be_written);
    tcase_add_test(tests, a_read_only_handle_changes_nothing);
    tcase_add_test(tests, only_a_missing_or_empty_folder_becomes_an_arena);
    tcase_add_test(tests, what_a_killed_maker_left_is_made_again);
    tcase_add_test(tests, processes_may_make_one_arena_at_once);
    tcase_add_test(tests, a_deleted_arena_can_be_read_but_not_changed);
    tcase_add_test(tests, filesystems_that_hosts_share_are_known_by_their_numbers);
    tcase_add_test(tests, the_first_binding_stays);
    tcase_add_test(tests, scratch_files_have_no_name);
    tcase_add_loop_test(tests, the_check_says_what_is_wrong_where, 0, COUNT_OF(damages));
    return "arena";
}
