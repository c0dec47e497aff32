/* Pickles that hold their arrays' data, as pickle, dill and joblib write them. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_store(&format_pickle, data, size);
}
