/* Offers through the public calls, and the messages that carry them. */
#include "arena/handle.h"
#include "base/clock.h"
#include "offer/ledger.h"
#include "offer/message.h"

#include "arena_fixture.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static void offer(const char *name, uint64_t bytes, int32_t value)
{
    npyfs_tensor *tensor = kit_tensor(bytes, value);
    assert_ok(npyfs_arena_offer_tensor(arena, name, tensor));
    npyfs_tensor_release(tensor);
}

static void count_release(void *count)
{
    ++*(int *)count;
}

START_TEST(offers_are_listed_and_withdrawn_at_a_safe_point)
{
    int32_t value = 1;
    int releases = 0;
    npyfs_tensor *tensor;
    assert_ok(npyfs_tensor_wrap(&(npyfs_array){"int32", .data = &value}, 0, count_release,
                                &releases, &tensor));
    assert_ok(npyfs_arena_offer_tensor(arena, "a/x", tensor));
    npyfs_tensor_release(tensor);
    offer("b", 8, 2);
    ck_assert_str_eq(kit_tree(provider), "");
    assert_ok(npyfs_arena_serve(arena));
    ck_assert_str_eq(kit_tree(provider), "a/ a/x.npy b.npy ");
    value = 3;
    ck_assert_int_eq(kit_get(arena, "a/x"), 3);

    assert_ok(npyfs_arena_withdraw(arena, "a/x"));
    ck_assert_int_eq(releases, 1);
    assert_fails(npyfs_arena_withdraw(arena, "a/x"), ENOENT, "a/x is not offered");
    assert_fails(npyfs_arena_get(arena, "a/x", &tensor), ENOENT, "a/x");
    offer("b", 80, 4);
    assert_ok(npyfs_arena_serve(arena));
    ck_assert_str_eq(kit_tree(provider), "b.npy ");
    ck_assert_uint_eq(kit_stat(arena, "b.npy").size[NPY_RAW], 128 + 80);
}

START_TEST(bad_offers_are_refused)
{
    int32_t value = 0;
    npyfs_array array = {"int32", .data = &value};
    assert_fails(npyfs_arena_offer(arena, NULL, &array), EINVAL, "NULL");
    assert_fails(npyfs_arena_offer(arena, "x", &(npyfs_array){.dtype = "int33"}), EINVAL,
                 "tensor x");
    assert_fails(npyfs_arena_offer_tensor(arena, "x", NULL), EINVAL, "tensor x");
    npyfs_arena *viewer = kit_open(NPYFS_OPEN_READ_ONLY, 0);
    assert_fails(npyfs_arena_offer(viewer, "x", &array), EROFS, "read-only");
    assert_fails(npyfs_arena_serve(viewer), EROFS, "read-only");
    npyfs_arena_close(viewer);
}

static atomic_int readers_left;

static void *read_pairs(void *source)
{
    int32_t last = 0;
    for (int round = 0; round < 20; round++) {
        int32_t got[2];
        const npyfs_span spans[] = {{"a", 0, 0, 4}, {"b", 4, 4, 4}};
        assert_ok(npyfs_provider_gather(source, "run", spans, 2, got, sizeof got));
        ck_assert_int_eq(got[0], got[1]);
        ck_assert_int_gt(got[0], last);
        ck_assert_int_gt(kit_load(source, "run/b"), got[0]);
        last = got[0];
    }
    readers_left--;
    return NULL;
}

START_TEST(threads_get_whole_steps_while_the_list_keeps_changing)
{
    pthread_t threads[4] = {0};
    npyfs_arena *viewer = kit_open(NPYFS_OPEN_READ_ONLY, 0);
    npyfs_provider *sources[] = {provider, npyfs_arena_provider(viewer)};
    readers_left = COUNT_OF(threads);
    for (int32_t step = 1; readers_left > 0; step++) {
        offer("run/a", 4000, step);
        offer("run/b", 8 + 4 * (uint64_t)(step % 3), step);
        assert_ok(npyfs_arena_serve(arena));
        for (size_t i = 0; step == 1 && i < COUNT_OF(threads); i++)
            assert_ok(pthread_create(&threads[i], NULL, read_pairs, sources[i % 2]));
        nanosleep(&(struct timespec){.tv_nsec = NS_PER_MS / 5}, NULL);
    }
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    npyfs_arena_close(viewer);
    ck_assert_uint_eq(kit_used(arena), 0);
}

static void ignore_signal(int number)
{
    (void)number;
}

START_TEST(a_signal_or_the_jobs_death_ends_a_wait)
{
    struct child job = kit_fork();
    if (job.pid == 0) {
        offer("w", 8, 1);
        assert_ok(npyfs_arena_serve(arena));
        kit_signal(job);
        kit_await(job);
    }
    kit_await(job);
    npyfs_tensor *tensor;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore_signal, .sa_flags = SA_RESTART},
              NULL);
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    struct timespec period = {.tv_nsec = 5 * NS_PER_MS};
    assert_ok(timer_create(CLOCK_MONOTONIC, &event, &timer));
    assert_ok(timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL));
    int rc = npyfs_arena_get(arena, "w", &tensor);
    timer_delete(timer);
    ck_assert_int_eq(rc, -EINTR);

    kit_kill(job);
    assert_fails(npyfs_arena_get(arena, "w", &tensor), ENOENT, "no tensor w");
    ck_assert_int_eq(faccessat(arena->folder.fd, "offers", F_OK, 0), -1);
}

