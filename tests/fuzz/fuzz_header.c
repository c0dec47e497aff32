/* The text of NPY headers. Whatever is accepted is written, and must then read back the same. */
#include "fuzz.h"

#include "base/bytes.h"
#include "npy/header.h"

#include <stdlib.h>

static void check_round_trip(const struct layout *layout, size_t keep_size)
{
    struct text header = {0};
    struct layout again;
    fuzz_assert(npy_header_write(layout, NPY_RAW, keep_size, &header) == 0);
    fuzz_assert(header.size == npy_header_size(layout, NPY_RAW, keep_size));
    fuzz_assert(header.size == keep_size || header.size % 64 == 0);
    fuzz_assert(npy_header_parse(header.data, header.size, &again) == 0);
    fuzz_assert(layout_equal(layout, &again));
    dtype_release(again.dtype);
    text_deinit(&header);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* The prefix is made here, or nearly every mutation would break its length. */
    uint8_t *header = calloc(1, NPY_PREFIX_SIZE + size);
    memcpy(header, NPY_MAGIC, sizeof NPY_MAGIC);
    store_u32(header + NPY_MAGIC_SIZE + 2, (uint32_t)size);
    memcpy(header + NPY_PREFIX_SIZE, data, size);

    for (uint8_t major = 2; major <= 3; major++) {
        struct layout layout;
        header[NPY_MAGIC_SIZE] = major;
        int rc = npy_header_parse(header, NPY_PREFIX_SIZE + size, &layout);
        fuzz_assert(rc == 0 || rc == -EINVAL);
        if (rc < 0)
            continue;
        check_round_trip(&layout, 0);
        check_round_trip(&layout, NPY_PREFIX_SIZE + size);
        dtype_release(layout.dtype);
    }
    free(header);
    return 0;
}
