#include "arena/space.h"

#include "base/grow.h"

#include <inttypes.h>

/* Small tensors are cut from warm space, which grows by this much when it has none for them. */
#define SMALL_BATCH SPACE_LARGE

struct span {
    uint64_t start;
    uint64_t size;
    uint64_t warm;
};

static uint64_t page_below(uint64_t position)
{
    return position - position % HEAP_PAGE;
}

static int check_span(const struct writer *writer, struct span span)
{
    uint64_t unit = span.warm ? SPACE_ALIGNMENT : HEAP_PAGE;
    if (span.start >= HEAP_RESERVE && span.size > 0 && span.warm <= 1 &&
        (span.start | span.size) % unit == 0 &&
        range_fits(span.start, span.size, writer->totals.top))
        return 0;
    return catalog_damaged("found an impossible extent of %" PRIu64 " bytes at byte %" PRIu64,
                           span.size, span.start);
}

/* Returns 1 with a checked span, or 0. */
static int find(struct writer *writer, const char *sql, struct sql_args args, struct span *out_span)
{
    int rc = sql_row(writer->catalog, sql, args, INTO(*out_span));
    if (rc <= 0)
        return rc;
    rc = check_span(writer, *out_span);
    return rc < 0 ? rc : 1;
}

static int smallest(struct writer *writer, bool warm, uint64_t size, struct span *out_span)
{
    int rc = find(writer,
                  "SELECT start, size, warm FROM space WHERE warm = ? AND size >= ?"
                  " ORDER BY size, start LIMIT 1",
                  ARGS(warm, size), out_span);
    if (rc > 0 && (out_span->size < size || out_span->warm != warm))
        return catalog_damaged("its free extents are out of order");
    return rc;
}

static int insert(struct writer *writer, struct span span)
{
    if (span.size == 0)
        return 0;
    writer->totals.warm += span.warm ? span.size : 0;
    return sql_change(writer->catalog, "INSERT INTO space VALUES (?, ?, ?)",
                      ARGS(span.start, span.size, span.warm));
}

static int erase(struct writer *writer, struct span span)
{
    writer->totals.warm -= span.warm ? span.size : 0;
    return sql_change(writer->catalog, "DELETE FROM space WHERE start = ?", ARGS(span.start));
}

/* Takes a part out of a free span. */
static int carve(struct writer *writer, struct span span, uint64_t start, uint64_t size)
{
    uint64_t end = start + size;
    int rc = erase(writer, span);
    if (rc == 0)
        rc = insert(writer, (struct span){span.start, start - span.start, span.warm});
    if (rc == 0)
        rc = insert(writer, (struct span){end, span.start + span.size - end, span.warm});
    return rc;
}

/* Adds a span to free space, merged with its neighbours. */
static int merge(struct writer *writer, struct span span)
{
    struct span other;
    uint64_t end = span.start + span.size;
    int rc = find(writer,
                  "SELECT start, size, warm FROM space WHERE start < ? ORDER BY start DESC LIMIT 1",
                  ARGS(end), &other);
    if (rc > 0 && other.start + other.size > span.start)
        return catalog_damaged("byte %" PRIu64 " of the heap is both used and free", span.start);
    if (rc > 0 && other.start + other.size == span.start && other.warm == span.warm) {
        span.start = other.start;
        rc = erase(writer, other);
    }
    if (rc >= 0)
        rc = find(writer, "SELECT start, size, warm FROM space WHERE start = ?", ARGS(end), &other);
    if (rc > 0 && other.warm == span.warm) {
        end += other.size;
        rc = erase(writer, other);
    }
    if (rc < 0)
        return rc;
    if (!span.warm && end == writer->totals.top) {
        writer->totals.top = span.start;
        return 0;
    }
    return insert(writer, (struct span){span.start, end - span.start, span.warm});
}

static uint64_t first_start_from(uint64_t position, uint64_t bytes)
{
    uint64_t skew = bytes < SPACE_SKEWED ? 0 : SPACE_SKEW;
    return bytes < SPACE_LARGE ? position : align_up(position - skew, HEAP_PAGE) + skew;
}

