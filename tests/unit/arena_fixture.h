/* For a file whose tests all start from an empty arena, and leave one that passes the check. */
#ifndef TESTS_ARENA_FIXTURE_H
#define TESTS_ARENA_FIXTURE_H

#include "arena_kit.h"

static npyfs_arena *arena;
static npyfs_provider *provider;

static inline void open_arena(void)
{
    arena = kit_open(0, 0);
    provider = npyfs_arena_provider(arena);
}

static inline void close_arena(void)
{
    kit_close(arena);
}

static inline void use_arena_fixture(TCase *tests)
{
    tcase_add_checked_fixture(tests, open_arena, close_arena);
}

#endif
