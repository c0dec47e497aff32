/*
 * In every format, the stored values fall into runs of one length that are contiguous in the dense
 * tensor. Opening it sorts those by their places, and a read copies the ones in its range.
 */
#include "stores/torch/sparse.h"

#include "base/bytes.h"
#include "base/util.h"
#include "tensor/cast.h"
#include "tensor/convert.h"
#include "tensor/half.h"
#include "tensor/widen.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The widest element, complex128. */
#define ITEM_MAX 16

/* Both in bytes. */
struct run {
    uint64_t place;
    uint64_t source; /* among the values */
};

struct sparse {
    npyfs_tensor tensor;
    npyfs_tensor *values;
    uint64_t run_size;
    struct run *runs;
    size_t count;
};

static size_t operand_count(struct sparse_format format)
{
    return format.compressed ? SPARSE_OPERANDS : SPARSE_STARTS;
}

static uint64_t product(const int64_t *numbers, size_t count)
{
    uint64_t result = 1;
    for (size_t i = 0; i < count; i++)
        result *= (uint64_t)numbers[i];
    return result;
}

/* Gives -EIO unless it is below `bound`. */
static int load_index(const npyfs_tensor *indices, uint64_t number, uint64_t bound,
                      uint64_t *out_index)
{
    int64_t index = indices->layout.dtype->id == DTYPE_INT32 ? ((int32_t *)indices->data)[number]
                                                             : ((int64_t *)indices->data)[number];
    *out_index = (uint64_t)index;
    if (*out_index < bound)
        return 0;
    return error_set(EIO,
                     "damaged: found the sparse index %" PRId64 ", expected one below %" PRIu64,
                     index, bound);
}

static int reserve_runs(struct sparse *self, uint64_t run_items)
{
    self->run_size = run_items * self->tensor.layout.dtype->block_bytes;
    self->runs = calloc(self->values->layout.items / run_items + 1, sizeof *self->runs);
    return self->runs ? 0 : error_no_memory();
}

/* The indices are (sparse axes, entries), and the values (entries, dense axes...). */
static int list_coordinates(struct sparse *self, const npyfs_tensor *indices)
{
    const struct layout *layout = &self->tensor.layout;
    size_t axes = (size_t)indices->layout.shape[0];
    uint64_t entries = (uint64_t)indices->layout.shape[1];
    int rc = reserve_runs(self, product(layout->shape + axes, layout->rank - axes));
    for (uint64_t entry = 0; rc == 0 && entry < entries; entry++) {
        uint64_t place = 0, index;
        for (size_t axis = 0; rc == 0 && axis < axes; axis++) {
            rc = load_index(indices, axis * entries + entry, (uint64_t)layout->shape[axis], &index);
            place = place * (uint64_t)layout->shape[axis] + index;
        }
        self->runs[self->count++] = (struct run){place * self->run_size, entry * self->run_size};
    }
    return rc;
}

/* A stack of matrices of blocks. Without blocks, each is one element high and wide. */
struct grid {
    bool by_column;
    const npyfs_tensor *indices, *starts;
    uint64_t rows, columns; /* of blocks */
    uint64_t height;        /* of a block, each of whose rows is a run */
    uint64_t entries;       /* in each matrix */
};

static int list_matrix(struct sparse *self, const struct grid *grid, uint64_t matrix)
{
    uint64_t lines = grid->by_column ? grid->columns : grid->rows;
    uint64_t across = grid->by_column ? grid->rows : grid->columns;
    int rc = 0;
    for (uint64_t line = 0, entry = 0, end, index; rc == 0 && line < lines; line++) {
        rc = load_index(grid->starts, matrix * (lines + 1) + line + 1, grid->entries + 1, &end);
        if (rc == 0 && end < entry)
            rc = error_set(EIO, "damaged: found compressed sparse indices out of order");
        for (; rc == 0 && entry < end; entry++) {
            uint64_t block = matrix * grid->entries + entry;
            rc = load_index(grid->indices, block, across, &index);
            uint64_t row = grid->by_column ? index : line, column = grid->by_column ? line : index;
            uint64_t top = (matrix * grid->rows + row) * grid->height;
            for (uint64_t i = 0; i < grid->height; i++)
                self->runs[self->count++] =
                    (struct run){((top + i) * grid->columns + column) * self->run_size,
                                 (block * grid->height + i) * self->run_size};
        }
    }
    return rc;
}

