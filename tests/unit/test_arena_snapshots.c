/* Snapshots, freezes and shared tensors. */
#include "arena/handle.h"
#include "arena/snapshot.h"
#include "arena_fixture.h"

#include <jansson.h>
#include <stdlib.h>

struct account {
    npyfs_provider *provider;
    struct text text;
};

static int describe_entry(void *context, const char *path, const char *name,
                          const struct entry *entry)
{
    (void)name;
    struct account *account = context;
    text_add_format(&account->text, "%s v%d %o:", path, (int)entry->version,
                    entry->attributes.mode);
    struct content *content = NULL;
    if (!entry->folder)
        assert_ok(provider_open(account->provider, path, &content));
    for (uint64_t i = 0; content && i < entry->array_count; i++) {
        npyfs_tensor *tensor;
        assert_ok(content->ops->array(content, i, &tensor));
        text_add_format(&account->text, " %d", kit_value(tensor));
        npyfs_tensor_release(tensor);
    }
    text_add_string(&account->text, "\n");
    content_release(content);
    return 0;
}

/* All that a provider shows, for free(). */
static char *describe(npyfs_provider *state)
{
    struct account account = {state, {0}};
    char *text;
    assert_ok(provider_list(state, "", true, describe_entry, &account));
    assert_ok(text_finish(&account.text, &text));
    return text;
}

static void change_something(uint64_t *seed, int32_t value)
{
    static const char *const names[] = {"a", "b", "d/a", "d/b", "e/a"};
    static const char *const paths[] = {"a.npy", "b.npy", "d/a.npy", "d/b.npy", "d", "e"};
    static const enum change_kind kinds[] = {CHANGE_PUT, CHANGE_APPEND, CHANGE_RENAME,
                                             CHANGE_REMOVE_FILE, CHANGE_SET_ATTRIBUTES};
    npyfs_tensor *tensor = kit_tensor(64, value), *shared;
    struct change change = {kinds[unit_random(seed, COUNT_OF(kinds))], CHANGE_PARENTS,
                            .tensors = &tensor, .tensor_count = 1, .set = SET_MODE};
    change.path = paths[unit_random(seed, COUNT_OF(paths))];
    change.target = paths[unit_random(seed, COUNT_OF(paths))];
    change.attributes.mode = (uint32_t)value % 0777;
    int rc = provider_commit(provider, &change, 1, NULL);
    ck_assert_msg(rc != -EIO, "%s", npyfs_last_error());
    const char *name = names[unit_random(seed, COUNT_OF(names))];
    if (value % 8 == 0 &&
        npyfs_arena_share(arena, name, "int32", 1, &(int64_t){16}, &shared) == 0) {
        kit_fill(shared, -value);
        npyfs_tensor_release(shared);
    }
    npyfs_tensor_release(tensor);
}

struct kept {
    char *expected; /* NULL while there is none */
    npyfs_provider *frozen;
};

static void keep_or_drop(struct kept *kept, const char *name, bool named)
{
    if (!kept->expected) {
        kept->expected = describe(provider);
        assert_ok(named ? npyfs_arena_snapshot(arena, name)
                        : npyfs_provider_freeze(provider, &kept->frozen));
        return;
    }
    if (named) {
        assert_ok(npyfs_arena_snapshot_open(arena, name, &kept->frozen));
        assert_ok(npyfs_arena_snapshot_drop(arena, name));
    }
    char *found = describe(kept->frozen);
    ck_assert_str_eq(found, kept->expected);
    free(found);
    free(kept->expected);
    npyfs_provider_release(kept->frozen);
    *kept = (struct kept){0};
}

static int count_arrays(void *count, const char *path, const char *name, const struct entry *entry)
{
    (void)path;
    (void)name;
    *(uint64_t *)count += entry->array_count;
    return 0;
}

START_TEST(snapshots_keep_their_state_through_random_changes)
{
    static const char *const names[] = {"0", "1", "2", "3", "4", "5"};
    struct kept kept[COUNT_OF(names)] = {0};
    uint64_t seed = (uint64_t)_i;
    for (int32_t step = 1; step < 1000; step++) {
        size_t i = unit_random(&seed, 3 * COUNT_OF(names));
        if (i < COUNT_OF(names))
            keep_or_drop(&kept[i], names[i], i % 2);
        else
            change_something(&seed, step);
        if (step % 25 == 0)
            kit_check(arena);
    }
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (kept[i].expected)
            keep_or_drop(&kept[i], names[i], i % 2);

    uint64_t arrays = 0;
    assert_ok(provider_list(provider, "", true, count_arrays, &arrays));
    ck_assert_uint_eq(kit_used(arena), arrays * 64);
}
END_TEST

