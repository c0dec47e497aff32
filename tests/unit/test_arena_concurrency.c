/* Several threads and processes on one arena: leases, forks, deadlines and waiting. */
#include "arena/read.h"
#include "arena/record.h"
#include "arena/space.h"
#include "arena_kit.h"
#include "base/futex.h"

#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>

/* Sanitizers' allocators do not survive a fork among threads. */
extern void __sanitizer_print_stack_trace(void) __attribute__((weak));
#define SANITIZED (__sanitizer_print_stack_trace != NULL)

static npyfs_arena *open_impatiently(void)
{
    npyfs_options options = {sizeof options, NPYFS_OPEN_CREATE, .timeout_ms = 100};
    npyfs_arena *arena;
    assert_ok(arena_open(unit_path("arena"), &options, &arena));
    return arena;
}

/* Reuses whatever space can be had. */
static void churn(npyfs_arena *arena)
{
    for (int i = 0; i < 4; i++)
        assert_ok(kit_put(arena, "x", MIB, -1));
    assert_ok(npyfs_provider_notify(npyfs_arena_provider(arena), NPYFS_EVENT_LOW_MEMORY));
}

enum {
    PARENT_KEEPS = 1,
    NO_DESCRIPTORS = 2
};

START_TEST(after_a_fork_each_side_has_its_own_leases)
{
    npyfs_arena *arena = kit_open(0, 0);
    npyfs_tensor *tensor;
    assert_ok(kit_put(arena, "x", MIB, 1));
    assert_ok(npyfs_arena_get(arena, "x", &tensor));

    /* With room for the socket pair and no more, the fork cannot claim the child a slot. */
    struct rlimit usual, tight;
    getrlimit(RLIMIT_NOFILE, &usual);
    int spare[] = {dup(0), dup(0)};
    tight = (struct rlimit){(rlim_t)spare[1] + 1, usual.rlim_max};
    close(spare[0]);
    close(spare[1]);
    setrlimit(RLIMIT_NOFILE, _i & NO_DESCRIPTORS ? &tight : &usual);
    struct child child = kit_fork();
    setrlimit(RLIMIT_NOFILE, &usual);
    ck_assert(arena->leases.stuck == !!(_i & NO_DESCRIPTORS));

    if ((child.pid != 0) == (_i & PARENT_KEEPS)) {
        kit_await(child);
        ck_assert_int_eq(kit_value(tensor), 1);
        npyfs_tensor_release(tensor);
        ck_assert_uint_eq(kit_used(arena), MIB);
        kit_signal(child);
    } else {
        npyfs_tensor_release(tensor);
        churn(arena);
        kit_signal(child);
        kit_await(child);
    }
    kit_join(child);
    kit_close(arena);
}
END_TEST

START_TEST(what_the_dead_held_comes_back_and_their_slots_start_clean)
{
    npyfs_arena *arena = kit_open(0, 0);
    npyfs_tensor *tensor;
    assert_ok(kit_put(arena, "x", MIB, 1));
    struct child child = kit_fork();
    if (child.pid == 0) {
        assert_ok(npyfs_arena_get(arena, "x", &tensor));
        kit_draft(arena, 4 * MIB, 2);
        kit_signal(child);
        kit_await(child);
    }
    kit_await(child);
    churn(arena);
    ck_assert_uint_eq(kit_used(arena), 6 * MIB);
    kit_kill(child);

    npyfs_arena *heir = kit_open(0, 0);
    assert_ok(npyfs_arena_get(heir, "x", &tensor));
    ck_assert_uint_eq(kit_used(arena), MIB);
    npyfs_tensor_release(tensor);
    kit_close(heir);
    kit_close(arena);
}
END_TEST

