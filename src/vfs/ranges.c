#include "vfs/ranges.h"

#include "base/grow.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

/* The index of the first run that ends at `offset` or later. */
static size_t first_reaching(const struct ranges *ranges, uint64_t offset)
{
    size_t low = 0;
    for (size_t high = ranges->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (ranges->runs[middle].end < offset)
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
    int rc = grow(&ranges->runs, &ranges->capacity, ranges->count + 1);
    if (rc < 0)
        return rc;

    struct range *runs = ranges->runs;
    size_t first = first_reaching(ranges, start);
    size_t after = first;
    for (; after < ranges->count && runs[after].start <= end; after++) {
        start = min_u64(start, runs[after].start);
        end = max_u64(end, runs[after].end);
    }
    if (after != first + 1)
        memmove(&runs[first + 1], &runs[after], (ranges->count - after) * sizeof *runs);
    runs[first] = (struct range){start, end};
    ranges->count = ranges->count + 1 - (after - first);
    return 0;
}

void ranges_cut(struct ranges *ranges, uint64_t end)
{
    size_t kept = first_reaching(ranges, end);
    if (kept < ranges->count && ranges->runs[kept].start < end)
        ranges->runs[kept++].end = end;
    ranges->count = kept;
}

bool ranges_probe(const struct ranges *ranges, uint64_t offset, uint64_t limit, uint64_t *out_end)
{
    size_t index = first_reaching(ranges, offset + 1);
    if (index == ranges->count) {
        *out_end = limit;
        return false;
    }
    const struct range *run = &ranges->runs[index];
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