static int add_name(void *text, const char *name)
{
    text_add_format(text, "%s ", name);
    return 0;
}

static int note_stamp(void *stamp, const char *path, const char *name, const struct entry *entry)
{
    (void)name;
    ck_assert(strcmp(path, "b") == 0 && entry->folder && entry->read_only);
    *(uint64_t *)stamp = entry->stamp;
    return 0;
}

START_TEST(snapshots_have_names)
{
    npyfs_provider *frozen;
    struct text names = {0};
    uint64_t first = 0, second = 0;
    assert_ok(npyfs_arena_snapshot(arena, "b"));
    assert_ok(npyfs_arena_snapshot(arena, "a"));
    assert_ok(npyfs_provider_freeze(provider, &frozen));
    assert_ok(npyfs_arena_snapshot_list(arena, add_name, &names));
    ck_assert_str_eq(names.data, "b a ");
    assert_fails(provider_writable(frozen, ""), EROFS, "read-only");
    npyfs_provider_release(frozen);
    text_deinit(&names);

    assert_fails(npyfs_arena_snapshot(arena, "a"), EEXIST, "a exists");
    assert_fails(npyfs_arena_snapshot(arena, "a/b"), EINVAL, "file name");
    assert_fails(npyfs_arena_snapshot(arena, ".."), EINVAL, "file name");
    assert_fails(npyfs_arena_snapshot_open(arena, "c", &frozen), ENOENT, "no snapshot c");
    assert_fails(npyfs_arena_snapshot_drop(arena, "c"), ENOENT, "no snapshot c");

    assert_ok(provider_snapshot_list(provider, "b", note_stamp, &first));
    assert_ok(npyfs_arena_snapshot_drop(arena, "b"));
    assert_ok(provider_snapshot_list(provider, "b", note_stamp, &second));
    ck_assert_uint_eq(second, 0);
    assert_ok(npyfs_arena_snapshot(arena, "b"));
    assert_ok(provider_snapshot_list(provider, "b", note_stamp, &second));
    ck_assert(first != 0 && second > first);
}
END_TEST

START_TEST(a_snapshot_copies_shared_tensors_and_no_others)
{
    npyfs_tensor *shared = kit_share(arena, "s", 2 * MIB), *copy;
    npyfs_provider *frozen;
    assert_ok(kit_put(arena, "v", MIB, 1));
    kit_fill(shared, 5);
    assert_ok(npyfs_arena_snapshot(arena, "then"));
    ck_assert_uint_eq(kit_used(arena), 5 * MIB);
    kit_fill(shared, 6);
    npyfs_tensor_release(shared);
    assert_ok(npyfs_arena_remove(arena, "s"));
    ck_assert_uint_eq(kit_used(arena), 3 * MIB);

    assert_ok(npyfs_arena_snapshot_open(arena, "then", &frozen));
    assert_ok(npyfs_arena_snapshot_drop(arena, "then"));
    assert_ok(npyfs_provider_load(frozen, NULL, "s", &copy));
    npyfs_provider_release(frozen);
    assert_ok(kit_put(arena, "v", 2 * MIB, 2));
    ck_assert(kit_value(copy) == 5 && npyfs_tensor_flags(copy) == 0);
    npyfs_tensor_release(copy);
    ck_assert_uint_eq(kit_used(arena), 2 * MIB);
}
END_TEST

