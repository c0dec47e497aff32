/* The literals of `npyfs array`. */
#include "fuzz.h"

#include "cli/spec.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *literal = strndup((const char *)data, size);
    struct spec spec;
    int rc = spec_parse(literal, &spec);
    fuzz_assert(rc == 0 || rc == -EINVAL);
    if (rc == 0 && spec.values.size > 0) {
        /* What the writer counts on to stay within its buffer. */
        uint64_t item_size = spec.layout.dtype->block_bytes;
        fuzz_assert(!spec.path && spec.layout.dtype->block_items == 1 && 16 % item_size == 0);
        fuzz_assert(spec.values.size == spec.layout.bytes || spec.values.size == item_size);
    }
    spec_deinit(&spec);
    free(literal);
    return 0;
}
