#include "sources.h"

#include "index/index.h"
#include "index/store.h"
#include "index/watch.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int open_extra(const struct index_item *item, npyfs_tensor **out_tensor)
{
    *out_tensor = new_value(*(const int32_t *)item->extra);
    return 0;
}

static int add(struct index *index, const char *name, size_t name_size, int32_t value)
{
    struct layout layout;
    int rc = layout_init(&layout, dtype_of(DTYPE_INT32), 0, NULL, false);
    struct index_item item = {.name = name,
                              .name_size = name_size,
                              .layout = &layout,
                              .open = open_extra,
                              .extra = &value,
                              .extra_size = sizeof value};
    return rc < 0 ? rc : index_add(index, &item);
}

static void look_now(npyfs_provider *store)
{
    assert_ok(npyfs_provider_notify(store, NPYFS_EVENT_RESUME));
}

static void replace(const char *file, const char *tensors)
{
    assert_ok(rename(write_store("next", tensors), unit_path(file)));
}

START_TEST(an_index_keeps_order_and_implies_folders)
{
    npyfs_provider *store = open_source(write_store("s", "z=1 d/e/b=2 a=3 d/a=4 d=5"));
    ck_assert_str_eq(listed(store, NULL), "z=1 d/e/b=2 a=3 d/a=4 d=5");
    ck_assert_str_eq(listed(store, "d"), "e/b=2 a=4");
    ck_assert_str_eq(listed(store, "none"), "");
    ck_assert_str_eq(scopes_of(store), "d");
    ck_assert_int_eq(npyfs_provider_has_scope(store, "d/e"), 1);
    ck_assert_int_eq(npyfs_provider_has_scope(store, "z"), 0);

    struct entry entry;
    struct content *content;
    assert_ok(provider_stat(store, "d/e", &entry));
    ck_assert(entry.folder && entry.read_only && entry.attributes.mode == 0755);
    assert_ok(provider_stat(store, "d/a.npy", &entry));
    ck_assert(entry.attributes.mode == 0644 && entry.size[NPY_WIDE] == 132 && entry.version == 1);
    assert_fails(provider_stat(store, "z.npy/a", &entry), ENOENT, "z.npy/a");
    assert_fails(provider_open(store, "d", &content), EISDIR, "folder");
    assert_fails(commit_values(store, "z=2"), EROFS, "overlay");
    npyfs_provider_release(store);
}
END_TEST

START_TEST(any_name_is_kept_but_only_once)
{
    struct index *index;
    char long_name[400] = {0}, expected[500];
    memset(long_name, 'n', sizeof long_name - 1);
    assert_ok(index_new(NULL, &index));
    assert_ok(add(index, "", 0, 1));
    assert_ok(add(index, "../a\0b", 6, 2));
    assert_ok(add(index, long_name, strlen(long_name), 3));
    assert_fails(add(index, "../a\0b", 6, 4), EEXIST, "twice");
    snprintf(expected, sizeof expected,
             "=1 ../a\xc0\x80"
             "b=2 %s=3",
             long_name);
    ck_assert_str_eq(listed(index_provider(index), NULL), expected);
    ck_assert_str_eq(scopes_of(index_provider(index)), "..");
    index_release(index);
}
END_TEST

START_TEST(an_index_holds_tensors_up_to_its_limit)
{
    struct index *index;
    char name[32];
    int rc = index_new(NULL, &index), count = 0;
    for (; rc == 0; count++)
        rc = add(index, name, (size_t)sprintf(name, "%d/%d", count / 1000, count), count);
    assert_fails(rc, EFBIG, "limit of 2000000 tensors");
    ck_assert_int_eq(count, INDEX_MAX_TENSORS + 1);
    ck_assert_int_eq(value_of(index_provider(index), "1999/1999999"), 1999999);
    index_release(index);
}
END_TEST

START_TEST(a_sibling_stays_in_its_folder)
{
    struct index *index;
    struct input *list, *part;
    assert_ok(index_new(NULL, &index));
    assert_ok(input_open(write_store("list", "a=1"), &list));
    static const char *const outside[] = {"", "/list", "..", "../list", "a/../../list"};
    for (size_t i = 0; i < COUNT_OF(outside); i++)
        assert_fails(index_open_sibling(index, list, outside[i], &part), EINVAL, "own folder");
    assert_fails(index_open_sibling(index, list, "a..b", &part), ENOENT, "a..b is missing");
    ck_assert(!watch_set_changed(index_watches(index)));
    write_store("a..b", "a=1");
    ck_assert(watch_set_changed(index_watches(index)));
    input_release(list);
    index_release(index);
}
END_TEST

