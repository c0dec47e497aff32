#include "arena/array.h"

#include "arena/detach.h"
#include "arena/space.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    DTYPE_COLUMN = sizeof(struct array_row) / sizeof(uint64_t),
    SHAPE_COLUMN
};

struct array {
    npyfs_tensor tensor;
    npyfs_arena *arena;
    uint64_t object;
    uint64_t hold;
    uint64_t file_size;
};

static int read_layout(sqlite3_stmt *statement, const struct array_row *row, struct layout *layout)
{
    int64_t shape[NPYFS_MAX_RANK];
    const void *stored = sqlite3_column_blob(statement, SHAPE_COLUMN);
    size_t size = (size_t)sqlite3_column_bytes(statement, SHAPE_COLUMN);
    if (size > sizeof shape || size % sizeof *shape != 0)
        return catalog_damaged("found a shape of %zu bytes", size);
    if (size > 0 && !stored)
        return error_no_memory();
    if (size > 0)
        memcpy(shape, stored, size);

    const char *spelling;
    const struct dtype *dtype = NULL;
    int rc = sql_string(statement, DTYPE_COLUMN, &spelling);
    if (rc == 0)
        rc = dtype_parse(spelling ? spelling : "", &dtype);
    if (rc < 0)
        return rc == -EINVAL ? catalog_damaged("%s", npyfs_last_error()) : rc;
    rc = layout_init(layout, dtype_in_arena(dtype), size / sizeof *shape, shape, row->fortran);
    if (rc < 0)
        rc = catalog_damaged("%s", npyfs_last_error());
    else if (layout->bytes != row->bytes)
        rc = catalog_damaged("found %" PRIu64 " bytes for %s, expected %" PRIu64, row->bytes,
                             layout_describe(layout).text, layout->bytes);
    if (rc < 0)
        dtype_release(dtype);
    return rc;
}

static int read_row(struct catalog *catalog, uint64_t object, uint64_t position,
                    struct array_row *out_row, struct layout *out_layout)
{
    sqlite3_stmt *statement;
    int rc = sql_start(catalog,
                       "SELECT start, bytes, wide_offset, raw_offset, header_size, fortran, dtype,"
                       " shape FROM arrays WHERE object = ? AND position = ?",
                       ARGS(object, position), &statement);
    if (rc < 0 || (rc = sql_step(statement, INTO(*out_row))) < 0)
        return rc;
    const struct array_row *row = out_row;
    if (rc == 0)
        return catalog_damaged("array %" PRIu64 " is missing", position);
    if ((row->start | row->bytes | row->offset[0] | row->offset[1]) >= HEAP_LIMIT ||
        row->start % SPACE_ALIGNMENT != 0 || (row->bytes > 0 && row->start < HEAP_RESERVE) ||
        row->header_size > NPY_MAX_HEADER_TEXT + NPY_PREFIX_SIZE || row->fortran > 1)
        return catalog_damaged("array %" PRIu64 " is impossible", position);
    rc = out_layout ? read_layout(statement, row, out_layout) : 0;
    sqlite3_reset(statement);
    return rc;
}

/* Readers of the file trust its sizes to be those of its arrays. */
static int check_extent_in_file(struct catalog *catalog, const struct record *file,
                                uint64_t position, const struct array_row *row,
                                const struct layout *layout)
{
    struct array_row next = {.offset = {file->size[0], file->size[1]}};
    int rc =
        position + 1 < file->arrays ? read_row(catalog, file->id, position + 1, &next, NULL) : 0;
    for (enum npy_view view = 0; rc == 0 && view < NPY_VIEW_COUNT; view++) {
        uint64_t size =
            npy_header_size(layout, view, row->header_size) + npy_data_size(layout, view);
        if (row->offset[view] + size != next.offset[view] || (position == 0 && row->offset[view]))
            rc = catalog_damaged("array %" PRIu64 ", %s, does not fit its place in the file",
                                 position, layout_describe(layout).text);
    }
    return rc;
}

