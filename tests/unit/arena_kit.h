/* For the tests of arenas. Their tensors are int32 vectors that hold one number throughout. */
#ifndef TESTS_ARENA_KIT_H
#define TESTS_ARENA_KIT_H

#include "arena/arena.h"
#include "base/util.h"
#include "unit.h"

#include <sys/types.h>

/* A handle on this test's arena, which is made if it is missing. */
npyfs_arena *kit_open(uint32_t flags, uint64_t capacity);

/* Fails unless the check finds nothing. */
void kit_check(npyfs_arena *arena);
void kit_close(npyfs_arena *arena);

npyfs_tensor *kit_tensor(uint64_t bytes, int32_t value);
npyfs_tensor *kit_draft(npyfs_arena *arena, uint64_t bytes, int32_t value);
npyfs_tensor *kit_share(npyfs_arena *arena, const char *name, uint64_t bytes);
void kit_fill(npyfs_tensor *tensor, int32_t value);

/* The one number in a tensor, or in the tensor of a name; a mix fails the test. */
int32_t kit_value(const npyfs_tensor *tensor);
int32_t kit_load(npyfs_provider *provider, const char *name);
int32_t kit_get(npyfs_arena *arena, const char *name);

int kit_put(npyfs_arena *arena, const char *name, uint64_t bytes, int32_t value);

/* Commits one change, whose members follow as in an initializer. */
#define kit_change(arena, ...)                                                                     \
    provider_commit(npyfs_arena_provider(arena), &(struct change){__VA_ARGS__}, 1, NULL)

struct entry kit_stat(npyfs_arena *arena, const char *path);

/* Every path, each followed by a space, and a folder's by a slash first. Valid until the next. */
const char *kit_tree(npyfs_provider *provider);

uint64_t kit_used(npyfs_arena *arena);

/* The bytes of memory that one of the arena's files takes. */
uint64_t kit_resident(const char *file);

/* A child process, and the means to take turns with it. */
struct child {
    pid_t pid; /* 0 in the child */
    int socket;
};

struct child kit_fork(void);
void kit_signal(struct child child);
void kit_await(struct child child);
/* In the child it exits; in the parent it expects that. */
void kit_join(struct child child);
void kit_kill(struct child child);

#endif