START_TEST(a_child_copies_a_draft_that_it_inherited)
{
    npyfs_arena *arena = kit_open(0, 0);
    npyfs_tensor *draft = kit_draft(arena, MIB, 1);
    struct child child = kit_fork();
    if (child.pid == 0)
        assert_ok(
            kit_change(arena, CHANGE_PUT, .path = "x.npy", .tensors = &draft, .tensor_count = 1));
    kit_join(child);
    kit_fill(draft, 2);
    assert_ok(kit_change(arena, CHANGE_PUT, .path = "y.npy", .tensors = &draft, .tensor_count = 1));
    ck_assert(kit_get(arena, "x") == 1 && kit_get(arena, "y") == 2);
    npyfs_tensor_release(draft);
    kit_close(arena);
}
END_TEST

struct overtaken {
    npyfs_arena *writer;
    uint64_t stamp;
    int lookups;
};

static int find_and_be_overtaken(struct catalog *catalog, void *context, uint64_t *out_object)
{
    struct overtaken *search = context;
    struct spot spot;
    assert_ok(record_lookup((struct lens){catalog, &(struct snapshot){0}}, "x.npy", &spot));
    *out_object = spot.record.id;
    search->stamp = spot.record.stamp;
    if (search->lookups++ == 0)
        churn(search->writer);
    return 0;
}

START_TEST(a_reader_that_is_overtaken_before_its_lease_looks_again)
{
    npyfs_arena *arena = kit_open(0, 0);
    struct overtaken search = {.writer = kit_open(0, 0)};
    struct catalog *catalog;
    uint64_t object;
    assert_ok(kit_put(arena, "x", MIB, 1));
    assert_ok(
        view_find_and_lease(&arena->present, find_and_be_overtaken, &search, &object, &catalog));
    connections_give(&arena->pool, catalog);
    ck_assert_int_eq(search.lookups, 2);
    ck_assert_uint_eq(search.stamp, kit_stat(arena, "x.npy").stamp);
    leases_drop(&arena->leases, object);
    kit_close(search.writer);
    kit_close(arena);
}
END_TEST

static int run_take_pages_and_die(struct writer *writer, void *context)
{
    (void)context;
    uint64_t start;
    bool backed;
    assert_ok(space_take(writer, 4 * MIB, &start, &backed));
    assert_ok(heap_back(&writer->arena->heap, start, 4 * MIB));
    return raise(SIGKILL);
}

START_TEST(pages_that_a_dead_writer_left_in_cold_space_go_back)
{
    npyfs_arena *arena = kit_open(0, 0);
    struct child child = kit_fork();
    if (child.pid == 0)
        arena_write(arena, &(struct write_job){.run = run_take_pages_and_die});
    ck_assert_int_eq(read(child.socket, &(char){0}, 1), 0);
    kit_kill(child);
    ck_assert_uint_eq(kit_resident("heap"), HEAP_RESERVE + 4 * MIB);
    assert_ok(kit_change(arena, CHANGE_PUT, .path = "empty"));
    ck_assert_uint_eq(kit_resident("heap"), HEAP_RESERVE);
    kit_close(arena);
}
END_TEST

static int run_and_hang(struct writer *writer, void *child)
{
    (void)writer;
    kit_signal(*(struct child *)child);
    kit_await(*(struct child *)child);
    return 0;
}

START_TEST(a_stuck_writer_holds_up_no_reader_and_is_named)
{
    npyfs_arena *arena = open_impatiently();
    assert_ok(kit_put(arena, "x", 64, 1));
    struct child child = kit_fork();
    if (child.pid == 0)
        arena_write(arena, &(struct write_job){.run = run_and_hang, .context = &child});
    kit_await(child);
    char culprit[32];
    snprintf(culprit, sizeof culprit, "process %d ", child.pid);
    assert_fails(kit_put(arena, "x", 64, 2), ETIMEDOUT, culprit);
    ck_assert(kit_get(arena, "x") == 1 && kit_used(arena) == 64);
    kit_kill(child);
    assert_ok(kit_put(arena, "x", 64, 2));
    kit_close(arena);
}
END_TEST

