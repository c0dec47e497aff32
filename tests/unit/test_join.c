/* Joins, recipes, and providers that a program brings. */
#include "sources.h"

#include "source/recipe.h"

#include <stdlib.h>

static npyfs_provider *open_recipe(struct recipe recipe)
{
    npyfs_provider *provider;
    assert_ok(recipe_open(&recipe, NULL, &provider));
    return provider;
}

START_TEST(stores_show_in_their_scopes_and_merge)
{
    struct recipe_store stores[] = {{"m", write_store("1", "a=1 d/b=2")},
                                    {"m", write_store("2", "d/c=3")},
                                    {"x/y", write_store("3", "a=4")}};
    npyfs_provider *all = open_recipe((struct recipe){.stores = stores, .store_count = 3});
    ck_assert_str_eq(sorted(all, NULL), "m/a=1 m/d/b=2 m/d/c=3 x/y/a=4");
    ck_assert_str_eq(listed(all, "m/d"), "b=2 c=3");
    ck_assert_str_eq(listed(all, "x"), "y/a=4");
    ck_assert_str_eq(scopes_of(all), "m x");
    ck_assert_int_eq(commit_values(all, "new=1"), -EROFS);
    char *json;
    assert_ok(npyfs_provider_metadata(all, &json));
    ck_assert_str_eq(json, "{\"made\": \"here\"}");
    free(json);
    npyfs_provider_release(all);
}
END_TEST

START_TEST(a_name_in_two_stores_names_both)
{
    struct recipe_store stores[] = {{"m", write_store("first", "a=1 d/b=2")},
                                    {"m/d", write_store("second", "b=3")}};
    npyfs_provider *none;
    assert_fails(recipe_open(&(struct recipe){.stores = stores, .store_count = 2}, NULL, &none),
                 EEXIST, "found m/d/b in both");
    ck_assert(strstr(npyfs_last_error(), "/first") && strstr(npyfs_last_error(), "/second"));
    assert_fails(recipe_open(&(struct recipe){0}, NULL, &none), EINVAL, "no source");
}
END_TEST

START_TEST(an_arena_at_the_root_takes_all_changes_but_those_to_stores)
{
    struct recipe_store store = {"m", write_store("store", "a=1")};
    struct recipe recipe = {.arena = unit_path("arena"), .stores = &store, .store_count = 1};
    npyfs_provider *all = open_recipe(recipe);
    assert_ok(commit_values(all, "run/w=2"));
    assert_fails(commit_values(all, "run/w=3 m/a=3"), EROFS, "/store is read-only");
    ck_assert_int_eq(commit_values(all, "m/new=3"), -EROFS);
    ck_assert_int_eq(change_one(all, CHANGE_RENAME, "m/a.npy", "a.npy"), -EROFS);
    ck_assert_int_eq(change_one(all, CHANGE_RENAME, "run", "m"), -EROFS);
    ck_assert_int_eq(change_one(all, CHANGE_REMOVE_FOLDER, "m", NULL), -EROFS);
    assert_ok(provider_snapshot_make(all, "s"));
    assert_ok(commit_values(all, "run/w=4"));
    ck_assert_str_eq(sorted(all, NULL), "m/a=1 run/w=4");

    recipe.folder = "run";
    npyfs_provider *folder = open_recipe(recipe);
    assert_ok(commit_values(folder, "v=5"));
    ck_assert_str_eq(sorted(folder, NULL), "v=5 w=4");
    recipe.snapshot = "s";
    npyfs_provider *snapshot = open_recipe(recipe);
    ck_assert_str_eq(sorted(snapshot, NULL), "w=2");
    ck_assert_int_eq(commit_values(snapshot, "w=6"), -EROFS);
    npyfs_provider_release(snapshot);
    npyfs_provider_release(folder);
    npyfs_provider_release(all);
}
END_TEST

START_TEST(a_commit_stays_within_one_member)
{
    npyfs_member members[] = {{"a", open_new_arena("a")}, {"b", open_new_arena("b")}};
    npyfs_provider *both, *frozen;
    assert_ok(npyfs_provider_join(members, 2, &both));
    assert_ok(commit_values(both, "a/x=1"));
    assert_fails(commit_values(both, "a/x=2 b/x=2"), EXDEV, "member 0 and member 1");
    ck_assert_int_eq(change_one(both, CHANGE_RENAME, "a/x.npy", "b/x.npy"), -EXDEV);
    assert_ok(npyfs_provider_freeze(both, &frozen));
    assert_ok(commit_values(both, "b/y=3"));
    ck_assert_str_eq(sorted(members[1].provider, NULL), "y=3");
    ck_assert_str_eq(sorted(frozen, NULL), "a/x=1");
    npyfs_provider_release(members[0].provider);
    npyfs_provider_release(members[1].provider);
    npyfs_provider_release(frozen);
    npyfs_provider_release(both);
}
END_TEST

