#include "unit.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

static char run_folder[] = "/dev/shm/npyfs-unit-XXXXXX";
static char test_folder[64];

const char *unit_path(const char *name)
{
    static char paths[64][512];
    static size_t next;
    char *path = paths[next++ % 64];
    snprintf(path, sizeof paths[0], "%s/%s", test_folder, name);
    return path;
}

uint64_t unit_random(uint64_t *state, uint64_t bound)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (*state >> 24) % bound;
}

static void make_test_folder(void)
{
    snprintf(test_folder, sizeof test_folder, "%s/XXXXXX", run_folder);
    ck_assert_ptr_nonnull(mkdtemp(test_folder));
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status;
    (void)type;
    (void)walk;
    return remove(path);
}

int main(void)
{
    if (!mkdtemp(run_folder)) {
        perror(run_folder);
        return EXIT_FAILURE;
    }
    TCase *tests = tcase_create("tests");
    tcase_set_timeout(tests, 120);
    tcase_add_checked_fixture(tests, make_test_folder, NULL);
    Suite *suite = suite_create(unit_tests(tests));
    suite_add_tcase(suite, tests);

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    nftw(run_folder, remove_one, 16, FTW_DEPTH | FTW_PHYS);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
