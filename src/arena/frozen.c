#include "arena/frozen.h"

#include "arena/array.h"
#include "arena/fork.h"
#include "arena/read.h"
#include "arena/snapshot.h"
#include "base/clock.h"
#include "base/grow.h"

#include <stdlib.h>

/* Sets the stamps of copies apart from the catalog's, and from those of other freezes. */
#define COPY_STAMPS (UINT64_C(1) << 61)
#define COPY_STAMP_STEP (UINT64_C(1) << 40)

struct private_copy {
    uint64_t stamp; /* as its entry shows it */
    npyfs_tensor *tensor;
};

struct frozen {
    struct view view;
    struct image image;
    struct connections pool;
    struct lease_set leased;
    struct private_copy *copies; /* in the order of their stamps */
    size_t copy_count, copy_capacity;
};

static struct frozen *frozen_of(npyfs_provider *provider)
{
    return CONTAINER_OF(view_of(provider), struct frozen, view);
}

static int compare_copies(const void *a, const void *b)
{
    uint64_t first = ((const struct private_copy *)a)->stamp;
    uint64_t second = ((const struct private_copy *)b)->stamp;
    return (first > second) - (first < second);
}

static int frozen_open(npyfs_provider *provider, const char *path, struct content **out_content)
{
    const struct frozen *frozen = frozen_of(provider);
    int rc = arena_open_file(provider, path, out_content);
    if (rc < 0 || frozen->copy_count == 0)
        return rc;
    struct content *live = *out_content;
    const struct private_copy wanted = {.stamp = live->entry.stamp};
    const struct private_copy *copy =
        bsearch(&wanted, frozen->copies, frozen->copy_count, sizeof wanted, compare_copies);
    if (!copy)
        return 0;
    rc = content_new(&live->entry, copy->tensor, out_content);
    content_release(live);
    return rc;
}

static void frozen_destroy(npyfs_provider *provider)
{
    struct frozen *frozen = frozen_of(provider);
    npyfs_arena *arena = frozen->view.arena;
    fork_close_pool(arena, &frozen->pool);
    image_free(&frozen->image);
    for (size_t i = 0; i < frozen->copy_count; i++)
        npyfs_tensor_release(frozen->copies[i].tensor);
    leases_keep_only(&arena->leases, &frozen->leased, NULL);
    lease_set_deinit(&frozen->leased);
    arena_release(arena);
    free(frozen->copies);
    free(frozen);
}

static const struct provider_ops frozen_ops = {VIEW_OPS, .open = frozen_open,
                                               .destroy = frozen_destroy};

/* Adds the objects that a query gives to a set. */
static int collect(struct catalog *catalog, const char *sql, struct lease_set *set)
{
    sqlite3_stmt *rows;
    uint64_t object;
    int rc = sql_start(catalog, sql, NO_ARGS, &rows);
    while (rc == 0 && (rc = sql_step(rows, INTO(object))) > 0)
        rc = lease_set_add(set, object);
    return rc;
}

/* A lease on a shared tensor's hold would pass for a job's, and make its removal fail. */
static int lease_all_but_holds(struct frozen *frozen)
{
    npyfs_arena *arena = frozen->view.arena;
    struct lease_set holds = {0};
    struct catalog *catalog;
    int rc = connections_read(&arena->pool, &catalog);
    if (rc < 0)
        return rc;
    rc = collect(catalog, "SELECT hold FROM entries CROSS JOIN objects USING (id) WHERE kind = 1",
                 &holds);
    connections_give(&arena->pool, catalog);
    /* Damage to the table `objects` is no reason not to read. */
    if (rc == 0 || rc == -EIO)
        rc = leases_take_all(&arena->leases, &holds, &frozen->leased);
    lease_set_deinit(&holds);
    return rc;
}

/*
 * A lease protects only what is looked up after it, and which objects the image will need is not
 * known before. So all are leased first, and the needless ones let go. Returns 1 if that sufficed.
 */
static int try_capture(struct frozen *frozen)
{
    npyfs_arena *arena = frozen->view.arena;
    struct lease_set needed = {0};
    struct catalog *catalog;
    int rc = lease_all_but_holds(frozen);
    if (rc == 0)
        rc = connections_copy(&arena->pool, &frozen->image);
    if (rc == 0 && (rc = connections_read(&frozen->pool, &catalog)) == 0) {
        rc = collect(catalog, "SELECT id FROM entries WHERE kind < 2 AND id > 0", &needed);
        connections_give(&frozen->pool, catalog);
    }
    if (rc == 0 && needed.limit > 0)
        rc = leases_verify(&arena->leases, needed.limit - 1);
    if (rc == 0 && (rc = lease_set_includes(&frozen->leased, &needed)))
        leases_keep_only(&arena->leases, &frozen->leased, &needed);
    lease_set_deinit(&needed);
    return rc;
}

