/* A deflate stream, read at offsets that it chooses itself, against one call of zlib. */
#include "fuzz.h"

#include "base/table.h"
#include "base/util.h"
#include "stores/zip/member.h"

#include <string.h>
#include <zlib.h>

static uint8_t expected[MIB], found[4 * KIB];

/* How many bytes the stream gives before it ends, breaks, or fills the buffer. */
static size_t inflate_all(const uint8_t *data, size_t size, bool *out_sound)
{
    z_stream stream = {.next_in = (uint8_t *)data,
                       .avail_in = (uInt)size,
                       .next_out = expected,
                       .avail_out = sizeof expected};
    fuzz_assert(inflateInit2(&stream, -MAX_WBITS) == Z_OK);
    *out_sound = inflate(&stream, Z_FINISH) == Z_STREAM_END;
    inflateEnd(&stream);
    return stream.total_out;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bool sound;
    size_t length = inflate_all(data, size, &sound);
    struct extent extent = {.size = sound ? length : length + sizeof found,
                            .packed_size = size,
                            .crc = (uint32_t)crc32_z(0, expected, length),
                            .deflated = true};
    struct input *input;
    struct member member;
    fuzz_assert(input_open(fuzz_file(data, size), &input) == 0);
    member_init(&member, input, &extent);
    for (uint64_t i = 0; i < 12 && extent.size > 0; i++) {
        uint64_t offset = hash_keyed(i, data, size) % extent.size;
        size_t count = min_u64(sizeof found, extent.size - offset);
        int rc = member_read(&member, offset, found, count);
        fuzz_assert(rc == 0 || (rc == -EIO && !sound));
        if (rc == 0 && offset + count <= length)
            fuzz_assert(memcmp(found, expected + offset, count) == 0);
    }
    member_deinit(&member);
    input_release(input);
    return 0;
}
