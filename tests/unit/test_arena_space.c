/* The allocator, and what becomes of an arena's memory. */
#include "arena/space.h"
#include "arena_kit.h"

#include <stdio.h>

/* The model: the state of every 64 bytes of the heap, searched from end to end. */
enum {
    COLD,
    WARM,
    USED
};

#define UNITS (8 * MIB / SPACE_ALIGNMENT)
#define PAGE_UNITS (HEAP_PAGE / SPACE_ALIGNMENT)

static char model[UNITS];

/* The shortest run in a state with at least `size` units; the first of equals. -1 for none. */
static long best_run(char state, size_t size, size_t *out_length)
{
    long best = -1;
    for (size_t start = 0, end; start < UNITS; start = end) {
        const char *next = NULL;
        for (int other = COLD; other <= USED; other++) {
            size_t reach = next ? (size_t)(next - model) - start : UNITS - start;
            const char *found = other == model[start] ? NULL : memchr(model + start, other, reach);
            next = found ? found : next;
        }
        end = next ? (size_t)(next - model) : UNITS;
        size_t length = next ? end - start : SIZE_MAX; /* the top is the last resort */
        if (model[start] == state && length >= size && (best < 0 || length < *out_length)) {
            best = (long)start;
            *out_length = length;
        }
    }
    return best;
}

static size_t model_take(uint64_t bytes)
{
    size_t size = space_extent_size(bytes) / SPACE_ALIGNMENT, length = 0;
    size_t alignment = bytes < SPACE_LARGE ? 1 : PAGE_UNITS;
    long run = best_run(WARM, size, &length);
    if (run >= 0 && align_up((size_t)run, alignment) + size > (size_t)run + length)
        run = best_run(WARM, size + alignment - 1, &length);
    if (run < 0 && bytes < SPACE_LARGE) {
        run = best_run(COLD, SPACE_LARGE / SPACE_ALIGNMENT, &length);
        memset(model + run, WARM, SPACE_LARGE / SPACE_ALIGNMENT);
        return model_take(bytes);
    }
    size_t start = align_up((size_t)(run < 0 ? best_run(COLD, size, &length) : run), alignment);
    ck_assert_uint_lt(start + size, UNITS);
    memset(model + start, USED, size);
    return start;
}

/* Returns the bytes of the pages that are not cold. */
static uint64_t model_cool(bool cool)
{
    uint64_t resident = 0;
    for (char *page = model; page < model + UNITS; page += PAGE_UNITS) {
        if (cool && !memchr(page, USED, PAGE_UNITS))
            memset(page, COLD, PAGE_UNITS);
        resident += *page == COLD ? 0 : HEAP_PAGE;
    }
    return resident;
}

struct block {
    uint64_t start;
    uint64_t bytes; /* 0 while it is free */
};

struct trial {
    uint64_t seed;
    struct block blocks[40];
};

static void toggle(struct writer *writer, struct block *block, uint64_t *seed)
{
    if (block->bytes) {
        assert_ok(space_give(writer, block->start, block->bytes, true));
        memset(model + (block->start - HEAP_RESERVE) / SPACE_ALIGNMENT, WARM,
               space_extent_size(block->bytes) / SPACE_ALIGNMENT);
        block->bytes = 0;
        return;
    }
    bool backed;
    block->bytes = 1 + unit_random(seed, (uint64_t)256 << unit_random(seed, 11));
    if (unit_random(seed, 20) == 0)
        block->bytes = SPACE_LARGE - 32 + unit_random(seed, 64);
    assert_ok(space_take(writer, block->bytes, &block->start, &backed));
    ck_assert_uint_eq(block->start, HEAP_RESERVE + model_take(block->bytes) * SPACE_ALIGNMENT);
    if (!backed)
        assert_ok(heap_back(&writer->arena->heap, block->start, space_extent_size(block->bytes)));
}

static int run_some(struct writer *writer, void *context)
{
    struct trial *trial = context;
    for (int i = 0; i < 10; i++)
        toggle(writer, &trial->blocks[unit_random(&trial->seed, COUNT_OF(trial->blocks))],
               &trial->seed);
    return 0;
}

static int run_free_all(struct writer *writer, void *context)
{
    struct trial *trial = context;
    for (size_t i = 0; i < COUNT_OF(trial->blocks); i++)
        if (trial->blocks[i].bytes)
            toggle(writer, &trial->blocks[i], NULL);
    return 0;
}