/* Returns 1 if there was room. */
static int take_warm(struct writer *writer, uint64_t bytes, uint64_t *out_start)
{
    uint64_t size = space_extent_size(bytes);
    struct span span;
    int rc = smallest(writer, true, size, &span);
    if (rc > 0 && first_start_from(span.start, bytes) + size > span.start + span.size)
        rc = smallest(writer, true, size + HEAP_PAGE - SPACE_ALIGNMENT, &span);
    if (rc <= 0)
        return rc;
    *out_start = first_start_from(span.start, bytes);
    rc = carve(writer, span, *out_start, size);
    return rc < 0 ? rc : 1;
}

static int take_cold(struct writer *writer, uint64_t size, uint64_t *out_start)
{
    struct span span;
    int rc = smallest(writer, false, size, &span);
    if (rc < 0)
        return rc;
    *out_start = rc ? span.start : writer->totals.top;
    if (rc)
        return carve(writer, span, span.start, size);
    if (size >= HEAP_LIMIT - writer->totals.top)
        return error_set(ENOSPC, "the heap has reached its greatest size");
    writer->totals.top += size;
    return heap_grow(&writer->arena->heap, writer->totals.top);
}

static int warm_a_batch(struct writer *writer)
{
    uint64_t start;
    writer->doubt = true;
    int rc = heap_restore_reserve(&writer->arena->heap);
    if (rc == 0)
        rc = take_cold(writer, SMALL_BATCH, &start);
    if (rc == 0)
        rc = heap_back(&writer->arena->heap, start, SMALL_BATCH);
    return rc < 0 ? rc : merge(writer, (struct span){start, SMALL_BATCH, true});
}

/* Lengthening a heap that was cut short would pass zeros off as the lost data. */
static int check_heap(struct writer *writer)
{
    uint64_t size;
    int rc = heap_size(&writer->arena->heap, &size);
    if (rc < 0 || size >= writer->totals.top)
        return rc;
    writer->crowded = CROWDED_HEAP; /* perhaps only drafts and free space are gone */
    return error_set(EIO,
                     "the heap is cut short: found %" PRIu64 " bytes, expected %" PRIu64
                     "; remove the tensors that `npyfs check` names",
                     size, writer->totals.top);
}

int space_admit(const struct totals *totals, uint64_t bytes)
{
    if (bytes < HEAP_LIMIT && range_fits(totals->used, bytes, totals->capacity))
        return 0;
    return error_set(
        ENOSPC, "no room for %" PRIu64 " bytes: the arena holds %" PRIu64 " of at most %" PRIu64,
        bytes, totals->used, totals->capacity);
}

int space_take(struct writer *writer, uint64_t bytes, uint64_t *out_start, bool *out_backed)
{
    int rc = space_admit(&writer->totals, bytes);
    if (rc < 0) {
        writer->crowded = CROWDED_CAPACITY;
        return rc;
    }
    writer->totals.used += bytes;
    rc = check_heap(writer);
    if (rc == 0)
        rc = take_warm(writer, bytes, out_start);
    *out_backed = rc > 0 || bytes < SPACE_LARGE;
    if (rc != 0)
        return rc < 0 ? rc : 0;
    if (bytes >= SPACE_LARGE)
        return take_cold(writer, space_extent_size(bytes) + space_padding(bytes, false), out_start);

    rc = warm_a_batch(writer);
    if (rc == 0 && (rc = take_warm(writer, bytes, out_start)) == 0)
        return catalog_damaged("it lost a free extent");
    return rc < 0 ? rc : 0;
}

int space_unpad(struct writer *writer, uint64_t start, uint64_t bytes)
{
    uint64_t end = start + SPACE_SKEW + space_extent_size(bytes);
    writer->totals.used -= HEAP_PAGE;
    int rc = merge(writer, (struct span){start, SPACE_SKEW, true});
    return rc < 0 ? rc : merge(writer, (struct span){end, HEAP_PAGE - SPACE_SKEW, true});
}