START_TEST(a_replaced_store_is_followed_while_open_tensors_stay)
{
    npyfs_provider *store = open_source(write_store("s", "a=1 b=2")), *frozen;
    struct entry before, after;
    npyfs_tensor *held;
    assert_ok(provider_load(store, "a", &before, &held));
    assert_ok(npyfs_provider_freeze(store, &frozen));

    struct stat status;
    assert_ok(stat(unit_path("s"), &status));
    replace("s", "a=3 c=4");
    assert_ok(utimensat(AT_FDCWD, unit_path("s"),
                        (struct timespec[]){status.st_atim, status.st_mtim}, 0));
    usleep(STORE_LOOK_INTERVAL_MS * 1000 + 50000);
    ck_assert_str_eq(listed(store, NULL), "a=3 c=4");
    assert_ok(provider_stat(store, "a.npy", &after));
    ck_assert(after.version == 2 && after.stamp != before.stamp);
    ck_assert_int_ne(after.attributes.mtime_ns, before.attributes.mtime_ns);
    ck_assert_str_eq(listed(frozen, NULL), "a=1 b=2");
    npyfs_provider_release(frozen);
    npyfs_provider_release(store);
    ck_assert_int_eq(value_in(held), 1);
    npyfs_tensor_release(held);
}
END_TEST

START_TEST(a_rewritten_store_gives_new_content_or_the_reason)
{
    npyfs_provider *store = open_source(write_store("s", "a=1"));
    npyfs_tensor *held, *none;
    int32_t value;
    assert_ok(npyfs_provider_load(store, NULL, "a", &held));
    write_store("s", "b=2 a=3");
    ck_assert_int_eq(value_of(store, "a"), 3);
    assert_fails(npyfs_tensor_read(held, 0, &value, 4), EIO, "rewritten");
    write_bytes("s", "<html>", 6);
    assert_fails(npyfs_provider_load(store, NULL, "a", &none), EIO, "an HTML page");
    write_store("s", "a=4");
    ck_assert_int_eq(value_of(store, "a"), 4);
    npyfs_tensor_release(held);
    npyfs_provider_release(store);
}
END_TEST

static void count_warning(void *context, const char *message)
{
    ck_assert_ptr_nonnull(strstr(message, "an empty file"));
    ++*(int *)context;
}

START_TEST(a_replacement_that_does_not_load_leaves_the_old_content)
{
    int warnings = 0;
    npyfs_options options = {
        .struct_size = sizeof options, .warn = count_warning, .warn_context = &warnings};
    npyfs_provider *store;
    assert_ok(npyfs_provider_open(write_store("s", "a=1"), &options, &store));
    assert_ok(rename(write_bytes("next", "", 0), unit_path("s")));
    look_now(store);
    look_now(store);
    ck_assert_str_eq(listed(store, NULL), "a=1");
    ck_assert_int_eq(warnings, 1);
    replace("s", "b=2");
    look_now(store);
    ck_assert_str_eq(listed(store, NULL), "b=2");
    npyfs_provider_release(store);
}
END_TEST

static atomic_bool stop;

static void *keep_looking(void *store)
{
    while (!stop)
        npyfs_provider_notify(store, NPYFS_EVENT_RESUME);
    return NULL;
}

START_TEST(a_store_works_in_a_child_whatever_other_threads_held)
{
    npyfs_provider *store = open_source(write_store("s", "a=1"));
    pthread_t thread;
    assert_ok(pthread_create(&thread, NULL, keep_looking, store));
    for (int i = 0; i < 30; i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(20);
            _exit(npyfs_provider_notify(store, NPYFS_EVENT_RESUME) != 0);
        }
        int status;
        ck_assert_int_eq(waitpid(child, &status, 0), child);
        ck_assert_int_eq(status, 0);
    }
    stop = true;
    pthread_join(thread, NULL);
    npyfs_provider_release(store);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_test(tests, an_index_keeps_order_and_implies_folders);
    tcase_add_test(tests, any_name_is_kept_but_only_once);
    tcase_add_test(tests, an_index_holds_tensors_up_to_its_limit);
    tcase_add_test(tests, a_sibling_stays_in_its_folder);
    tcase_add_test(tests, a_replaced_store_is_followed_while_open_tensors_stay);
    tcase_add_test(tests, a_rewritten_store_gives_new_content_or_the_reason);
    tcase_add_test(tests, a_replacement_that_does_not_load_leaves_the_old_content);
    tcase_add_test(tests, a_store_works_in_a_child_whatever_other_threads_held);
    return "index";
}