START_TEST(a_child_that_serves_is_a_job_of_its_own)
{
    offer("w", 8, 1);
    assert_ok(npyfs_arena_serve(arena));
    struct child child = kit_fork();
    if (child.pid == 0) {
        offer("w", 8, 2);
        assert_ok(npyfs_arena_serve(arena));
        ck_assert_int_eq(kit_get(arena, "w"), 2);
        npyfs_arena_close(arena);
    }
    kit_join(child);
    ck_assert_int_eq(kit_get(arena, "w"), 1);
}

START_TEST(a_job_does_not_wait_for_the_writer_lock)
{
    assert_ok(kit_put(arena, "w", 8, 1));
    struct child holder = kit_fork();
    if (holder.pid == 0) {
        assert_ok(gate_enter(&arena->gates[GATE_WRITE], 1000));
        kit_signal(holder);
        kit_await(holder);
    }
    kit_await(holder);
    /* Waiting would outlast the test. */
    arena->timeout_ms = INT_MAX;
    offer("w", 400, 2);
    assert_ok(npyfs_arena_serve(arena));
    ck_assert_int_eq(kit_get(arena, "w"), 2);
    kit_kill(holder);

    assert_ok(npyfs_arena_withdraw(arena, "w"));
    assert_ok(npyfs_arena_serve(arena));
    ck_assert_str_eq(kit_tree(provider), "");
}

START_TEST(the_ledger_sums_the_claims)
{
    struct claim *claims[300];
    uint64_t expected = 0, total, random = 1;
    uint64_t sizes[COUNT_OF(claims)];
    for (size_t i = 0; i < COUNT_OF(claims); i++) {
        expected += sizes[i] = unit_random(&random, i % 2 ? 3 : 100 * GIB);
        assert_ok(ledger_claim(arena->folder.fd, sizes[i], &claims[i]));
    }
    for (size_t i = 0; i < COUNT_OF(claims); i++) {
        if (i % 50 == 0) {
            assert_ok(ledger_total(arena->folder.fd, &total));
            ck_assert_uint_eq(total, expected);
        }
        ledger_drop(claims[i]);
        expected -= sizes[i];
    }
    ck_assert_uint_eq(kit_used(arena), 0);
}

static struct manifest *random_manifest(uint64_t *random)
{
    struct manifest *manifest;
    assert_ok(manifest_new(&manifest));
    for (uint64_t i = unit_random(random, 6); i-- > 0;) {
        char name[32];
        snprintf(name, sizeof name, "%s%d",
                 (const char *[]){"a/", "", "../x.npy/"}[unit_random(random, 3)], (int)i);
        npyfs_tensor *tensor =
            kit_tensor(4 + 4 * unit_random(random, i % 2 ? 4 : 40000), (int32_t)i);
        if (unit_random(random, 5) == 0)
            assert_ok(manifest_add_refusal(manifest, name, ENODATA, name));
        else
            assert_ok(manifest_add(manifest, name,
                                   (unsigned)unit_random(random, ITEM_ALL_FLAGS + 1), tensor));
        npyfs_tensor_release(tensor);
    }
    return manifest;
}

static void assert_same_item(const struct item *got, const struct item *sent)
{
    ck_assert_str_eq(got->name, sent->name);
    ck_assert_uint_eq(got->flags, sent->flags);
    ck_assert_int_eq(got->error, sent->error);
    ck_assert_pstr_eq(got->reason, sent->reason);
    ck_assert(!sent->tensor || layout_equal(&got->tensor->layout, &sent->tensor->layout));
    if (sent->flags & ITEM_FILLED)
        ck_assert_int_eq(kit_value(got->tensor), kit_value(sent->tensor));
}

START_TEST(messages_come_back_whole_and_are_refused_when_cut)
{
    uint64_t random = 7;
    for (int round = 0; round < 200; round++) {
        struct manifest *sent = random_manifest(&random), *got;
        int fd = memfd_create("message", 0);
        assert_ok(message_write(fd, sent, (struct message_header){.version = 9}));
        assert_ok(message_read(fd, NULL, &got));
        ck_assert_uint_eq(got->count, sent->count);
        for (size_t i = 0; i < sent->count; i++)
            assert_same_item(&got->items[i], &sent->items[i]);
        manifest_release(got);

        uint64_t size = (uint64_t)lseek(fd, 0, SEEK_END);
        assert_ok(ftruncate(fd, (off_t)unit_random(&random, size)));
        assert_fails(message_read(fd, NULL, &got), EIO, "cannot be read");
        manifest_release(sent);
        close(fd);
    }
}

const char *unit_tests(TCase *tests)
{
    use_arena_fixture(tests);
    tcase_add_test(tests, offers_are_listed_and_withdrawn_at_a_safe_point);
    tcase_add_test(tests, bad_offers_are_refused);
    tcase_add_test(tests, threads_get_whole_steps_while_the_list_keeps_changing);
    tcase_add_test(tests, a_signal_or_the_jobs_death_ends_a_wait);
    tcase_add_test(tests, a_child_that_serves_is_a_job_of_its_own);
    tcase_add_test(tests, a_job_does_not_wait_for_the_writer_lock);
    tcase_add_test(tests, the_ledger_sums_the_claims);
    tcase_add_test(tests, messages_come_back_whole_and_are_refused_when_cut);
    return "offers";
}
