/* Copying a GGUF's keys. The copy is a file again, which has the same keys. */
#include "fuzz.h"

#include "stores/gguf.h"

#include <string.h>

static int copy_start(const uint8_t *data, size_t size, struct text *out)
{
    struct input *input;
    uint64_t alignment;
    fuzz_assert(input_open(fuzz_file(data, size), &input) == 0);
    int rc = gguf_copy_start(input, 0, out, &alignment);
    input_release(input);
    return rc;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct text once = {0}, twice = {0};
    if (copy_start(data, size, &once) == 0) {
        fuzz_assert(copy_start((const uint8_t *)once.data, once.size, &twice) == 0);
        fuzz_assert(twice.size == once.size && memcmp(once.data, twice.data, once.size) == 0);
    }
    text_deinit(&twice);
    text_deinit(&once);
    return 0;
}
