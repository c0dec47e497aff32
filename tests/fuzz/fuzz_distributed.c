/* The manifest of a distributed checkpoint, and its chunks. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_store(&format_distributed, data, size);
}