static int capture(struct frozen *frozen)
{
    int rc = 0;
    for (int attempt = 0; rc == 0 && attempt < PROVIDER_MAX_ATTEMPTS; attempt++) {
        connections_forget(&frozen->pool);
        image_free(&frozen->image);
        rc = try_capture(frozen);
    }
    return rc == 0 ? error_set(EBUSY, "the arena grows too quickly to be frozen") : rc < 0 ? rc : 0;
}

/* Opens the image's shared tensors as `copies`, which are not yet copies. */
static int open_shared(struct frozen *frozen)
{
    struct catalog *catalog;
    sqlite3_stmt *rows;
    struct record file;
    int rc = connections_read(&frozen->pool, &catalog);
    if (rc < 0)
        return rc;
    rc =
        sql_start(catalog, "SELECT " RECORD_COLUMNS " FROM entries WHERE kind = 1", NO_ARGS, &rows);
    while (rc == 0 && (rc = sql_step(rows, INTO(file))) > 0 && (rc = record_check(&file)) == 0) {
        struct private_copy copy = {.stamp = record_entry(&frozen->view, &file, 0).stamp};
        rc = grow(&frozen->copies, &frozen->copy_capacity, frozen->copy_count + 1);
        if (rc == 0)
            rc = array_map(frozen->view.arena, catalog, &file, 0, &copy.tensor);
        if (rc == 0)
            frozen->copies[frozen->copy_count++] = copy;
    }
    connections_give(&frozen->pool, catalog);
    return rc;
}

static int make_private(npyfs_tensor **tensor)
{
    npyfs_tensor *shared = *tensor, *copy;
    int rc = tensor_new(&shared->layout, &copy);
    if (rc < 0)
        return rc;
    copy->flags = 0;
    copy->version = shared->version;
    copy->header_size = shared->header_size;
    rc = npyfs_tensor_read(shared, 0, copy->data, shared->layout.bytes);
    npyfs_tensor_release(shared);
    *tensor = copy;
    return rc;
}

static int capture_and_open_shared(struct frozen *frozen)
{
    while (frozen->copy_count > 0)
        npyfs_tensor_release(frozen->copies[--frozen->copy_count].tensor);
    int rc = capture(frozen);
    return rc < 0 ? rc : open_shared(frozen);
}

/* Starts again behind the fill gate, so that no commit comes between the image and the copies. */
static int capture_with_copies(struct frozen *frozen)
{
    npyfs_arena *arena = frozen->view.arena;
    int rc = gate_enter(&arena->gates[GATE_FILL], arena->timeout_ms);
    if (rc < 0)
        return rc;
    rc = capture_and_open_shared(frozen);
    for (size_t i = 0; rc == 0 && i < frozen->copy_count; i++)
        rc = make_private(&frozen->copies[i].tensor);
    gate_leave(&arena->gates[GATE_FILL]);
    if (frozen->copy_count > 0)
        qsort(frozen->copies, frozen->copy_count, sizeof *frozen->copies, compare_copies);
    return rc < 0 ? error_prefix(rc, "cannot copy the shared tensors") : 0;
}

int frozen_new(npyfs_arena *arena, npyfs_provider **out_frozen)
{
    static _Atomic uint16_t freezes;
    struct frozen *frozen = calloc(1, sizeof *frozen);
    if (!frozen)
        return error_no_memory();
    provider_init(&frozen->view.provider, &frozen_ops);
    frozen->view.arena = arena_retain(arena);
    frozen->view.pool = &frozen->pool;
    frozen->view.snapshot.time = (uint64_t)clock_now(CLOCK_REALTIME);
    frozen->view.copy_stamps = COPY_STAMPS + freezes++ * COPY_STAMP_STEP;
    fork_open_pool(arena, &frozen->pool, &frozen->image);

    int rc = capture_and_open_shared(frozen);
    if (rc == 0 && frozen->copy_count > 0)
        rc = capture_with_copies(frozen);
    if (rc < 0)
        frozen_destroy(&frozen->view.provider);
    else
        *out_frozen = &frozen->view.provider;
    return rc;
}