int array_read(struct catalog *catalog, const struct record *file, uint64_t position,
               struct array_row *out_row, struct layout *out_layout)
{
    int rc = read_row(catalog, file->id, position, out_row, out_layout);
    if (rc < 0 || !out_layout)
        return rc;
    rc = check_extent_in_file(catalog, file, position, out_row, out_layout);
    if (rc < 0)
        dtype_release(out_layout->dtype);
    return rc;
}

int array_append(struct writer *writer, struct record *file, const npyfs_tensor *tensor,
                 uint64_t start)
{
    const struct layout *layout = &tensor->layout;
    sqlite3_stmt *insert;
    int rc = sql_start(writer->catalog, "INSERT INTO arrays VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                       ARGS(file->id, file->arrays, start, layout->bytes, file->size[NPY_WIDE],
                            file->size[NPY_RAW], tensor->header_size, layout->fortran),
                       &insert);
    if (rc < 0)
        return rc;
    sql_bind_string(insert, 9, layout->dtype->name);
    sql_bind_bytes(insert, 10, layout->shape, layout->rank * sizeof *layout->shape);

    struct entry measured;
    entry_measure(&measured, tensor);
    file->arrays++;
    for (size_t view = 0; view < NPY_VIEW_COUNT; view++)
        file->size[view] += measured.size[view];
    return sql_finish_change(insert);
}

static void destroy_array(npyfs_tensor *tensor)
{
    struct array *array = CONTAINER_OF(tensor, struct array, tensor);
    leases_drop(&array->arena->leases, array->hold);
    arena_unlease(array->arena, array->object, array->file_size);
    arena_release(array->arena);
    free(array);
}

/* With no lease, only the absence of any write since the open shows that the bytes were right. */
static int read_detached(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    const struct array *array = CONTAINER_OF(tensor, struct array, tensor);
    memcpy(buffer, (const char *)tensor->data + offset, size);
    return detach_require_unchanged(&array->arena->folder);
}

static const struct tensor_ops array_ops = {.destroy = destroy_array};
static const struct tensor_ops detached_ops = {.read = read_detached, .destroy = destroy_array};

static int make_tensor(npyfs_arena *arena, const struct record *file, const struct array_row *row,
                       const struct layout *layout, npyfs_tensor **out_tensor)
{
    bool shared = file->kind == RECORD_SHARED;
    bool writable = shared && !arena->read_only;
    void *data = NULL;
    int rc = detach_require_unchanged(&arena->folder);
    if (rc == 0)
        rc = heap_map(&arena->heap, row->start, row->bytes, writable, &data);
    if (rc < 0)
        return rc;
    struct array *array = calloc(1, sizeof *array);
    rc = array ? leases_take(&arena->leases, file->id) : error_no_memory();
    if (rc < 0) {
        free(array);
        return rc;
    }
    npyfs_tensor *tensor = *out_tensor = &array->tensor;
    tensor_init(tensor, arena->folder.detached ? &detached_ops : &array_ops, layout);
    tensor->data = data;
    tensor->flags = (shared ? NPYFS_TENSOR_SHARED : 0) | (writable ? NPYFS_TENSOR_WRITABLE : 0);
    tensor->version = file->version;
    tensor->header_size = (uint32_t)row->header_size;
    array->arena = arena_retain(arena);
    array->object = file->id;
    array->file_size = file->size[NPY_RAW];
    return 0;
}

int array_map(npyfs_arena *arena, struct catalog *catalog, const struct record *file,
              uint64_t position, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    struct array_row row;
    struct layout layout;
    int rc = array_read(catalog, file, position, &row, &layout);
    if (rc < 0)
        return rc;
    rc = make_tensor(arena, file, &row, &layout, out_tensor);
    dtype_release(layout.dtype);
    return rc;
}

void array_adopt_hold(npyfs_tensor *tensor, uint64_t hold)
{
    CONTAINER_OF(tensor, struct array, tensor)->hold = hold;
}
