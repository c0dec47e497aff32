/* Whether chunks cover a tensor. */
#include "base/error.h"
#include "base/table.h"
#include "base/util.h"
#include "tensor/chunks.h"

#include <inttypes.h>

#define PRIME ((UINT64_C(1) << 61) - 1)

static uint64_t multiply(uint64_t a, uint64_t b)
{
    return (uint64_t)(__extension__(unsigned __int128) a * b % PRIME);
}

static uint64_t random_position(size_t axis, int64_t index)
{
    const int64_t key[] = {(int64_t)axis, index};
    return table_hash(key, sizeof key) % PRIME;
}

/*
 * A box's volume if the indices of each axis lay at random positions. Boxes that cover the whole
 * exactly once add up to its volume wherever the indices lie, and others do so only by a chance of
 * less than 2^-54. Comparing every pair of boxes instead would take quadratic time.
 */
static uint64_t random_volume(size_t rank, const int64_t *first, const int64_t *lengths)
{
    uint64_t volume = 1;
    for (size_t axis = 0; axis < rank; axis++) {
        uint64_t start = random_position(axis, first[axis]);
        uint64_t end = random_position(axis, first[axis] + lengths[axis]);
        volume = multiply(volume, end + PRIME - start);
    }
    return volume;
}

static int check_box(const struct layout *layout, const int64_t *box, uint64_t *out_items)
{
    *out_items = 1;
    for (size_t axis = 0; axis < layout->rank; axis++) {
        int64_t first = box[axis], length = box[layout->rank + axis];
        if (!range_fits((uint64_t)first, (uint64_t)length, (uint64_t)layout->shape[axis]))
            return error_set(EIO,
                             "found a chunk of length %" PRId64 " at index %" PRId64
                             " of axis %zu, expected one inside %s",
                             length, first, axis, layout_describe(layout).text);
        *out_items *= (uint64_t)length;
    }
    return 0;
}

int tiling_check(const struct layout *layout, const struct tiling *tiling)
{
    static const int64_t origin[NPYFS_MAX_RANK];
    if (layout->dtype->block_items > 1)
        return error_set(ENOTSUP, "found %s in chunks, expected a type of whole bytes",
                         layout_describe(layout).text);
    size_t rank = layout->rank;
    uint64_t covered = 0, volume = 0;
    for (size_t i = 0; i < tiling->count; i++) {
        const int64_t *box = rank > 0 ? tiling->boxes + 2 * rank * i : origin;
        uint64_t items;
        int rc = check_box(layout, box, &items);
        if (rc < 0)
            return rc;
        covered = min_u64(covered + items, INT64_MAX);
        if (!tiling->fill)
            volume = (volume + random_volume(rank, box, box + rank)) % PRIME;
    }
    if (!tiling->fill && covered < layout->items)
        return error_set(
            EIO, "a chunk is missing: found %" PRIu64 " elements, expected the %" PRIu64 " of %s",
            covered, layout->items, layout_describe(layout).text);
    if (covered > layout->items ||
        (!tiling->fill && volume != random_volume(rank, origin, layout->shape)))
        return error_set(EIO, "found chunks that overlap, expected each element of %s in one",
                         layout_describe(layout).text);
    return 0;
}