START_TEST(a_snapshot_can_hold_what_the_present_never_shows)
{
    npyfs_tensor *shared = kit_share(arena, "run/shared", 64), *own = kit_tensor(100 * KIB, 9);
    npyfs_tensor_release(kit_share(arena, "other", 64));
    kit_fill(shared, 1);
    assert_ok(kit_put(arena, "run/x", 64, 2));
    assert_ok(kit_put(arena, "gone/y", 64, 3));
    assert_ok(npyfs_arena_snapshot(arena, "earlier"));
    char *before = describe(provider);
    struct entry x = kit_stat(arena, "run/x.npy");

    struct change changes[] = {
        {CHANGE_PUT, CHANGE_PARENTS, "run/shared.npy", .tensors = &own, .tensor_count = 1},
        {CHANGE_PUT, CHANGE_PARENTS, "run/x.npy", .tensors = &own, .tensor_count = 1},
        {CHANGE_PUT, CHANGE_PARENTS, "run/new/z.npy", .tensors = &own, .tensor_count = 1},
        {CHANGE_REMOVE_FILE, CHANGE_PARENTS, .path = "gone/y.npy"},
        {CHANGE_METADATA, .path = "", .metadata = json_pack("{s[i]}", "step", 7)},
    };
    assert_ok(arena_snapshot_with(&arena->present.provider, "own", changes, COUNT_OF(changes)));
    assert_fails(arena_snapshot_with(&arena->present.provider, "own", changes, COUNT_OF(changes)),
                 EEXIST, "own");
    kit_check(arena);
    char *after = describe(provider), *metadata;
    ck_assert_str_eq(after, before);
    ck_assert(kit_stat(arena, "run/x.npy").version == x.version && kit_value(shared) == 1);
    assert_ok(npyfs_provider_metadata(provider, &metadata));
    ck_assert_str_eq(metadata, "{}");
    free(metadata);

    npyfs_provider *snapshot;
    assert_ok(npyfs_arena_snapshot_open(arena, "own", &snapshot));
    ck_assert_str_eq(kit_tree(snapshot),
                     "other.npy run/ run/new/ run/new/z.npy run/shared.npy run/x.npy ");
    ck_assert(kit_load(snapshot, "run/shared") == 9 && kit_load(snapshot, "run/x") == 9);
    assert_ok(npyfs_provider_metadata(snapshot, &metadata));
    ck_assert_str_eq(metadata, "{\"step\": 7}");
    npyfs_provider_release(snapshot);
    assert_ok(npyfs_arena_snapshot_open(arena, "earlier", &snapshot));
    ck_assert(kit_load(snapshot, "run/shared") == 1 && kit_load(snapshot, "gone/y") == 3);
    npyfs_provider_release(snapshot);

    assert_ok(npyfs_arena_snapshot_drop(arena, "own"));
    assert_ok(npyfs_arena_snapshot_drop(arena, "earlier"));
    ck_assert_uint_eq(kit_used(arena), 256);
    json_decref(changes[4].metadata);
    free(metadata);
    free(after);
    free(before);
    npyfs_tensor_release(own);
    npyfs_tensor_release(shared);
}
END_TEST

START_TEST(a_snapshot_does_not_copy_a_shared_tensor_while_a_commit_fills_it)
{
    npyfs_tensor *shared = kit_share(arena, "s", MIB);
    npyfs_arena *filler = kit_open(0, 0);
    assert_ok(gate_enter(&filler->gates[GATE_FILL], 1000));
    memset(shared->data, 1, MIB / 2);
    arena->timeout_ms = 20;
    assert_fails(npyfs_arena_snapshot(arena, "then"), ETIMEDOUT, "is writing");

    kit_fill(shared, 5);
    gate_leave(&filler->gates[GATE_FILL]);
    assert_ok(npyfs_arena_snapshot(arena, "then"));
    assert_ok(kit_put(filler, "s", MIB, 6));
    npyfs_provider *frozen;
    assert_ok(npyfs_arena_snapshot_open(arena, "then", &frozen));
    ck_assert_int_eq(kit_load(frozen, "s"), 5);
    npyfs_provider_release(frozen);
    npyfs_tensor_release(shared);
    kit_close(filler);
}
END_TEST

START_TEST(a_snapshot_with_no_room_for_its_copies_says_so_and_leaves_nothing)
{
    npyfs_arena *small = kit_open(0, 3 * MIB);
    npyfs_tensor *shared = kit_share(small, "s", 2 * MIB);
    assert_fails(npyfs_arena_snapshot(small, "then"), ENOSPC, "cannot copy the shared tensors");
    ck_assert_uint_eq(kit_used(small), 2 * MIB);
    ck_assert(!leases_gate_is_locked(small->leases.fd, GATE_FILL));
    npyfs_tensor_release(shared);
    kit_close(small);
}
END_TEST