START_TEST(a_stuck_reader_cannot_make_the_log_grow_without_end)
{
    npyfs_arena *arena = open_impatiently();
    struct catalog *stuck;
    struct totals totals;
    assert_ok(connections_read(&arena->pool, &stuck));
    assert_ok(totals_read(stuck, &totals));
    int rc = 0, commits = 0;
    for (; rc == 0 && commits < 20000; commits++)
        rc = kit_put(arena, "x", 64, commits);
    assert_fails(rc, ETIMEDOUT, "stopped");
    ck_assert_int_gt(commits, 1000);
    ck_assert_uint_lt(kit_resident("catalog-wal"), 65 * MIB);
    connections_give(&arena->pool, stuck);
    assert_ok(kit_put(arena, "x", 64, 0));
    ck_assert_uint_lt(kit_resident("catalog-wal"), MIB);
    kit_close(arena);
}
END_TEST

static void ignore_signal(int number)
{
    (void)number;
}

static long context_switches(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

START_TEST(waiting_sleeps_until_a_timeout_or_a_signal)
{
    npyfs_arena *arena = kit_open(0, 0);
    uint64_t version;
    assert_ok(kit_put(arena, "x", 4, 1));
    assert_ok(npyfs_arena_wait(arena, "x", 0, 0, &version));
    ck_assert_uint_eq(version, 1);
    assert_fails(npyfs_arena_wait(arena, "y", 0, 0, NULL), ETIMEDOUT, "y");
    long before = context_switches();
    assert_fails(npyfs_arena_wait(arena, NULL, 1, 300, NULL), ETIMEDOUT, "version 1");
    ck_assert_int_lt(context_switches() - before, 5);

    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore_signal, .sa_flags = SA_RESTART},
              NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL);
    int rc = npyfs_arena_wait(arena, "x", 1, _i ? INT64_MAX : -1, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    assert_fails(rc, EINTR, "signal");
    kit_close(arena);
}
END_TEST

START_TEST(two_processes_wake_each_other_without_missing_a_turn)
{
    npyfs_arena *arena = kit_open(0, 0);
    npyfs_tensor *inbox[] = {kit_share(arena, "0", 64), kit_share(arena, "1", 64)};
    struct child child = kit_fork();
    bool me = child.pid != 0;
    uint64_t seen = 2;
    for (int32_t turn = 1; turn <= 400; turn++) {
        if (turn % 2 == me) {
            assert_ok(kit_put(arena, me ? "0" : "1", 64, turn));
        } else {
            assert_ok(npyfs_arena_wait(arena, me ? "1" : "0", seen, -1, &seen));
            ck_assert_int_eq(kit_value(inbox[me]), turn);
        }
    }
    kit_join(child);
    npyfs_tensor_release(inbox[0]);
    npyfs_tensor_release(inbox[1]);
    kit_close(arena);
}
END_TEST

static int die_after_commit(void *context, sqlite3 *db, const char *name, int pages)
{
    (void)context;
    (void)db;
    (void)name;
    (void)pages;
    return raise(SIGKILL);
}

START_TEST(a_committer_that_dies_before_waking_anyone_is_still_noticed)
{
    npyfs_arena *arena = kit_open(0, 0);
    struct child child = kit_fork();
    if (child.pid == 0) {
        struct catalog *catalog;
        assert_ok(connections_take(&arena->pool, &catalog));
        sqlite3_wal_hook(catalog->db, die_after_commit, NULL);
        connections_give(&arena->pool, catalog);
        /* Waking the parent shows that it was asleep; then it gets time to fall asleep again. */
        while (!futex_wake(&arena->leases.board->writes))
            usleep(1000);
        usleep(50000);
        kit_put(arena, "x", 64, 1);
    }
    assert_ok(npyfs_arena_wait(arena, "x", 0, -1, NULL));
    kit_kill(child);
    kit_close(arena);
}
END_TEST

struct race {
    npyfs_arena *arena;
    atomic_int *writers; /* that are still at work */
    uint64_t seed;
};