START_TEST(the_allocator_agrees_with_its_model)
{
    npyfs_arena *arena = kit_open(0, 0);
    struct trial trial = {.seed = (uint64_t)_i};
    memset(model, COLD, sizeof model);
    for (int round = 0; round < 200; round++) {
        assert_ok(arena_write(arena, &(struct write_job){.run = run_some, .context = &trial}));
        bool cool = round % 7 == 0;
        if (cool)
            assert_ok(arena_tidy(arena, true));
        ck_assert_uint_eq(kit_resident("heap"), HEAP_RESERVE + model_cool(cool));
    }
    assert_ok(arena_write(arena, &(struct write_job){.run = run_free_all, .context = &trial}));
    assert_ok(arena_tidy(arena, true));
    struct totals totals;
    assert_ok(arena_totals(arena, &totals));
    ck_assert(totals.top == HEAP_RESERVE && totals.used == 0 && totals.warm == 0);
    kit_close(arena);
}
END_TEST

START_TEST(the_capacity_counts_tensor_data_to_the_byte)
{
    npyfs_arena *arena = kit_open(0, MIB);
    assert_ok(kit_put(arena, "a", MIB - 4, 1));
    assert_fails(kit_put(arena, "b", 8, 1), ENOSPC, "of at most 1048576");
    assert_ok(kit_put(arena, "b", 4, 1));
    assert_ok(kit_put(arena, "empty", 0, 1));

    struct layout layout;
    npyfs_tensor *draft;
    const int64_t sizes[] = {1, INT64_C(8) << 40, INT64_MAX / 8};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_ok(layout_init(&layout, dtype_of(DTYPE_UINT8), 1, &sizes[i], false));
        assert_fails(provider_allocate(npyfs_arena_provider(arena), "c.npy", &layout, &draft),
                     ENOSPC, "c.npy: no room");
    }
    kit_close(kit_open(0, 2 * MIB));
    assert_ok(kit_put(arena, "c", MIB, 1));
    kit_close(arena);
}
END_TEST

START_TEST(more_than_the_filesystem_has_is_refused_without_trying)
{
    npyfs_arena *arena = kit_open(0, INT64_MAX);
    struct layout layout;
    npyfs_tensor *draft;
    assert_ok(layout_init(&layout, dtype_of(DTYPE_UINT8), 1, &(int64_t){INT64_C(8) << 40}, false));
    assert_fails(provider_allocate(npyfs_arena_provider(arena), "x", &layout, &draft), ENOSPC,
                 "filesystem has");
    ck_assert_uint_eq(kit_used(arena), 0);
    assert_ok(kit_put(arena, "x", MIB, 1));
    kit_close(arena);
}
END_TEST

START_TEST(everything_is_swept_before_a_refusal)
{
    npyfs_arena *arena = kit_open(0, 201 * KIB);
    npyfs_tensor *held[200];
    for (size_t i = 0; i < COUNT_OF(held); i++) {
        assert_ok(kit_put(arena, "x", KIB, (int32_t)i));
        assert_ok(npyfs_arena_get(arena, "x", &held[i]));
    }
    assert_fails(kit_put(arena, "y", 200 * KIB, 1), ENOSPC, "no room");
    for (size_t i = 0; i < COUNT_OF(held); i++) {
        ck_assert_int_eq(kit_value(held[i]), (int32_t)i);
        npyfs_tensor_release(held[i]);
    }
    assert_ok(kit_put(arena, "y", 200 * KIB, 1));
    kit_close(arena);
}
END_TEST

START_TEST(memory_goes_back_at_removal_or_at_the_last_release)
{
    const uint64_t little = SPACE_WARM_FLOOR + 2 * MIB;
    npyfs_arena *arena = kit_open(0, 0);
    npyfs_tensor *tensor;
    assert_ok(kit_put(arena, "x", 32 * MIB, 1));
    assert_ok(npyfs_arena_remove(arena, "x"));
    ck_assert_uint_lt(kit_resident("heap"), little);

    assert_ok(kit_put(arena, "x", 32 * MIB, 2));
    assert_ok(npyfs_arena_get(arena, "x", &tensor));
    assert_ok(npyfs_arena_remove(arena, "x"));
    ck_assert_uint_eq(kit_used(arena), 32 * MIB);
    ck_assert_int_eq(kit_value(tensor), 2);
    npyfs_tensor_release(tensor);
    ck_assert_uint_lt(kit_resident("heap"), little);

    npyfs_tensor_release(kit_draft(arena, 32 * MIB, 3));
    ck_assert_uint_lt(kit_resident("heap"), little);
    ck_assert_uint_eq(kit_used(arena), 0);
    kit_close(arena);
}
END_TEST