START_TEST(a_freeze_needs_no_write_access_and_dies_with_its_process)
{
    assert_ok(kit_put(arena, "x", MIB, 1));
    struct child child = kit_fork();
    if (child.pid == 0) {
        npyfs_provider *frozen;
        assert_ok(npyfs_provider_freeze(npyfs_arena_provider(kit_open(NPYFS_OPEN_READ_ONLY, 0)),
                                        &frozen));
        kit_signal(child);
        kit_await(child);
        ck_assert_int_eq(kit_load(frozen, "x"), 1);
        kit_signal(child);
        kit_await(child);
    }
    kit_await(child);
    assert_ok(kit_put(arena, "x", MIB, 2));
    ck_assert_uint_eq(kit_used(arena), 2 * MIB);
    kit_signal(child);
    kit_await(child);
    kit_kill(child);
    ck_assert_uint_eq(kit_used(arena), MIB);
}
END_TEST

START_TEST(sharing_starts_at_zero_or_keeps_the_values)
{
    npyfs_tensor *old, *tensor;
    assert_ok(kit_put(arena, "dirt", MIB, 9));
    assert_ok(npyfs_arena_remove(arena, "dirt"));
    npyfs_tensor *fresh = kit_share(arena, "fresh", MIB);
    ck_assert_int_eq(kit_value(fresh), 0);
    ck_assert_uint_eq(npyfs_tensor_flags(fresh), NPYFS_TENSOR_SHARED | NPYFS_TENSOR_WRITABLE);

    assert_ok(kit_put(arena, "x", 64, 3));
    assert_ok(npyfs_arena_get(arena, "x", &old));
    assert_fails(npyfs_arena_share(arena, "x", "float32", 1, &(int64_t){16}, &tensor), EINVAL,
                 "found int32 (16,), expected float32 (16,)");
    npyfs_tensor *first = kit_share(arena, "x", 64), *second = kit_share(arena, "x", 64);
    ck_assert(first->data == second->data && kit_value(first) == 3);
    assert_fails(npyfs_arena_share(arena, "x", "int32", 0, NULL, &tensor), EINVAL, "int32 ()");
    kit_fill(first, 4);
    ck_assert(kit_get(arena, "x") == 4 && kit_value(old) == 3);

    struct entry before = kit_stat(arena, "x.npy");
    assert_ok(kit_change(arena, CHANGE_TOUCH, .path = "x.npy"));
    struct entry after = kit_stat(arena, "x.npy");
    ck_assert(after.shared && after.stamp == before.stamp && after.version > before.version);
    ck_assert_int_gt(kit_stat(arena, "x.npy").attributes.mtime_ns, after.attributes.mtime_ns);
    npyfs_tensor *all[] = {fresh, old, first, second};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        npyfs_tensor_release(all[i]);
}
END_TEST

START_TEST(a_job_keeps_its_shared_tensor_in_place_and_a_viewer_does_not)
{
    struct child job = kit_fork();
    if (job.pid == 0) {
        kit_share(arena, "in/put/x", 64);
        kit_signal(job);
        kit_await(job);
    }
    kit_await(job);
    npyfs_tensor *viewed;
    assert_ok(npyfs_arena_get(arena, "in/put/x", &viewed));
    assert_ok(kit_put(arena, "y", 64, 1));
    assert_fails(npyfs_arena_remove(arena, "in/put/x"), EBUSY, "job holds");
    assert_fails(kit_change(arena, CHANGE_RENAME, .path = "in/put/x.npy", .target = "z.npy"), EBUSY,
                 "job holds");
    assert_fails(kit_change(arena, CHANGE_RENAME, .path = "in", .target = "out"), EBUSY,
                 "in/put/x.npy");
    assert_fails(kit_change(arena, CHANGE_RENAME, CHANGE_EXCHANGE, .path = "y.npy", .target = "in"),
                 EBUSY, "holds");
    kit_kill(job);
    assert_ok(kit_change(arena, CHANGE_RENAME, .path = "in", .target = "out"));
    assert_ok(npyfs_arena_remove(arena, "out/put/x"));
    npyfs_tensor_release(viewed);
}
END_TEST