static void *write_pairs(void *context)
{
    struct race *race = context;
    for (int32_t round = 1; round <= 300; round++) {
        uint64_t bytes = (uint64_t)64 << unit_random(&race->seed, 12);
        int32_t value = (int32_t)unit_random(&race->seed, 1000000);
        npyfs_tensor *pair[] = {kit_draft(race->arena, bytes, value), kit_tensor(bytes, value)};
        struct change changes[] = {
            {CHANGE_PUT, .path = "a.npy", .tensors = pair, .tensor_count = 1},
            {CHANGE_PUT, .path = "b.npy", .tensors = pair + 1, .tensor_count = 1},
        };
        assert_ok(provider_commit(npyfs_arena_provider(race->arena), changes, 2, NULL));
        npyfs_tensor_release(pair[0]);
        npyfs_tensor_release(pair[1]);
    }
    --*race->writers;
    return NULL;
}

static void *read_pairs(void *context)
{
    struct race *race = context;
    for (int round = 0; *race->writers > 0; round++) {
        npyfs_provider *frozen;
        npyfs_tensor *held;
        assert_ok(npyfs_arena_get(race->arena, "a", &held));
        int32_t value = kit_value(held);
        if (round % 16 == 0) {
            assert_ok(npyfs_provider_freeze(npyfs_arena_provider(race->arena), &frozen));
            ck_assert_int_eq(kit_load(frozen, "a"), kit_load(frozen, "b"));
            npyfs_provider_release(frozen);
        }
        sched_yield();
        ck_assert_int_eq(kit_value(held), value);
        npyfs_tensor_release(held);
    }
    return NULL;
}

START_TEST(threads_on_several_handles_never_tear_a_read_even_across_forks)
{
    npyfs_arena *handles[] = {kit_open(0, 0), kit_open(0, 0)};
    assert_ok(kit_put(handles[0], "a", 64, 0));
    assert_ok(kit_put(handles[0], "b", 64, 0));
    atomic_int writers = 3;
    struct race races[7];
    pthread_t threads[COUNT_OF(races)];
    for (size_t i = 0; i < COUNT_OF(races); i++) {
        races[i] = (struct race){handles[i % 2], &writers, i};
        assert_ok(pthread_create(&threads[i], NULL, i < 3 ? write_pairs : read_pairs, &races[i]));
    }
    /* The children assert nothing, since Check's own lock may be held. */
    for (int i = 0; i < 10; i++) {
        pid_t pid = fork();
        if (pid == 0) {
            uint64_t version;
            _exit(!SANITIZED && (npyfs_arena_version(handles[0], "a", &version) < 0 ||
                                 kit_change(handles[1], CHANGE_PUT, .path = "child") < 0));
        }
        int status;
        ck_assert(waitpid(pid, &status, 0) == pid && status == 0);
    }
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_ok(pthread_join(threads[i], NULL));
    kit_close(handles[0]);
    kit_close(handles[1]);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, after_a_fork_each_side_has_its_own_leases, 0, 4);
    tcase_add_test(tests, what_the_dead_held_comes_back_and_their_slots_start_clean);
    tcase_add_test(tests, a_child_copies_a_draft_that_it_inherited);
    tcase_add_test(tests, a_reader_that_is_overtaken_before_its_lease_looks_again);
    tcase_add_test(tests, pages_that_a_dead_writer_left_in_cold_space_go_back);
    tcase_add_test(tests, a_stuck_writer_holds_up_no_reader_and_is_named);
    tcase_add_test(tests, a_stuck_reader_cannot_make_the_log_grow_without_end);
    tcase_add_loop_test(tests, waiting_sleeps_until_a_timeout_or_a_signal, 0, 2);
    tcase_add_test(tests, two_processes_wake_each_other_without_missing_a_turn);
    tcase_add_test(tests, a_committer_that_dies_before_waking_anyone_is_still_noticed);
    tcase_add_test(tests, threads_on_several_handles_never_tear_a_read_even_across_forks);
    return "arena concurrency";
}
