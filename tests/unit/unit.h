/* What every unit test has. Each test_*.c is a program that defines unit_tests(). */
#ifndef TESTS_UNIT_H
#define TESTS_UNIT_H

#include <check.h>
#include <errno.h>
#include <npyfs.h>
#include <string.h>

/* Adds the file's tests to `tests`, and returns the name of the suite. */
const char *unit_tests(TCase *tests);

/* A path in a folder that is this test's own and is removed afterwards. It needs no free(). */
const char *unit_path(const char *name);

/* The next number of a repeatable sequence, below `bound`. */
uint64_t unit_random(uint64_t *state, uint64_t bound);

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        int result_ = (call);                                                                      \
        ck_assert_msg(result_ == 0, "%s gave %d: %s", #call, result_, npyfs_last_error());         \
    } while (0)

/* The call fails with `code`, and its message holds `words`. */
#define assert_fails(call, code, words)                                                            \
    do {                                                                                           \
        int result_ = (call);                                                                      \
        ck_assert_msg(result_ == -(code) && strstr(npyfs_last_error(), words), "%s gave %d: %s",   \
                      #call, result_, npyfs_last_error());                                         \
    } while (0)

#endif
