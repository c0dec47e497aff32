/* Zip archives: the directory, and both .npz and PyTorch members. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_store(&format_zip, data, size);
}
