/*
 * Axes that continue each other are merged, and the innermost dense stretch becomes one "cell". A
 * byte range then falls into boxes of whole cells, two per axis at most, and a part of a cell at
 * either end. A box is copied in whichever order suits the cache or the source.
 */
#include "tensor/strided.h"

#include "base/error.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* The side of a tile in a transposing copy, in cells. */
#define TILE 32
#define CACHE_LINE 64

/* The most that one read of a source brings. It stays in the cache while it is picked from. */
#define WINDOW_SIZE (96 * KIB)
/* Reading this many unwanted bytes costs about as much as one more piece. */
#define MAX_GAP (4 * KIB)
#define MAX_MAPPED_GAP 512
/* The most that Linux takes in one call. */
#define MAX_PIECES 1024

struct axis {
    int64_t count;
    int64_t from; /* the source's stride */
    int64_t to;   /* the dense stride */
};

static const struct axis single = {.count = 1};

/* The slowest axis comes first. */
struct box {
    size_t rank;
    size_t cell;
    struct axis axes[NPYFS_MAX_RANK];
};

/* Either `data`, or `source` with its window. */
struct job {
    const char *data;
    const struct strided_source *source;
    char *window;
};

static uint64_t magnitude(int64_t value)
{
    return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

int strided_reach(const struct layout *layout, const int64_t *strides, uint64_t *out_before,
                  uint64_t *out_after)
{
    if (layout->dtype->block_items > 1)
        return error_set(EINVAL, "found strides for %s, expected blocks in C order",
                         layout_describe(layout).text);
    *out_before = 0;
    *out_after = layout->bytes > 0 ? layout->dtype->block_bytes : 0;
    for (size_t i = 0; layout->bytes > 0 && i < layout->rank; i++) {
        uint64_t *side = strides[i] < 0 ? out_before : out_after, reach;
        if (!checked_mul(magnitude(strides[i]), (uint64_t)layout->shape[i] - 1, &reach) ||
            !checked_add(*side, reach, side) || !checked_add(*out_before, *out_after, &reach))
            return error_set(EINVAL, "found strides for %s that span 8 EiB or more",
                             layout_describe(layout).text);
    }
    return 0;
}

/* The whole of an array that is not empty. With rank 0, it is dense. */
static void box_init(struct box *box, const struct layout *layout, const int64_t *strides)
{
    struct axis *end = box->axes + NPYFS_MAX_RANK, *slowest = end;
    int64_t dense = (int64_t)layout->dtype->block_bytes;
    box->cell = (size_t)dense;
    for (size_t i = 0; i < layout->rank; i++) {
        size_t axis = layout->fortran ? i : layout->rank - 1 - i;
        int64_t count = layout->shape[axis], onward;
        if (count == 1)
            continue;
        if (slowest == end && strides[axis] == dense)
            box->cell *= (size_t)count;
        else if (slowest < end && !__builtin_mul_overflow(slowest->from, slowest->count, &onward) &&
                 strides[axis] == onward)
            slowest->count *= count;
        else
            *--slowest = (struct axis){count, strides[axis], dense};
        dense *= count;
    }
    box->rank = (size_t)(end - slowest);
    memmove(box->axes, slowest, box->rank * sizeof *slowest);
}

bool strided_is_dense(const struct layout *layout, const int64_t *strides)
{
    if (layout->bytes == 0)
        return true;
    struct box box;
    box_init(&box, layout, strides);
    return box.rank == 0;
}

bool strided_pick_order(struct layout *layout, const int64_t *strides)
{
    layout->fortran = false;
    if (strided_is_dense(layout, strides))
        return true;
    layout->fortran = true;
    layout->fortran = strided_is_dense(layout, strides);
    return layout->fortran;
}

/* Inlined for each common cell size, which turns memcpy() into one load and one store. */
__attribute__((always_inline)) static inline void
copy_tiles(struct axis rows, struct axis columns, size_t cell, const char *from, char *to)
{
    int64_t width = rows.count > 1 ? TILE : columns.count;
    for (int64_t top = 0; top < rows.count; top += TILE) {
        int64_t bottom = top + TILE < rows.count ? top + TILE : rows.count;
        for (int64_t left = 0; left < columns.count; left += width) {
            int64_t right = left + width < columns.count ? left + width : columns.count;
            for (int64_t i = top; i < bottom; i++)
                for (int64_t j = left; j < right; j++)
                    memcpy(to + (i * rows.to + j * columns.to),
                           from + (i * rows.from + j * columns.from), cell);
        }
    }
}

static void copy_plane(struct axis rows, struct axis columns, size_t cell, const char *from,
                       char *to)
{
    switch (cell) {
    case 1:
        copy_tiles(rows, columns, 1, from, to);
        break;
    case 2:
        copy_tiles(rows, columns, 2, from, to);
        break;
    case 4:
        copy_tiles(rows, columns, 4, from, to);
        break;
    case 8:
        copy_tiles(rows, columns, 8, from, to);
        break;
    case 16:
        copy_tiles(rows, columns, 16, from, to);
        break;
    default:
        copy_tiles(rows, columns, cell, from, to);
    }
}

/* Repeats a cell by doubling what is there, for as long as that is still in the cache. */
static void fill(const char *from, size_t cell, char *to, size_t size)
{
    memcpy(to, from, cell);
    for (size_t done = cell, step = cell; done < size; done += step) {
        step = min_u64(done <= 16 * KIB ? done : step, size - done);
        memcpy(to + done, to, step);
    }
}

/* The last two axes are a plane. */
static void copy_planes(const struct axis *axes, size_t rank, size_t cell, const char *from,
                        char *to)
{
    if (rank > 2) {
        for (int64_t i = 0; i < axes->count; i++)
            copy_planes(axes + 1, rank - 1, cell, from + i * axes->from, to + i * axes->to);
    } else if (axes[1].from == 0 && axes[1].to == (int64_t)cell && axes[1].count > TILE) {
        for (int64_t i = 0; i < axes->count; i++)
            fill(from + i * axes->from, cell, to + i * axes->to, (size_t)axes[1].count * cell);
    } else {
        copy_plane(axes[0], axes[1], cell, from, to);
    }
}

/*
 * The columns of each plane are the axis that is fastest in the result. Its rows are the one that
 * is fastest in the source, so that a tile uses whole cache lines on both sides.
 */
static void copy_box(const struct axis *axes, size_t rank, size_t cell, const char *from, char *to)
{
    struct axis order[NPYFS_MAX_RANK + 1];
    size_t used = 0;
    for (size_t i = 0; i < rank; i++)
        if (axes[i].count > 1)
            order[used++] = axes[i];
    struct axis columns = used > 0 ? order[--used] : single, rows = single;

    size_t best = used;
    uint64_t shortest = cell < CACHE_LINE ? magnitude(columns.from) : 0;
    for (size_t i = 0; i < used; i++) {
        if (order[i].from != 0 && magnitude(order[i].from) < shortest) {
            best = i;
            shortest = magnitude(order[i].from);
        }
    }
    /* A short row on its own would not pay for a call. */
    if (best == used && used > 0 && columns.count <= TILE)
        best = used - 1;
    if (best < used) {
        rows = order[best];
        memmove(order + best, order + best + 1, (--used - best) * sizeof *order);
    }
    order[used++] = rows;
    order[used++] = columns;
    copy_planes(order, used, cell, from, to);
}

/* The source's bytes that a box covers: `size` of them, from `before` its first cell on. */
struct extent {
    uint64_t before, size;
    uint64_t wanted;     /* at most this many belong to cells */
    struct axis *widest; /* NULL for a single cell */
};

static struct extent measure(struct axis *axes, size_t rank, size_t cell)
{
    struct extent extent = {.size = cell, .wanted = cell};
    for (struct axis *axis = axes; axis < axes + rank; axis++) {
        uint64_t reach = magnitude(axis->from) * (uint64_t)(axis->count - 1);
        extent.size += reach;
        extent.before += axis->from < 0 ? reach : 0;
        extent.wanted *= axis->from != 0 ? (uint64_t)axis->count : 1;
        if (axis->count > 1 &&
            (!extent.widest || magnitude(axis->from) > magnitude(extent.widest->from)))
            extent.widest = axis;
    }
    return extent;
}

/*
 * A system call for each piece makes a transposed read ten times slower, and touching the mapping
 * risks SIGBUS. So the kernel copies all pieces at once, and a missing page is a mere failure.
 */
static bool copy_mapped(const uint8_t *first, size_t size, struct axis along, void *to)
{
    size_t count = (size_t)along.count;
    struct iovec pieces[MAX_PIECES], whole = {to, count * size};
    for (int64_t i = 0; i < along.count; i++)
        pieces[i] = (struct iovec){(void *)(first + i * along.from), size};
    return process_vm_writev(getpid(), pieces, count, &whole, 1, 0) == (ssize_t)whole.iov_len;
}

/* Puts `piece` at `from`, and the same at each further step along an axis, side by side. */
static int read_pieces(const struct strided_source *source, int64_t from, struct extent piece,
                       struct axis along, char *to)
{
    uint64_t offset = source->origin + (uint64_t)from - piece.before;
    /* Where that fails, in a sandbox or on a short file, plain reads succeed or say why not. */
    if (along.count > 1 && source->mapping &&
        copy_mapped(source->mapping + offset, piece.size, along, to))
        return 0;
    int rc = 0;
    for (int64_t i = 0; i < along.count && rc == 0; i++, to += piece.size)
        rc = source->read(source->context, offset + (uint64_t)(i * along.from), to, piece.size);
    return rc;
}

/*
 * Halves the box across its widest stride until a part fits the window: in one piece if the gaps
 * between its slices are small, else with a piece for each slice.
 */
static int gather_box(struct job *job, struct axis *axes, size_t rank, size_t cell, int64_t from,
                      char *to)
{
    struct extent whole = measure(axes, rank, cell);
    struct axis *widest = whole.widest;
    if (!widest)
        return read_pieces(job->source, from, whole, single, to);
    if (!job->window && !(job->window = malloc(WINDOW_SIZE)))
        return error_no_memory();

    const struct axis saved = *widest;
    widest->count = 1;
    struct extent slice = measure(axes, rank, cell);
    widest->count = saved.count;
    uint64_t max_gap = job->source->mapping ? MAX_MAPPED_GAP : MAX_GAP;
    bool apart = magnitude(saved.from) > slice.size + max_gap;
    bool fits = apart
                    ? saved.count <= MAX_PIECES && slice.size <= WINDOW_SIZE / (uint64_t)saved.count
                    : whole.size <= WINDOW_SIZE;

    int rc;
    if (fits && (!apart || slice.size / 4 <= slice.wanted + max_gap)) {
        struct extent piece = apart ? slice : whole;
        rc = read_pieces(job->source, from, piece, apart ? saved : single, job->window);
        widest->from = apart ? (int64_t)slice.size : saved.from;
        if (rc == 0)
            copy_box(axes, rank, cell, job->window + piece.before, to);
    } else {
        int64_t half = widest->count = saved.count / 2;
        rc = gather_box(job, axes, rank, cell, from, to);
        widest->count = saved.count - half;
        if (rc == 0)
            rc = gather_box(job, axes, rank, cell, from + half * saved.from, to + half * saved.to);
    }
    *widest = saved;
    return rc;
}

static int move_box(struct job *job, struct axis *axes, size_t rank, size_t cell, int64_t from,
                    char *to)
{
    if (job->source)
        return gather_box(job, axes, rank, cell, from, to);
    copy_box(axes, rank, cell, job->data + from, to);
    return 0;
}

/* Moves the dense bytes from `offset` to `end` of the part whose first axis is `level`. */
static int move_range(struct job *job, struct box *box, size_t level, int64_t from, int64_t offset,
                      int64_t end, char *to)
{
    if (level == box->rank)
        return move_box(job, box->axes, 0, (size_t)(end - offset), from + offset, to);

    struct axis *axis = &box->axes[level];
    int rc = 0;
    for (int64_t size; offset < end && rc == 0; offset += size, to += size) {
        int64_t start = from + offset / axis->to * axis->from, within = offset % axis->to;
        if (within == 0 && end - offset >= axis->to) {
            int64_t count = axis->count;
            axis->count = (end - offset) / axis->to;
            size = axis->count * axis->to;
            rc = move_box(job, axis, box->rank - level, box->cell, start, to);
            axis->count = count;
        } else {
            size = (int64_t)min_u64((uint64_t)(end - offset), (uint64_t)(axis->to - within));
            rc = move_range(job, box, level + 1, start, within, within + size, to);
        }
    }
    return rc;
}

static int run(struct job *job, const struct layout *layout, const int64_t *strides,
               uint64_t offset, void *buffer, size_t size)
{
    if (size == 0)
        return 0;
    struct box box;
    box_init(&box, layout, strides);
    int rc = move_range(job, &box, 0, 0, (int64_t)offset, (int64_t)(offset + size), buffer);
    free(job->window);
    return rc;
}

void strided_copy(const struct layout *layout, const int64_t *strides, const void *data,
                  uint64_t offset, void *buffer, size_t size)
{
    run(&(struct job){.data = data}, layout, strides, offset, buffer, size);
}

int strided_gather(const struct layout *layout, const int64_t *strides,
                   const struct strided_source *source, uint64_t offset, void *buffer, size_t size)
{
    return run(&(struct job){.source = source}, layout, strides, offset, buffer, size);
}
