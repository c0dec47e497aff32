/* One rank's safetensors file of a distributed checkpoint, which is read as that of two ranks. */
#include "fuzz.h"

#include "base/util.h"
#include "stores/distributed/ranks.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"store", "./store"};
    struct input *input;
    struct index *index;
    fuzz_assert(input_open(fuzz_file(data, size), &input) == 0 && index_new(NULL, &index) == 0);
    int rc = rank_files_load(index, input, names, COUNT_OF(names));
    fuzz_assert(rc != -ENOMEM);
    if (rc == 0)
        fuzz_read_provider(index_provider(index));
    index_release(index);
    input_release(input);
    return 0;
}