START_TEST(a_recipe_survives_being_text)
{
    struct recipe_store stores[] = {{"", "/a\nstore=b"}, {"s=%0A", "/\xff"}};
    struct recipe recipe = {.arena = "/arena",
                            .stores = stores,
                            .store_count = 2,
                            .snapshot = "snap",
                            .folder = "x/y",
                            .read_only = true};
    struct recipe *back;
    char *text;
    assert_ok(recipe_encode(&recipe, &text));
    assert_ok(recipe_decode(text, &back));
    ck_assert(back->store_count == 2 && back->read_only && !back->overlay);
    for (size_t i = 0; i < 2; i++) {
        ck_assert_str_eq(back->stores[i].scope, stores[i].scope);
        ck_assert_str_eq(back->stores[i].path, stores[i].path);
    }
    ck_assert_str_eq(back->arena, "/arena");
    ck_assert_str_eq(back->snapshot, "snap");
    ck_assert_str_eq(back->folder, "x/y");
    free(back);
    free(text);

    static const char *const unknown[] = {"npyfs recipe 2\n", "npyfs recipe 1\nnew=1\n",
                                          "npyfs recipe 1\nscope=a", "npyfs recipe 1\narena=%0"};
    for (size_t i = 0; i < COUNT_OF(unknown); i++)
        assert_fails(recipe_decode(unknown[i], &back), EPROTONOSUPPORT, "not understand");
}
END_TEST

/* A provider with two fixed names. */
struct pair {
    npyfs_tensor *tensors[2];
    npyfs_event event;
    bool destroyed;
};

static const char *const pair_names[] = {"s/a", "../b"};

static npyfs_tensor **pair_slot(struct pair *pair, const char *name)
{
    for (size_t i = 0; i < 2; i++)
        if (strcmp(name, pair_names[i]) == 0)
            return &pair->tensors[i];
    return NULL;
}

static int pair_list(void *self, npyfs_visit_fn *visit, void *context)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < 2; i++)
        rc = ((struct pair *)self)->tensors[i] ? visit(context, pair_names[i]) : 0;
    return rc;
}

static int pair_load(void *self, const char *name, npyfs_tensor **out_tensor)
{
    npyfs_tensor **slot = pair_slot(self, name);
    if (!slot || !*slot)
        return -ENOENT;
    *out_tensor = npyfs_tensor_retain(*slot);
    return 0;
}

static int pair_commit(void *self, const char *const *names, npyfs_tensor *const *tensors,
                       size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!pair_slot(self, names[i]))
            return -EDQUOT;
    for (size_t i = 0; i < count; i++) {
        npyfs_tensor **slot = pair_slot(self, names[i]);
        npyfs_tensor_release(*slot);
        *slot = tensors[i] ? npyfs_tensor_retain(tensors[i]) : NULL;
    }
    return 0;
}

static int pair_notify(void *self, npyfs_event event)
{
    ((struct pair *)self)->event = event;
    return 0;
}

static void pair_destroy(void *self)
{
    struct pair *pair = self;
    npyfs_tensor_release(pair->tensors[0]);
    npyfs_tensor_release(pair->tensors[1]);
    pair->destroyed = true;
}

START_TEST(a_programs_provider_works_like_any_other)
{
    struct pair pair = {.tensors = {new_value(1), new_value(2)}};
    npyfs_provider_ops ops = {sizeof ops,  pair_list,   pair_load,
                              pair_commit, pair_notify, pair_destroy};
    npyfs_provider *own, *frozen, *joined;
    assert_ok(npyfs_provider_new(&ops, &pair, &own));
    ck_assert_str_eq(listed(own, NULL), "s/a=1 ../b=2");
    ck_assert_str_eq(scopes_of(own), ".. s");
    assert_ok(npyfs_provider_freeze(own, &frozen));
    assert_ok(npyfs_provider_join(&(npyfs_member){"my", own}, 1, &joined));
    npyfs_provider_release(own);

    assert_ok(npyfs_provider_write(joined, "my/s", "a", 1, "\1", 1));
    assert_fails(commit_values(joined, "my/s/a=5 my/other=5"), EDQUOT, "failed to commit");
    assert_ok(commit_values(joined, "my/../b"));
    ck_assert_str_eq(listed(joined, NULL), "my/s/a=257");
    ck_assert_str_eq(listed(frozen, NULL), "s/a=1 ../b=2");
    ck_assert_int_eq(commit_values(frozen, "s/a=1"), -EROFS);
    assert_ok(npyfs_provider_notify(joined, NPYFS_EVENT_LOW_MEMORY));
    ck_assert(pair.event == NPYFS_EVENT_LOW_MEMORY && !pair.destroyed);
    npyfs_provider_release(joined);
    npyfs_provider_release(frozen);
    ck_assert(pair.destroyed);

    ops.load = NULL;
    assert_fails(npyfs_provider_new(&ops, &pair, &own), EINVAL, "list and load");
}
END_TEST

static int stop_with_enoent(void *context, const char *name)
{
    (void)name;
    ++*(int *)context;
    return -ENOENT;
}

START_TEST(a_visitor_ends_a_listing_with_its_own_result)
{
    struct recipe_store stores[] = {{"", write_store("1", "a=1 b=2")},
                                    {"", write_store("2", "c=3")}};
    npyfs_provider *all = open_recipe((struct recipe){.stores = stores, .store_count = 2});
    int visits = 0;
    ck_assert_int_eq(npyfs_provider_list(all, NULL, stop_with_enoent, &visits), -ENOENT);
    ck_assert_int_eq(visits, 1);
    npyfs_provider_release(all);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_test(tests, stores_show_in_their_scopes_and_merge);
    tcase_add_test(tests, a_name_in_two_stores_names_both);
    tcase_add_test(tests, an_arena_at_the_root_takes_all_changes_but_those_to_stores);
    tcase_add_test(tests, a_commit_stays_within_one_member);
    tcase_add_test(tests, a_recipe_survives_being_text);
    tcase_add_test(tests, a_programs_provider_works_like_any_other);
    tcase_add_test(tests, a_visitor_ends_a_listing_with_its_own_result);
    return "join";
}
