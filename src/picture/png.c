#include "picture/png.h"

#include "base/bytes.h"

#define ZLIB_CONST
#include <zlib.h>

/* Pictures of weights are noise to deflate, so a higher level would only take longer. */
#define COMPRESSION_LEVEL 3

enum {
    COLOUR_RGB = 2,
    COLOUR_INDEXED = 3,
    COLOUR_RGBA = 6,
};

static void store_big_endian(uint8_t *bytes, uint64_t value)
{
    store_u32(bytes, __builtin_bswap32((uint32_t)value));
}

static void add_chunk(struct text *png, const char *type, const void *data, size_t size)
{
    uint8_t number[4];
    store_big_endian(number, size);
    text_add(png, number, sizeof number);
    text_add(png, type, 4);
    text_add(png, data, size);
    store_big_endian(number, crc32_z(crc32_z(0, (const uint8_t *)type, 4), data, size));
    text_add(png, number, sizeof number);
}

struct compressor {
    z_stream stream;
    uint8_t buffer[32768];
};

/* Each full buffer, and the last one, becomes a chunk. */
static void compress_into(struct text *png, struct compressor *compressor, const uint8_t *bytes,
                          size_t size, int flush)
{
    z_stream *stream = &compressor->stream;
    stream->next_in = bytes;
    stream->avail_in = (uInt)size;
    for (bool more = true; more;) {
        bool ended = deflate(stream, flush) == Z_STREAM_END;
        more = !ended && stream->avail_out == 0;
        if (more || ended) {
            add_chunk(png, "IDAT", compressor->buffer,
                      sizeof compressor->buffer - stream->avail_out);
            stream->next_out = compressor->buffer;
            stream->avail_out = sizeof compressor->buffer;
        }
    }
}

int png_write(const struct bitmap *bitmap, struct text *png)
{
    struct compressor compressor = {.stream.avail_out = sizeof compressor.buffer};
    compressor.stream.next_out = compressor.buffer;
    if (deflateInit(&compressor.stream, COMPRESSION_LEVEL) != Z_OK)
        return error_no_memory();

    uint8_t header[13] = {[8] = 8};
    store_big_endian(header, (uint64_t)bitmap->width);
    store_big_endian(header + 4, (uint64_t)bitmap->height);
    header[9] = bitmap->channels == 1   ? COLOUR_INDEXED
                : bitmap->channels == 3 ? COLOUR_RGB
                                        : COLOUR_RGBA;
    text_add_string(png, "\x89PNG\r\n\x1a\n");
    add_chunk(png, "IHDR", header, sizeof header);
    if (bitmap->channels == 1)
        add_chunk(png, "PLTE", bitmap->palette, 256 * sizeof *bitmap->palette);

    size_t row_size = (size_t)bitmap->width * (size_t)bitmap->channels;
    const uint8_t no_filter = 0;
    for (size_t row = 0; row < (size_t)bitmap->height; row++) {
        compress_into(png, &compressor, &no_filter, 1, Z_NO_FLUSH);
        compress_into(png, &compressor, bitmap->pixels + row * row_size, row_size, Z_NO_FLUSH);
    }
    compress_into(png, &compressor, NULL, 0, Z_FINISH);
    deflateEnd(&compressor.stream);
    add_chunk(png, "IEND", "", 0);
    return text_status(png);
}
