#include "sources.h"

#include "arena/arena.h"
#include "compose/overlay.h"
#include "source/recipe.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static int try_overlay(const char *store, const char *folder, npyfs_provider **out_overlay)
{
    npyfs_options options = {.struct_size = sizeof options, .overlay = unit_path(folder)};
    return npyfs_provider_open(unit_path(store), &options, out_overlay);
}

static npyfs_provider *open_overlay(const char *store, const char *folder)
{
    npyfs_provider *overlay;
    assert_ok(try_overlay(store, folder, &overlay));
    return overlay;
}

static int expect_fault(void *words, const char *fault)
{
    ck_assert_msg(words && strstr(fault, words), "%s", fault);
    return 0;
}

START_TEST(changes_persist_and_keep_the_stores_order)
{
    write_store("store", "z=1 d/a=2 b=3 c=4");
    npyfs_provider *overlay = open_overlay("store", "edits"), *snapshot;
    assert_ok(commit_values(overlay, "new=5 z=6 b"));
    assert_ok(provider_snapshot_make(overlay, "s"));
    assert_ok(npyfs_provider_write(overlay, NULL, "c", 1, "\1", 1));
    assert_ok(change_one(overlay, CHANGE_RENAME, "d", "e"));
    npyfs_provider_release(overlay);

    overlay = open_source(unit_path("edits"));
    ck_assert_str_eq(listed(overlay, "e"), "a=2");
    ck_assert_str_eq(sorted(overlay, NULL), "c=260 e/a=2 new=5 z=6");
    assert_ok(provider_snapshot_open(overlay, "s", &snapshot));
    ck_assert_str_eq(listed(snapshot, NULL), "z=6 d/a=2 c=4 new=5");
    ck_assert_str_eq(scopes_of(overlay), "e");
    ck_assert_int_eq(change_one(overlay, CHANGE_REMOVE_FILE, OVERLAY_MARKS "/b.npy", NULL), -EROFS);
    npyfs_provider_release(snapshot);
    npyfs_provider_release(overlay);
}
END_TEST

START_TEST(a_stamp_outlasts_a_rename_and_guards_a_put)
{
    write_store("store", "a=1 b=2");
    npyfs_provider *overlay = open_overlay("store", "edits");
    struct entry a, b;
    assert_ok(provider_stat(overlay, "a.npy", &a));
    assert_ok(provider_stat(overlay, "b.npy", &b));
    ck_assert(!a.read_only && a.attributes.mode == 0644);
    struct change move = {.kind = CHANGE_RENAME, .path = "a.npy", .target = "b.npy"};
    assert_ok(provider_commit(overlay, &move, 1, NULL));
    ck_assert(move.result.stamp == a.stamp && move.result.size[NPY_RAW] == a.size[NPY_RAW]);

    npyfs_tensor *tensor = new_value(3);
    struct change put = {
        .kind = CHANGE_PUT, .path = "b.npy", .tensors = &tensor, .tensor_count = 1};
    put.expected_stamp = b.stamp;
    ck_assert_int_eq(provider_commit(overlay, &put, 1, NULL), -ESTALE);
    put.expected_stamp = a.stamp;
    assert_ok(provider_commit(overlay, &put, 1, NULL));
    ck_assert_int_eq(provider_commit(overlay, &put, 1, NULL), -ESTALE);
    ck_assert_uint_gt(put.result.version, b.version);
    npyfs_tensor_release(tensor);
    npyfs_provider_release(overlay);
}
END_TEST

START_TEST(an_overlay_knows_its_store_wherever_that_is)
{
    npyfs_provider *overlay;
    npyfs_arena *arena;
    write_store("store", "a=1 b=2");
    write_store("tuned", "a=1 b=3");
    npyfs_provider_release(open_overlay("store", "edits"));
    assert_ok(rename(unit_path("store"), unit_path("moved")));
    npyfs_provider_release(open_overlay("moved", "edits"));
    assert_fails(try_overlay("tuned", "edits", &overlay), EINVAL, "belongs to another store");
    assert_fails(npyfs_arena_open(unit_path("edits"), NULL, &arena), EINVAL, "is the overlay of");
    assert_fails(npyfs_provider_open(unit_path("edits"), NULL, &overlay), ENOENT, "-o overlay=");

    npyfs_provider *plain = open_new_arena("plain");
    assert_ok(commit_values(plain, "mine=1"));
    assert_fails(try_overlay("moved", "plain", &overlay), EINVAL, "tensors of its own");
    assert_fails(try_overlay("plain", "other", &overlay), EINVAL, "stores only");
    npyfs_provider_release(plain);
}
END_TEST

