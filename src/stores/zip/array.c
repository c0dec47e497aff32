#include "stores/zip/array.h"

#include "base/util.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

struct array {
    npyfs_tensor base;
    struct array_item item;
    struct member member;
    /* Of a stored member: the CRC of its first `summed` bytes, for whoever has set `summing`. */
    atomic_bool summing;
    uint64_t summed;
    uint32_t crc;
};

static void add_to_sum(struct array *array, const uint8_t *bytes, size_t size)
{
    array->crc = (uint32_t)crc32_z(array->crc, bytes, size);
    array->summed += size;
}

/* Extends the sum by bytes that were just read, if they go on from where it stands. */
static int sum_stored(struct array *array, uint64_t offset, const uint8_t *bytes, size_t size)
{
    while (array->summed < array->item.offset) {
        uint8_t header[KIB];
        size_t count = min_u64(sizeof header, array->item.offset - array->summed);
        int rc = member_read(&array->member, array->summed, header, count);
        if (rc < 0)
            return rc;
        add_to_sum(array, header, count);
    }
    if (offset <= array->summed && array->summed < offset + size)
        add_to_sum(array, bytes + (array->summed - offset), offset + size - array->summed);
    const struct extent *extent = &array->item.extent;
    return array->summed == extent->size ? extent_check_crc(extent, array->crc) : 0;
}

static int array_read(npyfs_tensor *base, uint64_t offset, void *buffer, size_t size)
{
    struct array *array = CONTAINER_OF(base, struct array, base);
    offset += array->item.offset;
    int rc = member_read(&array->member, offset, buffer, size);
    /* No reader waits for the sum. Inflating keeps its own. */
    if (rc == 0 && !array->item.extent.deflated && !atomic_exchange(&array->summing, true)) {
        rc = sum_stored(array, offset, buffer, size);
        atomic_store(&array->summing, false);
    }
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