START_TEST(saving_over_a_shared_tensor_fills_its_memory)
{
    npyfs_tensor *shared;
    assert_ok(npyfs_arena_share(arena, "x", "int16", 2, (int64_t[]){2, 2}, &shared));
    uint8_t swapped[] = {0, 1, 0, 3, 0, 2, 0, 4};
    npyfs_array array = {">i2", 2, (int64_t[]){2, 2}, (int64_t[]){2, 4}, swapped};
    uint64_t version;
    assert_ok(npyfs_arena_put(arena, "x", &array, &version));
    ck_assert(memcmp(shared->data, (int16_t[]){1, 2, 3, 4}, 8) == 0);
    ck_assert_uint_eq(kit_stat(arena, "x.npy").version, version);

    /* Its own memory, transposed. */
    array = (npyfs_array){"int16", 2, array.shape, array.strides, shared->data};
    assert_ok(npyfs_arena_put(arena, "x", &array, NULL));
    ck_assert(memcmp(shared->data, (int16_t[]){1, 3, 2, 4}, 8) == 0);
    npyfs_tensor_release(shared);
}
END_TEST

START_TEST(shared_memory_is_untouched_unless_the_whole_commit_passes)
{
    uint64_t bytes = _i ? MIB : 64;
    npyfs_tensor *shared = kit_share(arena, "x", bytes), *five = kit_tensor(bytes, 5);
    npyfs_tensor *pair[] = {five, five};
    struct change changes[] = {
        {CHANGE_PUT, .path = "new", .tensors = pair, .tensor_count = 1},
        {CHANGE_RENAME, .path = "new", .target = "x.npy"},
        {CHANGE_REMOVE_FILE, .path = "missing"},
    };
    assert_fails(provider_commit(provider, changes, 3, NULL), ENOENT, "missing");
    assert_fails(kit_put(arena, "x", 8, 1), EINVAL, "found int32 (2,), expected int32 (");
    assert_fails(kit_change(arena, CHANGE_PUT, .path = "x.npy"), EINVAL, "found 0 arrays");
    assert_fails(kit_change(arena, CHANGE_PUT, .path = "x.npy", .tensors = pair, .tensor_count = 2),
                 EINVAL, "found 2 arrays");
    assert_fails(
        kit_change(arena, CHANGE_APPEND, .path = "x.npy", .tensors = pair, .tensor_count = 1),
        EINVAL, "shared");
    ck_assert_int_eq(kit_value(shared), 0);

    assert_ok(provider_commit(provider, changes, 2, NULL));
    ck_assert(kit_value(shared) == 5 && changes[1].result.shared);
    assert_ok(kit_put(arena, "y", bytes, 6));
    assert_ok(kit_change(arena, CHANGE_RENAME, .path = "y.npy", .target = "x.npy"));
    ck_assert_int_eq(kit_value(shared), 6);
    ck_assert_str_eq(kit_tree(provider), "x.npy ");
    ck_assert_uint_eq(kit_used(arena), bytes);
    npyfs_tensor_release(shared);
    npyfs_tensor_release(five);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    use_arena_fixture(tests);
    tcase_add_loop_test(tests, snapshots_keep_their_state_through_random_changes, 0, 4);
    tcase_add_test(tests, snapshots_have_names);
    tcase_add_test(tests, a_snapshot_copies_shared_tensors_and_no_others);
    tcase_add_test(tests, a_snapshot_can_hold_what_the_present_never_shows);
    tcase_add_test(tests, a_snapshot_does_not_copy_a_shared_tensor_while_a_commit_fills_it);
    tcase_add_test(tests, a_snapshot_with_no_room_for_its_copies_says_so_and_leaves_nothing);
    tcase_add_test(tests, a_freeze_needs_no_write_access_and_dies_with_its_process);
    tcase_add_test(tests, sharing_starts_at_zero_or_keeps_the_values);
    tcase_add_test(tests, a_job_keeps_its_shared_tensor_in_place_and_a_viewer_does_not);
    tcase_add_test(tests, saving_over_a_shared_tensor_fills_its_memory);
    tcase_add_loop_test(tests, shared_memory_is_untouched_unless_the_whole_commit_passes, 0, 2);
    return "arena snapshots";
}
