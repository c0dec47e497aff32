#include "tensor/slice.h"

#include "base/error.h"
#include "base/util.h"
#include "tensor/convert.h"
#include "tensor/widen.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* One for each axis of the source, one for each new axis, and an ellipsis. */
#define MAX_TERMS (2 * NPYFS_MAX_RANK + 1)

enum term_kind {
    TERM_POSITION,
    TERM_RANGE,
    TERM_ELLIPSIS,
    TERM_NEW_AXIS,
};

/* What stands between two commas. A position is kept in `start`. */
struct term {
    enum term_kind kind;
    bool has_start;
    bool has_stop;
    int64_t start;
    int64_t stop;
    int64_t step;
};

struct terms {
    struct term items[MAX_TERMS];
    size_t count;
    size_t consumed; /* how many of the source's axes they name */
    bool has_ellipsis;
};

static bool take(const char **at, const char *word)
{
    *at += strspn(*at, " ");
    size_t size = strlen(word);
    bool found = strncmp(*at, word, size) == 0;
    *at += found ? size : 0;
    return found;
}

/* Python's integers have no limit. Those that we cannot hold are beyond any axis anyway. */
static bool take_integer(const char **at, int64_t *out_value)
{
    *at += strspn(*at, " ");
    const char *digits = *at + (**at == '-' || **at == '+');
    if (*digits < '0' || *digits > '9')
        return false;
    char *end;
    long long value = strtoll(*at, &end, 10);
    *out_value = value < -INT64_MAX ? -INT64_MAX : value;
    *at = end;
    return true;
}

static bool take_term(const char **at, struct term *term)
{
    *term = (struct term){.step = 1};
    if (take(at, "...")) {
        term->kind = TERM_ELLIPSIS;
        return true;
    }
    if (take(at, "None")) {
        term->kind = TERM_NEW_AXIS;
        return true;
    }
    term->has_start = take_integer(at, &term->start);
    if (!take(at, ":"))
        return term->has_start;
    term->kind = TERM_RANGE;
    term->has_stop = take_integer(at, &term->stop);
    if (take(at, ":"))
        take_integer(at, &term->step);
    return true;
}

static bool take_terms(const char **at, struct terms *terms)
{
    if (take(at, "()"))
        return take(at, "]");
    do {
        if (terms->count > 0 && take(at, "]"))
            return true;
        if (terms->count == MAX_TERMS)
            return false;
        struct term *term = &terms->items[terms->count++];
        if (!take_term(at, term) || (term->kind == TERM_ELLIPSIS && terms->has_ellipsis))
            return false;
        terms->has_ellipsis |= term->kind == TERM_ELLIPSIS;
        terms->consumed += term->kind == TERM_POSITION || term->kind == TERM_RANGE;
    } while (take(at, ","));
    return take(at, "]");
}

static bool parse(const char *index, struct terms *terms)
{
    terms->count = terms->consumed = 0;
    terms->has_ellipsis = false;
    return !index || (take(&index, "[") && take_terms(&index, terms) && *index == '\0');
}

const char *slice_find(const char *name)
{
    const char *index = strrchr(name, '[');
    struct terms terms;
    return index && parse(index, &terms) ? index : NULL;
}

/* A slice that is being worked out, and how far that has come in the source and in the result. */
struct progress {
    struct slice *slice;
    const struct layout *source;
    size_t source_axis;
    size_t rank;
    int64_t shape[NPYFS_MAX_RANK];
};

static int add_axis(struct progress *progress, int64_t count, size_t source_axis, int64_t step)
{
    if (progress->rank == NPYFS_MAX_RANK)
        return error_set(ERANGE, "found an index that gives more than %d axes", NPYFS_MAX_RANK);
    progress->slice->axis[progress->rank] = (uint8_t)source_axis;
    /* A step that is never taken may be too large to multiply. */
    progress->slice->step[progress->rank] = count > 1 ? step : 0;
    progress->shape[progress->rank++] = count;
    return 0;
}

/* One end of a range, as Python's slice.indices() gives it. */
static int64_t clamp_end(int64_t end, int64_t size, int64_t step)
{
    if (end < 0)
        end += size;
    int64_t lowest = step < 0 ? -1 : 0, highest = size + lowest;
    return end < lowest ? lowest : end > highest ? highest : end;
}

