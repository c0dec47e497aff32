#include "vfs/ranges.h"

#include "base/grow.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

struct range *ranges_at(const struct ranges *ranges, size_t index)
{
    return &ranges->runs[index < ranges->front ? index : index + ranges->capacity - ranges->count];
}

static void move_room(struct ranges *ranges, size_t front)
{
    size_t room = ranges->capacity - ranges->count, old = ranges->front;
    struct range *runs = ranges->runs;
    if (front > old)
        memmove(&runs[old], &runs[old + room], (front - old) * sizeof *runs);
    else if (front < old)
        memmove(&runs[front + room], &runs[front], (old - front) * sizeof *runs);
    ranges->front = front;
}

/* The index of the first run that ends at `offset` or later. */
static size_t first_reaching(const struct ranges *ranges, uint64_t offset)
{
    size_t low = 0;
    for (size_t high = ranges->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (ranges_at(ranges, middle)->end < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

int ranges_add(struct ranges *ranges, uint64_t start, uint64_t end)
{
    if (start == end)
        return 0;
    if (ranges->count == ranges->capacity) {
        ranges->front = ranges->count;
        int rc = grow(&ranges->runs, &ranges->capacity, ranges->count + 1);
        if (rc < 0)
            return rc;
    }

    move_room(ranges, first_reaching(ranges, start));
    for (; ranges->front < ranges->count; ranges->count--) {
        const struct range *next = ranges_at(ranges, ranges->front);
        if (next->start > end)
            break;
        start = min_u64(start, next->start);
        end = max_u64(end, next->end);
    }
    ranges->runs[ranges->front++] = (struct range){start, end};
    ranges->count++;
    return 0;
}

void ranges_cut(struct ranges *ranges, uint64_t end)
{
    size_t kept = first_reaching(ranges, end);
    if (kept < ranges->count && ranges_at(ranges, kept)->start < end)
        ranges_at(ranges, kept++)->end = end;
    move_room(ranges, kept);
    ranges->count = kept;
}

bool ranges_probe(const struct ranges *ranges, uint64_t offset, uint64_t limit, uint64_t *out_end)
{
    size_t index = first_reaching(ranges, offset + 1);
    if (index == ranges->count) {
        *out_end = limit;
        return false;
    }
    const struct range *run = ranges_at(ranges, index);
    bool inside = run->start <= offset;
    *out_end = min_u64(inside ? run->end : run->start, limit);
    return inside;
}

bool ranges_cover(const struct ranges *ranges, uint64_t start, uint64_t end)
{
    uint64_t reached;
    return start >= end || (ranges_probe(ranges, start, end, &reached) && reached == end);
}

void ranges_deinit(struct ranges *ranges)
{
    free(ranges->runs);
    *ranges = (struct ranges){0};
}
