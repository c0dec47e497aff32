#include "stores/hdf5/filters.h"

#include "base/bytes.h"
#include "base/util.h"

#include <inttypes.h>
#include <stdlib.h>
#include <zlib.h>

/* Deflate shrinks nothing further than this, so no larger chunk is worth its memory. */
#define MAX_GROWTH 1040
#define CHECKSUM_SIZE 4

static int inflate_all(struct hdf5_bytes in, struct hdf5_bytes *out)
{
    uLongf size = out->size;
    int result = uncompress(out->data, &size, in.data, in.size);
    out->size = size;
    if (result == Z_MEM_ERROR)
        return error_no_memory();
    return result == Z_OK ? 0 : error_set(EIO, "damaged: it does not inflate");
}

/* A first byte below 32 counts the literal bytes that follow. Any other begins a copy of earlier
 * ones. */
static int expand_lzf(struct hdf5_bytes in, struct hdf5_bytes *out)
{
    size_t made = 0, at = 0;
    while (at < in.size) {
        size_t first = in.data[at], length = first >> 5,
               header = length == 0   ? 1
                        : length == 7 ? 3
                                      : 2;
        if (header > in.size - at)
            break;
        size_t distance = length == 0 ? 0 : ((first & 31) << 8 | in.data[at + header - 1]) + 1;
        length = length == 0 ? first + 1 : length + 2 + (length == 7 ? in.data[at + 1] : 0);
        size_t literals = distance == 0 ? length : 0;
        if (length > out->size - made || distance > made || literals > in.size - at - header)
            break;
        const uint8_t *from = distance == 0 ? in.data + at + header : out->data + made - distance;
        for (size_t i = 0; i < length; i++)
            out->data[made++] = from[i];
        at += header + literals;
    }
    out->size = made;
    return at == in.size ? 0 : error_set(EIO, "damaged: it is not LZF");
}

/* The first bytes of all items come first, then the second, and so on. A remainder stays as it is.
 */
static void unshuffle(struct hdf5_bytes in, size_t item_size, uint8_t *out)
{
    size_t count = item_size > 0 ? in.size / item_size : 0, whole = count * item_size;
    for (size_t byte = 0; count > 0 && byte < item_size; byte++)
        for (size_t i = 0; i < count; i++)
            out[i * item_size + byte] = in.data[byte * count + i];
    memcpy(out + whole, in.data + whole, in.size - whole);
}

/* Sums of big-endian words, modulo 65535. */
static int check_fletcher32(struct hdf5_bytes *bytes)
{
    if (bytes->size < CHECKSUM_SIZE)
        return error_set(EIO, "damaged: it has no checksum");
    size_t size = bytes->size -= CHECKSUM_SIZE;
    uint64_t low = 0, high = 0;
    for (size_t at = 0; at < size; at += 2) {
        low += (unsigned)bytes->data[at] << 8 | (at + 1 < size ? bytes->data[at + 1] : 0);
        high += low;
        if (at % MIB == 0) {
            low %= 65535;
            high %= 65535;
        }
    }
    const uint8_t *stored = bytes->data + size;
    if (load_u16(stored) % 65535 != low % 65535 || load_u16(stored + 2) % 65535 != high % 65535)
        return error_set(EIO, "damaged: its checksum is wrong");
    return 0;
}

/* No step of the pipeline makes more than `room` bytes. */
static int undo(uint64_t id, uint64_t parameter, size_t room, struct hdf5_bytes *bytes)
{
    if (id == HDF5_FLETCHER32)
        return check_fletcher32(bytes);
    if (id != HDF5_SHUFFLE && id != HDF5_DEFLATE && id != HDF5_LZF)
        return error_broken_listing();
    struct hdf5_bytes out = {.size = id == HDF5_SHUFFLE ? bytes->size : room};
    if (!(out.data = malloc(out.size + 1)))
        return error_no_memory();
    int rc = 0;
    if (id == HDF5_SHUFFLE)
        unshuffle(*bytes, parameter, out.data);
    else
        rc = id == HDF5_DEFLATE ? inflate_all(*bytes, &out) : expand_lzf(*bytes, &out);
    free(bytes->data);
    *bytes = out;
    return rc;
}

int hdf5_undo_filters(const struct hdf5_pipeline *pipeline, uint64_t skipped, uint64_t size,
                      struct hdf5_bytes *bytes)
{
    /* A checksum may lie inside the compression, and one compression inside another. */
    size_t room = min_u64(size + size / 8, bytes->size * MAX_GROWTH) + KIB;
    int rc = 0;
    for (size_t i = pipeline->count; rc == 0 && i-- > 0;)
        if (!(skipped >> i & 1))
            rc = undo(pipeline->filters[i].id, pipeline->filters[i].parameter, room, bytes);
    if (rc == 0 && bytes->size != size)
        rc = error_set(EIO, "damaged: found %zu bytes, expected %" PRIu64, bytes->size, size);
    return rc;
}