static int add_range(struct progress *progress, const struct term *term)
{
    size_t axis = progress->source_axis++;
    int64_t size = progress->source->shape[axis], step = term->step;
    if (step == 0)
        return error_set(EINVAL, "found a step of 0 for axis %zu, expected any other", axis);
    int64_t before_all = step < 0 ? INT64_MAX : -INT64_MAX;
    int64_t start = clamp_end(term->has_start ? term->start : before_all, size, step);
    int64_t stop = clamp_end(term->has_stop ? term->stop : -before_all, size, step);
    int64_t distance = step < 0 ? start - stop : stop - start;
    int64_t count = distance > 0 ? (distance - 1) / imaxabs(step) + 1 : 0;
    progress->slice->start[axis] = count > 0 ? start : 0;
    return add_axis(progress, count, axis, step);
}

static int add_position(struct progress *progress, int64_t position)
{
    size_t axis = progress->source_axis++;
    int64_t size = progress->source->shape[axis];
    if (position < -size || position >= size)
        return error_set(ERANGE, "found the index %" PRId64 " for axis %zu, whose size is %" PRId64,
                         position, axis, size);
    progress->slice->start[axis] = position < 0 ? position + size : position;
    return 0;
}

static int add_whole_axes(struct progress *progress, size_t count)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = add_range(progress, &(struct term){.kind = TERM_RANGE, .step = 1});
    return rc;
}

static int add_terms(struct progress *progress, const struct terms *terms)
{
    size_t rank = progress->source->rank;
    if (terms->consumed > rank)
        return error_set(ERANGE, "found %zu indices, expected at most %zu for %s", terms->consumed,
                         rank, layout_describe(progress->source).text);
    int rc = 0;
    for (const struct term *term = terms->items; rc == 0 && term < terms->items + terms->count;
         term++) {
        if (term->kind == TERM_POSITION)
            rc = add_position(progress, term->start);
        else if (term->kind == TERM_RANGE)
            rc = add_range(progress, term);
        else if (term->kind == TERM_ELLIPSIS)
            rc = add_whole_axes(progress, rank - terms->consumed);
        else
            rc = add_axis(progress, 1, 0, 0);
    }
    return rc < 0 ? rc : add_whole_axes(progress, rank - progress->source_axis);
}

/* Whether the result's rows are the source's, and each of those is a whole number of blocks. */
static bool keeps_blocks(const struct progress *progress)
{
    const struct layout *source = progress->source;
    if (progress->rank == 0 || source->rank == 0)
        return false;
    size_t last = progress->rank - 1;
    int64_t row = source->shape[source->rank - 1];
    return row % source->dtype->block_items == 0 && progress->shape[last] == row &&
           progress->slice->axis[last] == source->rank - 1 && progress->slice->step[last] == 1;
}

int slice_init(struct slice *slice, const char *index, const struct layout *source)
{
    struct terms terms;
    if (!parse(index, &terms))
        return error_set(
            EINVAL, "found the index %s, expected one like [3], [2:8, ::2] or [..., 0]", index);
    struct progress progress = {.slice = slice, .source = source};
    int rc = add_terms(&progress, &terms);
    if (rc < 0)
        return rc;

    const struct dtype *dtype = source->dtype;
    if (dtype->block_items > 1 && index && !keeps_blocks(&progress)) {
        if (!dtype_widens(dtype))
            return error_set(EINVAL,
                             "found the index %s, expected whole rows of %s, as that type "
                             "has no decoder",
                             index, layout_describe(source).text);
        dtype = dtype_of(DTYPE_FLOAT32);
    }
    return layout_init(&slice->layout, dtype, progress.rank, progress.shape, false);
}

/* Turns the strides of the source into those of the slice. Returns the offset of its first item. */
static int64_t follow_strides(const struct slice *slice, size_t source_rank,
                              const int64_t *source_strides, int64_t *out_strides)
{
    bool empty = slice->layout.items == 0;
    int64_t offset = 0;
    for (size_t i = 0; !empty && i < source_rank; i++)
        offset += slice->start[i] * source_strides[i];
    for (size_t i = 0; i < slice->layout.rank; i++)
        out_strides[i] =
            !empty && slice->step[i] != 0 ? slice->step[i] * source_strides[slice->axis[i]] : 0;
    return offset;
}

