/* PyTorch checkpoints from before the zip container. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_store(&format_torch_legacy, data, size);
}