/* Overlays outlive versions of the library, so these bytes can never change. */
START_TEST(the_disk_format_is_the_documented_one)
{
    write_store("store", "a=1 d/b=2");
    npyfs_provider *overlay = open_overlay("store", "edits");
    assert_ok(change_one(overlay, CHANGE_RENAME, "d/b.npy", "c.npy"));
    npyfs_provider_release(overlay);

    npyfs_options options;
    npyfs_arena *arena;
    char *binding, expected[600], target[7];
    assert_ok(options_read(NULL, &options));
    assert_ok(arena_open(unit_path("edits"), &options, &arena));
    assert_ok(arena_bind(arena, NULL, &binding));
    snprintf(expected, sizeof expected, "1b93e285e4a53cc6\nnpyfs recipe 1\nstore=%s\nscope=\n",
             unit_path("store"));
    ck_assert_str_eq(binding, expected);
    free(binding);

    struct entry entry;
    npyfs_provider *inside = npyfs_arena_provider(arena);
    assert_ok(provider_stat(inside, "%%taken/d/b.npy", &entry));
    assert_ok(provider_stat(inside, "c.npy", &entry));
    ck_assert_uint_eq(entry.attributes.tag, 1);
    assert_ok(npyfs_provider_read(inside, NULL, "c", 0, target, sizeof target));
    ck_assert_mem_eq(target, "d/b.npy", sizeof target);

    assert_ok(commit_values(inside, "a=3"));
    npyfs_arena_close(arena);
    overlay = open_overlay("store", "edits");
    ck_assert_int_eq(provider_check(overlay, expect_fault, "a.npy hides"), 1);
    npyfs_provider_release(overlay);
}
END_TEST

START_TEST(stores_beside_an_arena_share_one_overlay)
{
    struct recipe_store stores[] = {{"m", write_store("1", "a=1")}, {"n", write_store("2", "b=2")}};
    struct recipe recipe = {
        .arena = unit_path("arena"), .stores = stores, .store_count = 2, .overlay = unit_path("o")};
    npyfs_provider *all, *snapshot;
    assert_ok(recipe_open(&recipe, NULL, &all));
    assert_ok(commit_values(all, "top=3"));
    assert_ok(change_one(all, CHANGE_RENAME, "m/a.npy", "n/a.npy"));
    ck_assert_int_eq(change_one(all, CHANGE_RENAME, "top.npy", "n/top.npy"), -EXDEV);
    ck_assert_int_eq(change_one(all, CHANGE_REMOVE_FOLDER, "m", NULL), -EBUSY);
    assert_ok(provider_snapshot_make(all, "s"));
    assert_ok(commit_values(all, "n/b=4"));
    assert_ok(provider_snapshot_open(all, "s", &snapshot));
    ck_assert_str_eq(sorted(snapshot, NULL), "n/a=1 n/b=2 top=3");
    npyfs_provider_release(snapshot);
    npyfs_provider_release(all);
}
END_TEST

#define RACED_NAMES 40

struct racer {
    pthread_t thread;
    npyfs_provider *overlay;
    uint64_t byte;
};

static void *set_byte_of_each(void *argument)
{
    const struct racer *racer = argument;
    for (int i = 0; i < RACED_NAMES; i++) {
        char name[32];
        snprintf(name, sizeof name, "%d/x", i);
        assert_ok(npyfs_provider_write(racer->overlay, NULL, name, racer->byte, "\1", 1));
    }
    return NULL;
}

