#include "unit.h"

#include "base/util.h"
#include "provider/name.h"
#include "provider/tree.h"

#include <stdlib.h>

START_TEST(names_have_their_documented_paths)
{
    static const char *const cases[][2] = {
        {"a/b.weight", "a/b.weight.npy"},
        {"", "%%.npy"},
        {"/a//", "%%/a/%%/%%.npy"},
        {"../.", "%%../%%..npy"},
        {"a\xc0\x80%", "%%a%00%25.npy"},
        {"100%", "100%.npy"},
        {"%%a", "%%%25%25a.npy"},
        {"a.npy/b.npy", "%%a%2Enpy/b.npy.npy"},
        {".raw/.raw/.errors", "%%.raw/.raw/.errors.npy"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct text path = {0}, name = {0};
        assert_ok(name_to_path(cases[i][0], &path));
        ck_assert_str_eq(path.data, cases[i][1]);
        assert_ok(name_from_path(path.data, &name));
        ck_assert_str_eq(name.data, cases[i][0]);
        text_deinit(&path);
        text_deinit(&name);
    }
}
END_TEST

START_TEST(a_path_that_no_name_has_stands_for_itself)
{
    static const char *const names[] = {"%%plain", "a.npy/%%", "%%%2", "%%%41/%%.."};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct text path = {0}, name = {0};
        text_add_format(&path, "%s.npy", names[i]);
        assert_ok(name_from_path(path.data, &name));
        ck_assert_str_eq(name.data, names[i]);
        text_deinit(&path);
        text_deinit(&name);
    }
}
END_TEST

START_TEST(a_long_part_is_cut_and_restored_wherever_it_moves)
{
    struct text name = {0}, path = {0}, moved = {0}, restored = {0};
    text_add_format(&name, "a/%0251d", 7);
    assert_ok(name_to_path(name.data, &path));
    text_add_string(&name, "8");
    text_truncate(&path, 0);
    ck_assert_int_eq(name_to_path(name.data, &path), 1);
    ck_assert_uint_eq(strlen(path_leaf(path.data)), 255);
    /* Arenas hold such paths, so the hash is part of their format. */
    ck_assert_str_eq(strstr(path.data, "%~"), "%~419e9771ba2a95db.npy");

    text_add_format(&moved, "b/c/%s", path_leaf(path.data));
    assert_ok(name_restore(moved.data, name.data, &restored));
    ck_assert_str_eq(path_within(restored.data, "b/c"), path_leaf(name.data));
    text_deinit(&name);
    text_deinit(&path);
    text_deinit(&moved);
    text_deinit(&restored);
}
END_TEST

START_TEST(folders_nest_up_to_the_limit)
{
    struct text name = {0}, path = {0};
    for (int i = 0; i < NAME_MAX_DEPTH; i++)
        text_add_string(&name, "a/");
    assert_ok(name_to_path(name.data, &path));
    text_add_string(&name, "a/");
    assert_fails(name_to_path(name.data, &path), ENAMETOOLONG, "at most 64");
    text_deinit(&name);
    text_deinit(&path);
}
END_TEST

START_TEST(random_names_round_trip_and_never_clash)
{
    static const char *const pieces[] = {"/", "/",   ".",   "%",  "%%",       ".npy",    ".raw",
                                         "a", "%25", "%00", "%~", "\xc0\x80", "\xcf\x80"};
    uint64_t seed = 1;
    struct tree paths = {0};
    for (int round = 0; round < 20000; round++) {
        struct text name = {0}, path = {0}, back = {0}, bytes = {0};
        text_add(&name, "", 0);
        for (uint64_t left = unit_random(&seed, 7); left > 0; left--) {
            text_add_string(&name, pieces[unit_random(&seed, COUNT_OF(pieces))]);
            if (unit_random(&seed, 20) == 0)
                text_add_format(&name, "%0*d", 240 + (int)unit_random(&seed, 20), 0);
        }
        int cut = name_to_path(name.data, &path);
        uint32_t node;
        bool sound = cut >= 0 && path_is_valid(path.data) && path_is_tensor(path.data) &&
                     name_restore(path.data, cut ? name.data : NULL, &back) == 0 &&
                     strcmp(back.data, name.data) == 0 &&
                     tree_insert(&paths, path.data, &node) == 0;
        name_to_bytes(name.data, &bytes);
        text_truncate(&back, 0);
        name_add_bytes(&back, bytes.data, bytes.size);
        if (!sound || strcmp(back.data, name.data) != 0)
            ck_abort_msg("%s has the path %s", name.data, path.data);
        paths.nodes[node].value = 1;
        text_deinit(&name);
        text_deinit(&path);
        text_deinit(&back);
        text_deinit(&bytes);
    }
    size_t both = 0;
    for (size_t i = 0; i < paths.count; i++)
        both += paths.nodes[i].value && paths.nodes[i].child;
    ck_assert_uint_eq(both, 0);
    tree_deinit(&paths);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_test(tests, names_have_their_documented_paths);
    tcase_add_test(tests, a_path_that_no_name_has_stands_for_itself);
    tcase_add_test(tests, a_long_part_is_cut_and_restored_wherever_it_moves);
    tcase_add_test(tests, folders_nest_up_to_the_limit);
    tcase_add_test(tests, random_names_round_trip_and_never_clash);
    return "name";
}
