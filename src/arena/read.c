#include "arena/read.h"

#include "arena/array.h"

#include <inttypes.h>
#include <stdlib.h>

/* Returns 1 if `*leased` is now the object that was found, and is safe. */
static int try_lease(npyfs_arena *arena, struct catalog *catalog, find_fn *find, void *context,
                     uint64_t *leased)
{
    struct leases *leases = &arena->leases;
    int rc = leases_verify(leases, 0);
    if (rc < 0)
        return rc;
    uint32_t sweeps = leases->board->sweeps;
    uint64_t object;
    rc = find(catalog, context, &object);
    if (rc < 0 || object == *leased)
        return rc < 0 ? rc : 1; /* a lease from before the lookup */

    leases_drop(leases, *leased);
    *leased = 0;
    if (object && (rc = leases_take(leases, object)) < 0)
        return rc;
    *leased = object;
    /*
     * A sweep that began before the lookup frees only what the lookup could no longer see, and one
     * that begins after now sees the lease.
     */
    return leases->board->sweeps == sweeps;
}

int view_find_and_lease(const struct view *view, find_fn *find, void *context, uint64_t *out_object,
                        struct catalog **out_catalog)
{
    npyfs_arena *arena = view->arena;
    *out_object = 0;
    int rc = 0;
    while (rc == 0 && (rc = connections_read(view->pool, out_catalog)) == 0) {
        rc = try_lease(arena, *out_catalog, find, context, out_object);
        if (rc > 0)
            return 0;
        connections_give(view->pool, *out_catalog);
    }
    leases_drop(&arena->leases, *out_object);
    return error_negate(-rc);
}

int arena_stat(npyfs_provider *provider, const char *path, struct entry *out_entry)
{
    struct view *view = view_of(provider);
    struct lens lens = {.snapshot = &view->snapshot};
    int rc = connections_read(view->pool, &lens.catalog);
    if (rc < 0)
        return rc;
    struct spot spot;
    rc = record_lookup(lens, path, &spot);
    connections_give(view->pool, lens.catalog);
    if (rc == 0)
        *out_entry = record_entry(view, &spot.record, spot.moved);
    return rc;
}

/* A file of several arrays. Its one lease covers them all, and they are fetched when asked for. */
struct series {
    struct content content;
    npyfs_arena *arena;
    struct record file;
};

static int series_array(struct content *content, uint64_t index, npyfs_tensor **out_tensor)
{
    struct series *series = CONTAINER_OF(content, struct series, content);
    *out_tensor = NULL;
    if (index >= series->file.arrays)
        return error_set(ERANGE, "the file has no array %" PRIu64, index);
    struct catalog *catalog;
    int rc = connections_read(&series->arena->pool, &catalog);
    if (rc < 0)
        return rc;
    rc = array_map(series->arena, catalog, &series->file, index, out_tensor);
    connections_give(&series->arena->pool, catalog);
    return rc;
}

static int series_locate(struct content *content, enum npy_view view, uint64_t offset,
                         uint64_t *out_index, uint64_t *out_start)
{
    struct series *series = CONTAINER_OF(content, struct series, content);
    if (offset >= series->file.size[view])
        return error_set(ERANGE, "the file has no byte %" PRIu64, offset);
    struct catalog *catalog;
    int rc = connections_read(&series->arena->pool, &catalog);
    if (rc < 0)
        return rc;
    *out_index = *out_start = 0;
    for (uint64_t beyond = series->file.arrays; beyond - *out_index > 1;) {
        uint64_t middle = *out_index + (beyond - *out_index) / 2;
        struct array_row row;
        if ((rc = array_read(catalog, &series->file, middle, &row, NULL)) < 0)
            break;
        if (row.offset[view] > offset) {
            beyond = middle;
        } else {
            *out_index = middle;
            *out_start = row.offset[view];
        }
    }
    connections_give(&series->arena->pool, catalog);
    return rc;
}

static void series_destroy(struct content *content)
{
    struct series *series = CONTAINER_OF(content, struct series, content);
    arena_unlease(series->arena, series->file.id, series->file.size[NPY_RAW]);
    arena_release(series->arena);
    free(series);
}

static const struct content_ops series_ops = {series_array, series_locate, series_destroy};

static int series_new(npyfs_arena *arena, const struct record *file, const struct entry *entry,
                      struct content **out_content)
{
    struct series *series = malloc(sizeof *series);
    int rc = series ? leases_take(&arena->leases, file->id) : error_no_memory();
    if (rc < 0) {
        free(series);
        return rc;
    }
    *series = (struct series){{.ops = &series_ops, .entry = *entry}, arena_retain(arena), *file};
    refs_init(&series->content.refs);
    *out_content = &series->content;
    return 0;
}

struct file_search {
    const struct snapshot *snapshot;
    const char *path;
    struct spot spot;
};

static int find_file(struct catalog *catalog, void *context, uint64_t *out_object)
{
    struct file_search *search = context;
    int rc = record_lookup((struct lens){catalog, search->snapshot}, search->path, &search->spot);
    if (rc == 0 && record_is_folder(&search->spot.record))
        return error_set(EISDIR, "%s is a folder, not a file", search->path);
    *out_object = search->spot.record.id;
    return rc;
}

int arena_open_file(npyfs_provider *provider, const char *path, struct content **out_content)
{
    *out_content = NULL;
    struct view *view = view_of(provider);
    npyfs_arena *arena = view->arena;
    struct file_search search = {.snapshot = &view->snapshot, .path = path};
    struct catalog *catalog;
    uint64_t object;
    int rc = view_find_and_lease(view, find_file, &search, &object, &catalog);
    if (rc < 0)
        return rc;

    struct record *file = &search.spot.record;
    struct entry entry = record_entry(view, file, search.spot.moved);
    npyfs_tensor *only = NULL;
    file->version = entry.version;
    if (file->arrays == 1)
        rc = array_map(arena, catalog, file, 0, &only);
    connections_give(view->pool, catalog);

    if (rc == 0)
        rc = file->arrays > 1 ? series_new(arena, file, &entry, out_content)
                              : content_new(&entry, only, out_content);
    npyfs_tensor_release(only);
    leases_drop(&arena->leases, object);
    return rc < 0 ? error_prefix(rc, "%s", path) : 0;
}