START_TEST(writers_that_take_one_entry_at_once_both_count)
{
    struct text tensors = {0};
    for (int i = 0; i < RACED_NAMES; i++)
        text_add_format(&tensors, "%s%d/x=0", i ? " " : "", i);
    write_store("store", tensors.data);
    text_deinit(&tensors);
    struct racer racers[2];
    for (size_t i = 0; i < 2; i++)
        racers[i] = (struct racer){.overlay = open_overlay("store", "edits"), .byte = i};
    for (size_t i = 0; i < 2; i++)
        assert_ok(pthread_create(&racers[i].thread, NULL, set_byte_of_each, &racers[i]));
    for (size_t i = 0; i < 2; i++)
        pthread_join(racers[i].thread, NULL);
    int count = 0;
    for (const char *at = listed(racers[0].overlay, NULL); (at = strstr(at, "=257")); at++)
        count++;
    ck_assert_int_eq(count, RACED_NAMES);
    for (size_t i = 0; i < 2; i++)
        npyfs_provider_release(racers[i].overlay);
}
END_TEST

/* The model of an overlay is a plain arena that began with the store's tensors. */
#define MODEL_TENSORS "a=1 b=2 d/a=3 d/b=4 d/e/a=5 e/a=6 e/d/b=7"

static const char *const model_folders[] = {"d", "e", "d/e", "e/d", "f", "d/f"};

struct survey {
    npyfs_provider *provider;
    char lines[256][128];
    size_t count;
};

static int survey_entry(void *context, const char *path, const char *name,
                        const struct entry *entry)
{
    (void)name;
    struct survey *survey = context;
    struct entry stated = {0};
    struct content *content = NULL;
    if (survey->count == COUNT_OF(survey->lines) ||
        provider_stat(survey->provider, path, &stated) < 0 || stated.stamp != entry->stamp ||
        (!entry->folder && provider_open(survey->provider, path, &content) < 0))
        ck_abort_msg("%s is listed, but: %s", path, npyfs_last_error());
    int32_t digest = 0;
    for (uint64_t i = 0; content && i < content->entry.array_count; i++) {
        npyfs_tensor *tensor;
        assert_ok(content->ops->array(content, i, &tensor));
        digest = (digest * 31 + value_in(tensor)) % 1000003;
        npyfs_tensor_release(tensor);
    }
    content_release(content);
    snprintf(survey->lines[survey->count++], sizeof survey->lines[0], "%s %d %o %" PRIu64 " %d",
             path, entry->folder, entry->attributes.mode, entry->size[NPY_WIDE], digest);
    return 0;
}

