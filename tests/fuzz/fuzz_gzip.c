/* NPY files and pickles in a gzip or zlib stream. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_store(&format_gzip, data, size);
}
