/* GGUF files, and the decoders of their blocks. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_store(&format_gguf, data, size);
}
