/*
 * usage: every_fault KIND FOLDER STRIDE
 *
 * Runs a short life of an arena again and again, with the Nth call of a kind failing (see shim.h)
 * for every STRIDE-th N until the life needs fewer. A step that fails must say why, change nothing
 * and work when tried again; a killed one must be whole or absent. Prints the number of runs.
 */
#include "arena/arena.h"
#include "base/error.h"
#include "shim.h"

#include <npyfs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define TINY 16
#define LARGE 20000

/* What the arena holds: each tensor's one value, or 0 if it is missing. */
struct state {
    int32_t tiny, pair, pair_in_snapshot;
};

static const char *folder;
static long fault_number;
static size_t *step_number; /* in memory that outlasts a killed run */
static npyfs_arena *arena;

#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition))

static void give_up(const char *condition)
{
    fprintf(stderr, "fault %ld, step %zu: not %s; the last error: %s\n", fault_number, *step_number,
            condition, npyfs_last_error());
    _exit(1);
}

static npyfs_array filled(int32_t value, const int64_t *size)
{
    static int32_t values[LARGE];
    for (int64_t i = 0; i < *size; i++)
        values[i] = value;
    return (npyfs_array){"int32", 1, size, NULL, values};
}

static int load(npyfs_provider *provider, const char *name, int32_t *out_value)
{
    npyfs_tensor *tensor;
    *out_value = 0;
    int rc = npyfs_provider_load(provider, NULL, name, &tensor);
    if (rc < 0)
        return rc == -ENOENT ? 0 : rc;
    const int32_t *values = tensor->data;
    REQUIRE(*values != 0 && memcmp(values, values + 1, tensor->layout.bytes - 4) == 0);
    *out_value = *values;
    npyfs_tensor_release(tensor);
    return 0;
}

static int open_arena(void)
{
    npyfs_options options = {sizeof options, .flags = NPYFS_OPEN_CREATE};
    return npyfs_arena_open(folder, &options, &arena);
}

static int put_tiny(void)
{
    npyfs_array array = filled(1, &(int64_t){TINY});
    return npyfs_arena_put(arena, "tiny", &array, NULL);
}

static int publish(int32_t value, const char *third)
{
    npyfs_array array = filled(value, &(int64_t){LARGE});
    npyfs_tensor *tensor = NULL;
    npyfs_txn *txn;
    int rc = npyfs_txn_begin(npyfs_arena_provider(arena), &txn);
    if (rc == 0)
        rc = npyfs_txn_put(txn, "pair/a", &array);
    if (rc == 0)
        rc = npyfs_tensor_wrap(&array, 0, NULL, NULL, &tensor);
    if (rc == 0)
        rc = npyfs_txn_put_tensor(txn, "pair/b", tensor);
    if (rc == 0 && third)
        rc = npyfs_txn_put_tensor(txn, third, tensor);
    npyfs_tensor_release(tensor);
    if (rc == 0)
        return npyfs_txn_commit(txn, NULL);
    npyfs_txn_abort(txn);
    return rc;
}

static int publish_first(void)
{
    return publish(2, NULL);
}

static int share(void)
{
    npyfs_tensor *tensor;
    int rc = npyfs_arena_share(arena, "shared", "int32", 1, &(int64_t){LARGE}, &tensor);
    npyfs_tensor_release(tensor);
    return rc;
}

static int take_snapshot(void)
{
    return npyfs_arena_snapshot(arena, "then");
}

static int publish_and_fill(void)
{
    return publish(3, "shared");
}

static int count_name(void *count, const char *name)
{
    (void)name;
    ++*(int *)count;
    return 0;
}

static int read_frozen(void)
{
    npyfs_provider *frozen;
    int32_t value;
    int count = 0;
    int rc = npyfs_provider_freeze(npyfs_arena_provider(arena), &frozen);
    if (rc == 0 && (rc = npyfs_provider_list(frozen, NULL, count_name, &count)) == 0)
        REQUIRE(count == 4);
    if (rc == 0 && (rc = load(frozen, "shared", &value)) == 0)
        REQUIRE(value == 3);
    npyfs_provider_release(frozen);
    return rc;
}

static int drop_snapshot(void)
{
    return npyfs_arena_snapshot_drop(arena, "then");
}

static int remove_tiny(void)
{
    return npyfs_arena_remove(arena, "tiny");
}

static int suspend(void)
{
    return npyfs_provider_notify(npyfs_arena_provider(arena), NPYFS_EVENT_SUSPEND);
}

