#include "stores/zip/array.h"

#include "base/util.h"
#include "provider/lock.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

/* The kernel has requests for so many bytes under way at once, and any of them may come first. */
#define MAX_GAP (8 * MIB)

/* The CRC of a stored member's first `size` bytes. */
struct sum {
    uint64_t size;
    uint32_t crc;
};

struct array {
    npyfs_tensor base;
    struct array_item item;
    struct member member;
    /* A new sum goes beside the one that counts, so that a fork never finds half of it. */
    struct lock lock;
    struct sum sums[2];
    atomic_uint current;
};

static void add_to_sum(struct sum *sum, const uint8_t *bytes, size_t size)
{
    *sum = (struct sum){sum->size + size, (uint32_t)crc32_z(sum->crc, bytes, size)};
}

/* Extends a sum over bytes that were just read, and over the gap before them, if that is small. */
static int extend_sum(struct array *array, struct sum *sum, uint64_t offset, const uint8_t *bytes,
                      size_t size)
{
    if (offset > max_u64(sum->size, array->item.offset) + MAX_GAP)
        return 0;
    while (sum->size < offset) {
        uint8_t gap[16 * KIB];
        size_t count = min_u64(sizeof gap, offset - sum->size);
        int rc = member_read(&array->member, sum->size, gap, count);
        if (rc < 0)
            return rc;
        add_to_sum(sum, gap, count);
    }
    if (sum->size < offset + size)
        add_to_sum(sum, bytes + (sum->size - offset), offset + size - sum->size);
    return 0;
}

static int check_stored(struct array *array, uint64_t offset, const uint8_t *bytes, size_t size)
{
    lock_take(&array->lock);
    struct sum sum = array->sums[array->current];
    int rc = extend_sum(array, &sum, offset, bytes, size);
    array->sums[array->current ^ 1] = sum;
    array->current ^= 1;
    lock_drop(&array->lock);
    const struct extent *extent = &array->item.extent;
    return rc == 0 && sum.size == extent->size ? extent_check_crc(extent, sum.crc) : rc;
}

static int array_read(npyfs_tensor *base, uint64_t offset, void *buffer, size_t size)
{
    struct array *array = CONTAINER_OF(base, struct array, base);
    offset += array->item.offset;
    int rc = member_read(&array->member, offset, buffer, size);
    /* Inflating keeps its own sum. */
    if (rc == 0 && !array->item.extent.deflated)
        rc = check_stored(array, offset, buffer, size);
    return rc < 0 && array->item.name[0] ? error_prefix(rc, "member %s", array->item.name) : rc;
}

static void array_destroy(npyfs_tensor *base)
{
    struct array *array = CONTAINER_OF(base, struct array, base);
    member_deinit(&array->member);
    free(array);
}

int array_open(const struct index_item *item, npyfs_tensor **out_tensor)
{
    static const struct tensor_ops ops = {
        .read = array_read, .destroy = array_destroy, .in_order = true};
    struct array *array = calloc(1, sizeof *array);
    if (!array)
        return error_no_memory();
    tensor_init(&array->base, &ops, item->layout);
    memcpy(&array->item, item->extra, sizeof array->item);
    const struct extent *extent = &array->item.extent;
    member_init(&array->member, item->input, extent);
    if (!extent->deflated) {
        array->base.data = (void *)(item->input->map + extent->offset + array->item.offset);
        array->base.input = item->input;
    }
    *out_tensor = &array->base;
    return 0;
}

int array_in_stream(const struct layout *layout, struct input *input, const struct extent *stream,
                    uint64_t offset, npyfs_tensor **out_tensor)
{
    if (!stream->deflated)
        return tensor_from_input(layout, input, stream->offset + offset, out_tensor);
    struct array_item extra = {.extent = *stream, .offset = offset};
    return array_open(&(struct index_item){.layout = layout, .input = input, .extra = &extra},
                      out_tensor);
}