/* The indices are (stack..., entries), the values (stack..., entries, block..., dense axes...). */
static int list_compressed(struct sparse *self, struct sparse_format format,
                           npyfs_tensor *const *operands)
{
    const struct layout *layout = &self->tensor.layout;
    size_t stack = operands[SPARSE_INDICES]->layout.rank - 1;
    const int64_t *matrix = layout->shape + stack, *values = self->values->layout.shape + stack;
    uint64_t height = format.blocked ? (uint64_t)values[1] : 1;
    uint64_t width = format.blocked ? (uint64_t)values[2] : 1;
    struct grid grid = {.by_column = format.by_column,
                        .indices = operands[SPARSE_INDICES],
                        .starts = operands[SPARSE_STARTS],
                        .rows = (uint64_t)matrix[0] / height,
                        .columns = (uint64_t)matrix[1] / width,
                        .height = height,
                        .entries = (uint64_t)values[0]};
    int rc = reserve_runs(self, width * product(matrix + 2, layout->rank - stack - 2));
    for (uint64_t i = 0; rc == 0 && i < product(layout->shape, stack); i++)
        rc = list_matrix(self, &grid, i);
    return rc;
}

static float widen_item(const struct dtype *dtype, const char *item)
{
    if (dtype->id == DTYPE_FLOAT16)
        return half_to_float(load_u16(item));
    float value;
    widen_kernel(dtype->id)(item, 1, &value);
    return value;
}

static int add_item(const struct dtype *dtype, char *sum, const char *term)
{
    size_t size = dtype->block_bytes;
    if (dtype->id <= DTYPE_UINT64) {
        uint64_t a = 0, b = 0;
        memcpy(&a, sum, size);
        memcpy(&b, term, size);
        a = dtype->id == DTYPE_BOOL ? a | b : a + b;
        memcpy(sum, &a, size);
    } else if (dtype->id == DTYPE_FLOAT32 || dtype->id == DTYPE_COMPLEX64) {
        for (size_t i = 0; i < size / sizeof(float); i++)
            ((float *)(void *)sum)[i] += ((const float *)(const void *)term)[i];
    } else if (dtype->id == DTYPE_FLOAT64 || dtype->id == DTYPE_COMPLEX128) {
        for (size_t i = 0; i < size / sizeof(double); i++)
            ((double *)(void *)sum)[i] += ((const double *)(const void *)term)[i];
    } else if (cast_writes(dtype)) {
        cast_value(widen_item(dtype, sum) + widen_item(dtype, term), dtype, sum);
    } else {
        return error_set(EIO, "found sparse %s with an index twice; coalesce it", dtype->name);
    }
    return 0;
}

static int compare_runs(const void *left, const void *right)
{
    const struct run *a = left, *b = right;
    if (a->place != b->place)
        return a->place < b->place ? -1 : 1;
    return (a->source > b->source) - (a->source < b->source);
}

/* Sorts the runs, and adds up those that have one place. */
static int coalesce(struct sparse *self)
{
    const struct dtype *dtype = self->tensor.layout.dtype;
    char *values = self->values->data;
    qsort(self->runs, self->count, sizeof *self->runs, compare_runs);
    size_t kept = 0;
    int rc = 0;
    for (const struct run *run = self->runs; run < self->runs + self->count; run++) {
        if (kept == 0 || self->runs[kept - 1].place != run->place) {
            self->runs[kept++] = *run;
            continue;
        }
        for (uint64_t at = 0; rc == 0 && at < self->run_size; at += dtype->block_bytes)
            rc = add_item(dtype, values + self->runs[kept - 1].source + at,
                          values + run->source + at);
    }
    self->count = kept;
    return rc;
}

static int read_sparse(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    const struct sparse *self = CONTAINER_OF(tensor, struct sparse, tensor);
    size_t low = 0;
    for (size_t high = self->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (self->runs[middle].place + self->run_size > offset)
            high = middle;
        else
            low = middle + 1;
    }
    memset(buffer, 0, size);
    for (size_t i = low; i < self->count && self->runs[i].place < offset + size; i++) {
        const struct run *run = &self->runs[i];
        uint64_t start = max_u64(run->place, offset);
        uint64_t end = min_u64(run->place + self->run_size, offset + size);
        memcpy((char *)buffer + (start - offset),
               (char *)self->values->data + run->source + (start - run->place), end - start);
    }
    return 0;
}

static void destroy_sparse(npyfs_tensor *tensor)
{
    struct sparse *self = CONTAINER_OF(tensor, struct sparse, tensor);
    npyfs_tensor_release(self->values);
    free(self->runs);
    free(self);
}

/* Brings a view into private memory, in C order. */
static int load_view(const struct view *view, struct input *input, npyfs_tensor **out_copy)
{
    npyfs_tensor *stored = NULL;
    int rc = view_to_tensor(view, input, &stored);
    if (rc < 0)
        return rc;
    struct layout layout = stored->layout;
    layout.fortran = false;
    rc = tensor_new(&layout, out_copy);
    if (rc == 0)
        rc = convert_into(stored, &layout, (*out_copy)->data);
    npyfs_tensor_release(stored);
    return rc;
}

