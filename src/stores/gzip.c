/* An NPY file or a pickle in one stream of gzip, or of zlib, which joblib compresses with. */
#define ZLIB_CONST

#include "base/bytes.h"
#include "base/util.h"
#include "npy/scan.h"
#include "stores/damage.h"
#include "stores/format.h"
#include "stores/torch/pickle_file.h"

#include <zlib.h>

/* Has zlib tell the two kinds of header apart. */
#define EITHER_HEADER (32 + MAX_WBITS)
#define GZIP_TRAILER_SIZE 8
#define PIECE_SIZE (16 * KIB)

/* Up to this size a file is inflated when it is opened, rather than trust its trailer. */
#define SMALL_FILE (4 * MIB)

/* What the head of a file tells. */
struct opening {
    size_t header_size;
    uint8_t bytes[FORMAT_HEAD_SIZE]; /* inflated */
    size_t size;
};

static int inflate_head(const uint8_t *head, size_t size, struct opening *opening)
{
    z_stream stream = {.next_in = head,
                       .avail_in = (uInt)size,
                       .next_out = opening->bytes,
                       .avail_out = sizeof opening->bytes};
    if (inflateInit2(&stream, EITHER_HEADER) != Z_OK)
        return error_no_memory();
    /* This stops just after the header. */
    int status = inflate(&stream, Z_BLOCK);
    opening->header_size = stream.total_in;
    if (status == Z_OK)
        status = inflate(&stream, Z_SYNC_FLUSH);
    opening->size = stream.total_out;
    inflateEnd(&stream);
    return status == Z_MEM_ERROR ? error_no_memory() : 0;
}

static bool probe(const uint8_t *head, size_t size)
{
    struct opening opening;
    if (size < 2 || (head[0] != 0x1f && head[0] != 0x78))
        return false;
    /* Loading reports a lack of memory. */
    if (inflate_head(head, size, &opening) < 0)
        return true;
    /* A checkpoint begins with a pickle too, but its storages are found only in a plain file. */
    if (format_torch_legacy.probe(opening.bytes, opening.size))
        return false;
    return pickle_probe(opening.bytes, opening.size) ||
           format_npy.probe(opening.bytes, opening.size);
}

static int inflate_all(const struct input *input, z_stream *stream, uint8_t in[PIECE_SIZE],
                       struct extent *extent)
{
    uint8_t out[2 * PIECE_SIZE];
    for (int status = Z_OK; status != Z_STREAM_END;) {
        if (stream->avail_in == 0) {
            stream->next_in = in;
            stream->avail_in = (uInt)min_u64(input->size - stream->total_in, PIECE_SIZE);
            int rc = input_read(input, stream->total_in, in, stream->avail_in);
            if (rc < 0)
                return rc;
        }
        stream->next_out = out;
        stream->avail_out = sizeof out;
        status = inflate(stream, Z_NO_FLUSH);
        extent->crc = (uint32_t)crc32(extent->crc, out, (uInt)sizeof out - stream->avail_out);
        if (status == Z_MEM_ERROR)
            return error_no_memory();
        if (status == Z_BUF_ERROR)
            return error_cut_short(input, input->size + 1);
        if (status != Z_OK && status != Z_STREAM_END)
            return error_set(EIO, "damaged compressed stream at byte %lu: %s", stream->total_in,
                             stream->msg ? stream->msg : "it needs a dictionary");
    }
    extent->size = stream->total_out;
    if (stream->total_in < input->size)
        return error_set(EINVAL,
                         "found %" PRIu64 " more bytes after the compressed stream, expected one "
                         "stream alone; decompress it first",
                         input->size - stream->total_in);
    return 0;
}

/* Finds the size and the CRC by inflating everything. */
static int measure(const struct input *input, struct extent *extent)
{
    uint8_t in[PIECE_SIZE];
    z_stream stream = {0};
    if (inflateInit2(&stream, EITHER_HEADER) != Z_OK)
        return error_no_memory();
    int rc = inflate_all(input, &stream, in, extent);
    inflateEnd(&stream);
    return rc;
}

/*
 * gzip's trailer has the CRC, and the size in 32 bits. Where that is the size which the NPY header
 * implies, the stream holds that one array. Returns whether it is. Deflate adds very little to any
 * data, so in a file that is longer than its array, the trailer is that of a further stream.
 */
static bool take_trailer(struct input *input, struct extent *extent)
{
    struct extent unbounded = *extent;
    unbounded.size =
        min_u64(extent->packed_size, INT64_MAX / DEFLATE_MAX_RATIO) * DEFLATE_MAX_RATIO;
    struct member member;
    struct layout layout;
    size_t header_size = 0;
    uint8_t trailer[GZIP_TRAILER_SIZE];
    member_init(&member, input, &unbounded);
    int rc = npy_scan(member_read_any, &member, 0, unbounded.size, &layout, &header_size);
    member_deinit(&member);
    if (rc < 0)
        return false;
    dtype_release(layout.dtype);
    if (extent->packed_size - extent->packed_size / 64 > header_size + layout.bytes ||
        input_read(input, input->size - sizeof trailer, trailer, sizeof trailer) < 0 ||
        load_u32(trailer + 4) != (uint32_t)(header_size + layout.bytes))
        return false;
    extent->size = header_size + layout.bytes;
    extent->crc = load_u32(trailer);
    return true;
}

int gzip_locate(struct input *input, struct extent *out_extent)
{
    uint8_t head[FORMAT_HEAD_SIZE];
    size_t size = min_u64(input->size, sizeof head);
    struct opening opening;
    int rc = input_read(input, 0, head, size);
    if (rc < 0 || (rc = inflate_head(head, size, &opening)) < 0)
        return rc;
    *out_extent = (struct extent){.offset = opening.header_size,
                                  .packed_size = input->size - opening.header_size,
                                  .deflated = true,
                                  .shared = true};
    if (input->size > SMALL_FILE && head[0] == 0x1f && take_trailer(input, out_extent))
        return 0;
    return measure(input, out_extent);
}

static int load(struct index *index, struct input *input)
{
    struct extent extent;
    uint8_t head[NPY_MAGIC_SIZE] = {0};
    int rc = gzip_locate(input, &extent);
    if (rc < 0 || (rc = extent_read(input, &extent, head, min_u64(extent.size, sizeof head))) < 0)
        return rc;
    return format_npy.probe(head, sizeof head) ? npy_load_stream(index, input, &extent, NULL)
                                               : pickle_file_load(index, input, &extent);
}

const struct format format_gzip = {.name = "gzip", .probe = probe, .load = load};