static int compare_lines(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void assert_alike(npyfs_provider *overlay, npyfs_provider *model, const char *folder,
                         bool deep)
{
    static struct survey surveys[2];
    int results[2];
    for (size_t i = 0; i < 2; i++) {
        struct survey *survey = &surveys[i];
        survey->provider = i ? model : overlay;
        survey->count = 0;
        results[i] = provider_list(survey->provider, folder, deep, survey_entry, survey);
        qsort(survey->lines, survey->count, sizeof survey->lines[0], compare_lines);
    }
    ck_assert_int_eq(results[0], results[1]);
    ck_assert_uint_eq(surveys[0].count, surveys[1].count);
    for (size_t i = 0; i < surveys[0].count; i++)
        ck_assert_str_eq(surveys[0].lines[i], surveys[1].lines[i]);
}

static void pick_path(uint64_t *seed, bool folder, char path[32])
{
    static const char *const leaves[] = {"a.npy", "b.npy", "tmp"};
    uint64_t parent = unit_random(seed, COUNT_OF(model_folders) + !folder);
    if (folder)
        snprintf(path, 32, "%s", model_folders[parent]);
    else if (parent == COUNT_OF(model_folders))
        snprintf(path, 32, "%s", leaves[unit_random(seed, 3)]);
    else
        snprintf(path, 32, "%s/%s", model_folders[parent], leaves[unit_random(seed, 3)]);
}

static struct change pick_change(uint64_t *seed, char paths[2][32], npyfs_tensor *const *tensor)
{
    static const enum change_kind kinds[] = {
        CHANGE_PUT,         CHANGE_APPEND, CHANGE_SET_ATTRIBUTES, CHANGE_MAKE_FOLDER,
        CHANGE_REMOVE_FILE, CHANGE_RENAME, CHANGE_RENAME,         CHANGE_REMOVE_FOLDER};
    struct change change = {.kind = kinds[unit_random(seed, COUNT_OF(kinds))], .path = paths[0]};
    bool folder = change.kind == CHANGE_MAKE_FOLDER || change.kind == CHANGE_REMOVE_FOLDER ||
                  unit_random(seed, change.kind == CHANGE_RENAME ? 2 : 8) == 0;
    pick_path(seed, folder, paths[0]);
    pick_path(seed, folder != (unit_random(seed, 10) == 0), paths[1]);
    uint64_t dice = unit_random(seed, 6);
    if (change.kind == CHANGE_RENAME) {
        change.target = paths[1];
        change.flags = dice == 0 ? CHANGE_EXCHANGE : dice == 1 ? CHANGE_EXCLUSIVE : 0;
    } else if (change.kind == CHANGE_PUT || change.kind == CHANGE_APPEND) {
        change.tensors = tensor;
        change.tensor_count = 1;
        change.flags = dice == 0 ? CHANGE_EXCLUSIVE : dice < 3 ? CHANGE_PARENTS : 0;
    } else if (change.kind == CHANGE_SET_ATTRIBUTES) {
        change.set = SET_MODE;
        change.attributes.mode = 0700 | (uint32_t)dice;
    } else {
        change.flags = dice < 2 ? CHANGE_LENIENT : 0;
    }
    return change;
}

/* Returns whether the commit was made. */
static bool change_both(uint64_t *seed, npyfs_provider *overlay, npyfs_provider *model)
{
    npyfs_tensor *tensor = new_value((int32_t)unit_random(seed, 1000));
    struct change changes[3];
    char paths[3][2][32];
    size_t count = unit_random(seed, 3) ? 1 : 2 + unit_random(seed, 2);
    for (size_t i = 0; i < count; i++)
        changes[i] = pick_change(seed, paths[i], &tensor);
    int rc = provider_commit(overlay, changes, count, NULL);
    if (rc != -ENOTSUP)
        ck_assert_msg(rc == provider_commit(model, changes, count, NULL), "%d from kind %d at %s",
                      rc, changes[0].kind, changes[0].path);
    npyfs_tensor_release(tensor);
    return rc == 0;
}

START_TEST(random_changes_match_the_model)
{
    write_store("store", MODEL_TENSORS);
    int commits = 0, runs = getenv("NPYFS_SOAK") ? 600 : 25;
    for (int run = 0; run < runs; run++) {
        uint64_t seed = (uint64_t)run;
        npyfs_provider *model = open_new_arena("model"), *overlay = open_overlay("store", "edits");
        for (size_t i = 0; i < 4; i++)
            assert_ok(change_one(model, CHANGE_MAKE_FOLDER, model_folders[i], NULL));
        assert_ok(commit_values(model, MODEL_TENSORS));
        for (int step = 0; step < 40; step++) {
            commits += change_both(&seed, overlay, model);
            if (unit_random(&seed, 20) == 0) {
                npyfs_provider_release(overlay);
                overlay = open_overlay("store", "edits");
            }
            assert_alike(overlay, model, "", true);
            assert_alike(overlay, model, model_folders[step % 6], step % 4 == 0);
        }
        assert_ok(provider_check(overlay, expect_fault, NULL));
        npyfs_provider_release(overlay);
        npyfs_provider_release(model);
        assert_ok(arena_delete(unit_path("edits")));
        assert_ok(arena_delete(unit_path("model")));
    }
    ck_assert_int_gt(commits, runs * 5);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_test(tests, changes_persist_and_keep_the_stores_order);
    tcase_add_test(tests, a_stamp_outlasts_a_rename_and_guards_a_put);
    tcase_add_test(tests, an_overlay_knows_its_store_wherever_that_is);
    tcase_add_test(tests, the_disk_format_is_the_documented_one);
    tcase_add_test(tests, stores_beside_an_arena_share_one_overlay);
    tcase_add_test(tests, writers_that_take_one_entry_at_once_both_count);
    tcase_add_test(tests, random_changes_match_the_model);
    return "overlay";
}