static int fill(struct sparse *self, const struct index_item *item)
{
    struct sparse_format format;
    memcpy(&format, item->extra, sizeof format);
    const char *packed = (const char *)item->extra + sizeof format;
    npyfs_tensor *operands[SPARSE_OPERANDS] = {NULL};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < operand_count(format); i++) {
        struct view view;
        packed = view_unpack(packed, &view);
        rc = load_view(&view, item->input, &operands[i]);
    }
    self->values = operands[SPARSE_VALUES];
    if (rc == 0 && item->layout->items > 0) {
        rc = format.compressed ? list_compressed(self, format, operands)
                               : list_coordinates(self, operands[SPARSE_INDICES]);
        rc = rc < 0 ? rc : coalesce(self);
    }
    npyfs_tensor_release(operands[SPARSE_INDICES]);
    npyfs_tensor_release(operands[SPARSE_STARTS]);
    return rc;
}

static int open_sparse(const struct index_item *item, npyfs_tensor **out_tensor)
{
    static const struct tensor_ops ops = {.read = read_sparse, .destroy = destroy_sparse};
    struct sparse *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    tensor_init(&self->tensor, &ops, item->layout);
    int rc = fill(self, item);
    if (rc < 0)
        npyfs_tensor_release(&self->tensor);
    else
        *out_tensor = &self->tensor;
    return rc;
}

static bool same_axes(const int64_t *a, const int64_t *b, size_t count)
{
    return memcmp(a, b, count * sizeof *a) == 0;
}

static bool coordinates_fit(const struct view *views, const struct layout *whole)
{
    const struct view *indices = &views[SPARSE_INDICES], *values = &views[SPARSE_VALUES];
    return indices->rank == 2 && values->rank > 0 && values->shape[0] == indices->shape[1] &&
           (uint64_t)indices->shape[0] + values->rank - 1 == whole->rank &&
           same_axes(values->shape + 1, whole->shape + indices->shape[0], values->rank - 1);
}

static bool compressed_fit(struct sparse_format format, const struct view *views,
                           const struct layout *whole)
{
    const struct view *indices = &views[SPARSE_INDICES], *values = &views[SPARSE_VALUES];
    const struct view *starts = &views[SPARSE_STARTS];
    size_t stack = indices->rank - 1, leading = indices->rank + (format.blocked ? 2 : 0);
    if (indices->rank == 0 || starts->rank != indices->rank || whole->rank < stack + 2 ||
        values->rank != leading + whole->rank - stack - 2)
        return false;
    const int64_t ones[] = {1, 1}, *matrix = whole->shape + stack;
    const int64_t *block = format.blocked ? values->shape + indices->rank : ones;
    return block[0] > 0 && block[1] > 0 && matrix[0] % block[0] == 0 && matrix[1] % block[1] == 0 &&
           starts->shape[stack] - 1 == matrix[format.by_column] / block[format.by_column] &&
           same_axes(starts->shape, whole->shape, stack) &&
           same_axes(indices->shape, whole->shape, stack) &&
           same_axes(values->shape, indices->shape, indices->rank) &&
           same_axes(values->shape + leading, matrix + 2, values->rank - leading);
}

/*
 * Each view is brought into memory, so it may not be a broadcast of far more than the file has. One
 * value for all the indices, as the matrix of a graph may have, is in proportion.
 */
static bool is_affordable(const struct view *views, size_t number)
{
    const struct view *view = &views[number], *indices = &views[SPARSE_INDICES];
    uint64_t spare =
        number == SPARSE_VALUES ? product(indices->shape, indices->rank) * ITEM_MAX : 0;
    bool typed = number == SPARSE_VALUES ? dtype_of(view->id)->block_items == 1
                                         : view->id == DTYPE_INT32 || view->id == DTYPE_INT64;
    return typed && product(view->shape, view->rank) * dtype_of(view->id)->block_bytes <=
                        view->storage.size + spare;
}

int sparse_describe(struct sparse_format format, const struct view views[SPARSE_OPERANDS],
                    size_t rank, const int64_t *shape, struct found *found)
{
    int rc = layout_init(&found->layout, dtype_of(views[SPARSE_VALUES].id), rank, shape, false);
    text_add(&found->extra, &format, sizeof format);
    for (size_t i = 0; rc == 0 && i < operand_count(format); i++) {
        rc = view_pack(&views[i], &found->extra);
        if (rc == 0 && !is_affordable(views, i))
            rc = error_set(ENOTSUP, "found a sparse tensor with a part of an unusual type or size");
    }
    if (rc < 0)
        return rc;
    if (format.compressed ? !compressed_fit(format, views, &found->layout)
                          : !coordinates_fit(views, &found->layout))
        return error_set(EIO, "damaged: found indices and values that do not fit the sparse %s",
                         layout_describe(&found->layout).text);
    found->open = open_sparse;
    return 0;
}