START_TEST(a_large_tensor_starts_in_the_middle_of_a_page_and_counts_to_the_byte)
{
    const uint64_t sizes[] = {MIB, 9 * MIB + 4, 9 * MIB - 4};
    npyfs_arena *arena = kit_open(0, 38 * MIB);
    for (int32_t round = 1; round <= 4; round++) {
        npyfs_tensor *sources[COUNT_OF(sizes)], *stored;
        struct change changes[COUNT_OF(sizes)];
        const char *paths[] = {"0.npy", "1.npy", "2.npy"};
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            sources[i] = kit_tensor(sizes[i], round);
            changes[i] = (struct change){CHANGE_PUT, .path = paths[i], .tensors = &sources[i],
                                         .tensor_count = 1};
        }
        assert_ok(provider_commit(npyfs_arena_provider(arena), changes, COUNT_OF(sizes), NULL));
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            assert_ok(npyfs_arena_get(arena, (char[]){paths[i][0], 0}, &stored));
            ck_assert_uint_eq((uintptr_t)stored->data % HEAP_PAGE, SPACE_SKEW);
            ck_assert_int_eq(kit_value(stored), round);
            npyfs_tensor_release(stored);
            npyfs_tensor_release(sources[i]);
        }
        ck_assert_uint_eq(kit_used(arena), 19 * MIB);
        kit_check(arena);
    }
    ck_assert_uint_lt(kit_resident("heap"), HEAP_RESERVE + 38 * MIB + 64 * KIB);
    kit_close(arena);
}
END_TEST

START_TEST(a_repeated_save_finds_warm_pages_until_memory_is_low)
{
    npyfs_arena *arena = kit_open(0, 0);
    npyfs_tensor *tensor = kit_tensor(24 * MIB, 0), *held;
    for (int32_t round = 0; round < 5; round++) {
        npyfs_tensor *draft;
        assert_ok(provider_allocate(npyfs_arena_provider(arena), "x.npy", &tensor->layout, &draft));
        /* A page that was never given back still has what was last written to it. */
        ck_assert_int_eq(((int32_t *)draft->data)[MIB], round < 2 ? 0 : round - 1);
        kit_fill(draft, round + 1);
        assert_ok(
            kit_change(arena, CHANGE_PUT, .path = "x.npy", .tensors = &draft, .tensor_count = 1));
        npyfs_tensor_release(draft);
        assert_ok(kit_change(arena, CHANGE_PUT, .path = "in-between"));
    }
    assert_ok(npyfs_arena_get(arena, "x", &held));
    npyfs_event event = _i ? NPYFS_EVENT_SUSPEND : NPYFS_EVENT_LOW_MEMORY;
    assert_ok(npyfs_provider_notify(npyfs_arena_provider(arena), event));
    ck_assert_uint_eq(kit_resident("heap"), HEAP_RESERVE + 24 * MIB + HEAP_PAGE);
    ck_assert((kit_resident("catalog-wal") == 0) == (event == NPYFS_EVENT_SUSPEND));
    assert_ok(npyfs_provider_notify(npyfs_arena_provider(arena), NPYFS_EVENT_RESUME));
    ck_assert_int_eq(kit_value(held), 5);
    npyfs_tensor_release(held);
    npyfs_tensor_release(tensor);
    kit_close(arena);
}
END_TEST

static uint64_t footprint(void)
{
    return kit_resident("heap") + kit_resident("catalog") + kit_resident("catalog-wal") +
           kit_resident("leases");
}

START_TEST(memory_stays_level_over_many_publishes)
{
    npyfs_arena *arena = kit_open(0, 0);
    npyfs_tensor *tensors[] = {kit_tensor(4, 1), kit_tensor(20000, 1), kit_tensor(70000, 1)};
    npyfs_tensor *viewed = NULL;
    struct change changes[3];
    const char *paths[] = {"run/step.npy", "run/b.npy", "run/w.npy"};
    uint64_t early = 0;
    for (int round = 0; round < 10000; round++) {
        for (size_t i = 0; i < 3; i++)
            changes[i] = (struct change){CHANGE_PUT, CHANGE_PARENTS, paths[i],
                                         .tensors = &tensors[i], .tensor_count = 1};
        if (provider_commit(npyfs_arena_provider(arena), changes, 3, NULL) < 0)
            ck_abort_msg("%s", npyfs_last_error());
        if (round % 10 == 0) {
            npyfs_tensor_release(viewed);
            assert_ok(npyfs_arena_get(arena, "run/w", &viewed));
        }
        early = round == 500 ? footprint() : early;
    }
    ck_assert_uint_le(footprint(), early + 256 * KIB);
    npyfs_tensor_release(viewed);
    for (size_t i = 0; i < 3; i++)
        npyfs_tensor_release(tensors[i]);
    kit_close(arena);
}
END_TEST

/* Only the catalog knows of the filler, so the heap passes 4 GiB without taking the memory. */
static int run_skip_ahead(struct writer *writer, void *context)
{
    bool backed;
    return space_take(writer, 5 * GIB, context, &backed);
}