static int open_items(const struct slice *slice, npyfs_tensor *source, npyfs_tensor **out_tensor)
{
    int64_t source_strides[NPYFS_MAX_RANK], strides[NPYFS_MAX_RANK];
    tensor_storage_strides(source, source_strides);
    int64_t offset = follow_strides(slice, source->layout.rank, source_strides, strides);
    return tensor_window(&slice->layout, source, offset, strides, out_tensor);
}

/* The layout of the same bytes as uint8, with a row of blocks as a row of bytes. */
static int layout_of_bytes(const struct layout *blocks, struct layout *out_layout)
{
    const struct dtype *dtype = blocks->dtype;
    int64_t shape[NPYFS_MAX_RANK];
    size_t last = blocks->rank - 1;
    memcpy(shape, blocks->shape, last * sizeof *shape);
    shape[last] = blocks->shape[last] / dtype->block_items * (int64_t)dtype->block_bytes;
    return layout_init(out_layout, dtype_of(DTYPE_UINT8), blocks->rank, shape, false);
}

static int open_rows_of_blocks(const struct slice *slice, npyfs_tensor *source,
                               npyfs_tensor **out_tensor)
{
    struct layout all_bytes;
    struct slice of_bytes = *slice;
    npyfs_tensor *all = NULL, *rows = NULL;
    int rc = layout_of_bytes(&source->layout, &all_bytes);
    if (rc == 0)
        rc = layout_of_bytes(&slice->layout, &of_bytes.layout);
    if (rc == 0)
        rc = tensor_recast(&all_bytes, source, 0, &all);
    if (rc == 0)
        rc = open_items(&of_bytes, all, &rows);
    if (rc == 0)
        rc = tensor_recast(&slice->layout, rows, 0, out_tensor);
    npyfs_tensor_release(rows);
    npyfs_tensor_release(all);
    return rc;
}

static int open_widened(const struct slice *slice, npyfs_tensor *source, npyfs_tensor **out_tensor)
{
    npyfs_tensor *wide;
    int rc = convert_widened(source, &wide);
    if (rc == 0)
        rc = open_items(slice, wide, out_tensor);
    npyfs_tensor_release(wide);
    return rc;
}

int slice_open(const struct slice *slice, npyfs_tensor *source, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    const struct layout *from = &source->layout;
    int rc;
    if (from->dtype->block_items <= 1)
        rc = open_items(slice, source, out_tensor);
    else if (slice->layout.dtype != from->dtype)
        rc = open_widened(slice, source, out_tensor);
    else if (from->shape[from->rank - 1] % from->dtype->block_items == 0)
        rc = open_rows_of_blocks(slice, source, out_tensor);
    else /* Blocks that run on from row to row stay blocks only if there is no index. */
        rc = tensor_recast(&slice->layout, source, 0, out_tensor);
    if (*out_tensor) {
        (*out_tensor)->flags = source->flags & NPYFS_TENSOR_SHARED;
        (*out_tensor)->version = source->version;
    }
    return rc;
}

int tensor_select(npyfs_tensor *source, const char *index, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    struct slice slice;
    int rc = slice_init(&slice, index, &source->layout);
    return rc < 0 ? rc : slice_open(&slice, source, out_tensor);
}

int npyfs_tensor_select(npyfs_tensor *tensor, const char *index, npyfs_tensor **out_tensor)
{
    return tensor_select(tensor, index, out_tensor);
}

/* Stores the part whose first axis is `axis`. Returns where the values behind it begin. */
static const char *store_part(const struct layout *layout, const int64_t *strides, size_t axis,
                              const char *values, char *to)
{
    size_t item_size = layout->dtype->block_bytes;
    bool dense_row = axis + 1 == layout->rank && strides[axis] == (int64_t)item_size;
    if (axis == layout->rank || dense_row) {
        size_t size = dense_row ? item_size * (size_t)layout->shape[axis] : item_size;
        memcpy(to, values, size);
        return values + size;
    }
    for (int64_t i = 0; i < layout->shape[axis]; i++)
        values = store_part(layout, strides, axis + 1, values, to + i * strides[axis]);
    return values;
}

void slice_store(const struct slice *slice, const void *values, const struct layout *target,
                 void *data)
{
    if (slice->layout.bytes == 0)
        return;
    int64_t target_strides[NPYFS_MAX_RANK], strides[NPYFS_MAX_RANK];
    layout_strides(target, target_strides);
    int64_t offset = follow_strides(slice, target->rank, target_strides, strides);
    store_part(&slice->layout, strides, 0, values, (char *)data + offset);
}