static const struct {
    int (*run)(void);
    struct state before;
} steps[] = {
    {open_arena, {0, 0, 0}},  {put_tiny, {0, 0, 0}},      {publish_first, {1, 0, 0}},
    {share, {1, 2, 0}},       {take_snapshot, {1, 2, 0}}, {publish_and_fill, {1, 2, 2}},
    {read_frozen, {1, 3, 2}}, {drop_snapshot, {1, 3, 2}}, {remove_tiny, {1, 3, 0}},
    {suspend, {0, 3, 0}},     {NULL, {0, 3, 0}},
};

static int32_t pair_in(npyfs_provider *provider)
{
    int32_t a, b;
    REQUIRE(load(provider, "pair/a", &a) == 0 && load(provider, "pair/b", &b) == 0 && a == b);
    return a;
}

static bool is_state_before(size_t step)
{
    npyfs_provider *provider = npyfs_arena_provider(arena), *snapshot;
    struct state state = {.pair = pair_in(provider)};
    REQUIRE(load(provider, "tiny", &state.tiny) == 0);
    int rc = npyfs_arena_snapshot_open(arena, "then", &snapshot);
    REQUIRE(rc == 0 || rc == -ENOENT);
    state.pair_in_snapshot = snapshot ? pair_in(snapshot) : 0;
    npyfs_provider_release(snapshot);
    return memcmp(&state, &steps[step].before, sizeof state) == 0;
}

static int lowest_free_descriptors(void)
{
    int fds[16], sum = 0;
    for (size_t i = 0; i < 16; i++)
        sum += fds[i] = dup(STDERR_FILENO);
    for (size_t i = 0; i < 16; i++)
        close(fds[i]);
    return sum;
}

/* Returns whether the fault happened. */
static bool live(const char *kind)
{
    long blocks = shim_live_blocks();
    int descriptors = lowest_free_descriptors();
    shim_arm(kind, fault_number);
    for (*step_number = 0; steps[*step_number].run; ++*step_number) {
        int rc = steps[*step_number].run();
        if (rc == 0)
            continue;
        REQUIRE(shim_fired() && *npyfs_last_error());
        REQUIRE(rc == -EIO ? *kind != 'm' : rc == (*kind == 'm' ? -ENOMEM : -ENOSPC));
        REQUIRE(!arena || is_state_before(*step_number));
        REQUIRE(steps[*step_number].run() == 0);
    }
    npyfs_arena_close(arena);
    bool fired = shim_fired();
    shim_arm("none", 0);
    REQUIRE(shim_live_blocks() == blocks);
    REQUIRE(lowest_free_descriptors() == descriptors);
    return fired;
}

static int print_fault(void *context, const char *fault)
{
    (void)context;
    fprintf(stderr, "%s\n", fault);
    return 0;
}

/* Takes up the life where the run ended, and sees that nothing is left over at its end. */
static void examine_remains(void)
{
    REQUIRE(open_arena() == 0);
    npyfs_provider *provider = npyfs_arena_provider(arena);
    REQUIRE(provider_check(provider, print_fault, NULL) == 0);
    size_t step = *step_number ? *step_number : 1;
    if (!is_state_before(step))
        REQUIRE(steps[step].run && is_state_before(++step));
    for (; steps[step].run; step++)
        REQUIRE(steps[step].run() == 0);

    uint64_t used, capacity;
    REQUIRE(npyfs_arena_usage(arena, &used, &capacity) == 0 && used == 3 * LARGE * sizeof(int32_t));
    REQUIRE(provider_check(provider, print_fault, NULL) == 0);
    npyfs_arena_close(arena);
    arena = NULL;
    REQUIRE(arena_delete(folder) == 0);
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    folder = argv[2];
    step_number =
        mmap(NULL, sizeof *step_number, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    examine_remains(); /* a life with no fault, in which the libraries make what they keep */

    long runs = 0, stride = strtol(argv[3], NULL, 10);
    for (int status = 1; status != 0; runs++) {
        fault_number = 1 + runs * stride;
        pid_t pid = fork();
        if (pid == 0)
            _exit(live(argv[1]) ? 3 : 0);
        REQUIRE(waitpid(pid, &status, 0) == pid);
        REQUIRE(WIFEXITED(status) ? WEXITSTATUS(status) != 1 : WTERMSIG(status) == SIGKILL);
        examine_remains();
    }
    printf("%ld\n", runs);
    return 0;
}