START_TEST(addresses_stay_put_as_the_heap_grows)
{
    npyfs_arena *arena = kit_open(0, 8 * GIB);
    npyfs_tensor *near, *again;
    uint64_t start;
    assert_ok(kit_put(arena, "near", MIB, 1));
    assert_ok(npyfs_arena_get(arena, "near", &near));
    assert_ok(arena_write(arena, &(struct write_job){.run = run_skip_ahead, .context = &start}));
    assert_ok(kit_put(arena, "far", MIB, 2));
    ck_assert_int_eq(kit_get(arena, "far"), 2);
    assert_ok(npyfs_arena_get(arena, "near", &again));
    ck_assert(again->data == near->data && kit_value(near) == 1);
    npyfs_tensor_release(near);
    npyfs_tensor_release(again);
    npyfs_arena_close(arena);
}
END_TEST

/* Instructions of SQLite's machine since the last call: a measure of work that is not a time. */
static int catalog_work(npyfs_arena *arena)
{
    int work = 0;
    for (struct catalog *catalog = arena->pool.idle; catalog; catalog = catalog->next)
        for (sqlite3_stmt *each = NULL; (each = sqlite3_next_stmt(catalog->db, each));)
            work += sqlite3_stmt_status(each, SQLITE_STMTSTATUS_VM_STEP, 1);
    return work;
}

static int work_of_one_round(npyfs_arena *arena, npyfs_tensor *tensor)
{
    npyfs_provider *first;
    catalog_work(arena);
    assert_ok(npyfs_arena_snapshot(arena, "brief"));
    assert_ok(kit_put(arena, "run/x", 64, 1));
    assert_ok(kit_put(arena, "run/large", 100000, 1));
    assert_ok(
        kit_change(arena, CHANGE_APPEND, .path = "log.npy", .tensors = &tensor, .tensor_count = 1));
    assert_ok(kit_change(arena, CHANGE_RENAME, .path = "many", .target = "moved"));
    assert_ok(kit_change(arena, CHANGE_RENAME, .path = "moved", .target = "many"));
    assert_ok(npyfs_arena_snapshot_drop(arena, "brief"));
    ck_assert(kit_get(arena, "run/x") == 1 && kit_get(arena, "log/1") == 7);
    assert_ok(npyfs_arena_snapshot_open(arena, "0", &first));
    ck_assert_int_eq(kit_load(first, "run/x"), 0);
    npyfs_provider_release(first);
    return catalog_work(arena);
}

START_TEST(work_does_not_grow_with_tensors_arrays_leases_or_snapshots)
{
    npyfs_arena *arena = kit_open(0, 0);
    npyfs_tensor *tensor = kit_tensor(64, 7), *held[600];
    int early = 0;
    assert_ok(kit_change(arena, CHANGE_PUT, .path = "log.npy"));
    for (int i = 0; i < (int)COUNT_OF(held); i++) {
        char name[32];
        snprintf(name, sizeof name, "many/%d", i);
        assert_ok(kit_put(arena, name, 64, i));
        assert_ok(kit_put(arena, "run/x", 64, i));
        assert_ok(kit_change(arena, CHANGE_APPEND, .path = "log.npy", .tensors = &tensor,
                             .tensor_count = 1));
        assert_ok(npyfs_arena_snapshot(arena, name + strlen("many/")));
        assert_ok(kit_put(arena, "leased", 64, i));
        assert_ok(npyfs_arena_get(arena, "leased", &held[i]));
        assert_ok(npyfs_arena_remove(arena, "leased"));
        early = i == 20 ? work_of_one_round(arena, tensor) : early;
    }
    ck_assert_int_lt(work_of_one_round(arena, tensor), early + early / 5);
    for (size_t i = 0; i < COUNT_OF(held); i++)
        npyfs_tensor_release(held[i]);
    npyfs_tensor_release(tensor);
    kit_close(arena);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_allocator_agrees_with_its_model, 0, 3);
    tcase_add_test(tests, the_capacity_counts_tensor_data_to_the_byte);
    tcase_add_test(tests, more_than_the_filesystem_has_is_refused_without_trying);
    tcase_add_test(tests, everything_is_swept_before_a_refusal);
    tcase_add_test(tests, memory_goes_back_at_removal_or_at_the_last_release);
    tcase_add_test(tests, a_large_tensor_starts_in_the_middle_of_a_page_and_counts_to_the_byte);
    tcase_add_loop_test(tests, a_repeated_save_finds_warm_pages_until_memory_is_low, 0, 2);
    tcase_add_test(tests, memory_stays_level_over_many_publishes);
    tcase_add_test(tests, addresses_stay_put_as_the_heap_grows);
    tcase_add_test(tests, work_does_not_grow_with_tensors_arrays_leases_or_snapshots);
    return "arena space";
}
