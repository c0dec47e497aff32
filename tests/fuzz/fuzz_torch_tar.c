/* The tar archives of the first PyTorch releases. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_store(&format_torch_tar, data, size);
}
