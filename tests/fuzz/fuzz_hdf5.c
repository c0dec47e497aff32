/* Whatever libhdf5 does in its child process, this one gets a store or an error. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_store(&format_hdf5, data, size);
}