int space_give(struct writer *writer, uint64_t start, uint64_t bytes, bool backed)
{
    if (bytes == 0)
        return 0;
    if (bytes > writer->totals.used)
        return catalog_damaged("found an array of %" PRIu64 " bytes, more than its total", bytes);
    struct span span = {start, space_extent_size(bytes), backed};
    int rc = check_span(writer, span);
    if (rc == 0)
        rc = merge(writer, span);
    /* It never held a named tensor, and later this transaction may fill it again: so punch now. */
    if (rc == 0 && !backed)
        heap_punch(&writer->arena->heap, span.start, span.size);
    writer->totals.used -= bytes;
    return rc;
}

/*
 * Replacing everything once more takes as much as the arena holds, and a little for rounding. So
 * that much stays warm, within bounds, and an arena that is emptied gives its memory back.
 */
static uint64_t warm_limit(const struct totals *totals)
{
    uint64_t turnover = totals->used + totals->used / 8;
    uint64_t bound = max_u64(GIB, totals->capacity / 4);
    uint64_t spare = totals->capacity - min_u64(totals->used, totals->capacity);
    return SPACE_WARM_FLOOR + min_u64(turnover, min_u64(bound, spare));
}

/* Cools up to `wanted` bytes from the end of a span, in whole pages. */
static int cool(struct writer *writer, struct span span, uint64_t wanted)
{
    uint64_t start = align_up(span.start, HEAP_PAGE);
    uint64_t end = page_below(span.start + span.size);
    if (start >= end)
        return 0;
    uint64_t size = min_u64(end - start, align_up(wanted, HEAP_PAGE));
    int rc = grow(&writer->holes, &writer->hole_capacity, writer->hole_count + 1);
    if (rc < 0)
        return rc;
    writer->holes[writer->hole_count++] = (struct extent){end - size, size};
    rc = carve(writer, span, end - size, size);
    return rc < 0 ? rc : merge(writer, (struct span){end - size, size, false});
}

static int cool_all(struct writer *writer)
{
    for (uint64_t from = 0;;) {
        struct span span;
        int rc = find(writer,
                      "SELECT start, size, warm FROM space WHERE start >= ? AND +warm"
                      " ORDER BY start LIMIT 1",
                      ARGS(from), &span);
        if (rc > 0 && span.start < from)
            rc = catalog_damaged("its free extents are out of order");
        if (rc <= 0 || (rc = cool(writer, span, span.size)) < 0)
            return rc;
        from = span.start + span.size;
    }
}

int space_trim(struct writer *writer)
{
    if (writer->cool_all)
        return cool_all(writer);
    /* The smallest go first, of those that are sure to hold a whole page. */
    uint64_t limit = warm_limit(&writer->totals);
    while (writer->totals.warm > limit) {
        struct span span;
        if (writer->totals.warm >= HEAP_LIMIT)
            return catalog_damaged("its total of warm bytes is wrong");
        int rc = smallest(writer, true, 2 * HEAP_PAGE, &span);
        if (rc <= 0 || (rc = cool(writer, span, writer->totals.warm - limit)) < 0)
            return rc;
    }
    return 0;
}

int space_punch_cold(struct writer *writer)
{
    const struct heap *heap = &writer->arena->heap;
    sqlite3_stmt *spans;
    struct span span;
    int rc = sql_start(writer->catalog, "SELECT start, size, warm FROM space WHERE warm = 0",
                       NO_ARGS, &spans);
    while (rc == 0 && (rc = sql_step(spans, INTO(span))) > 0 &&
           (rc = check_span(writer, span)) == 0)
        heap_punch(heap, span.start, span.size);

    uint64_t size;
    if (rc == 0 && (rc = heap_size(heap, &size)) == 0 && size > writer->totals.top)
        heap_punch(heap, writer->totals.top, size - writer->totals.top);
    return rc;
}
