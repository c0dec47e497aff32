/* Our side of HDF5, with no child process: the input is both a listing and the file that it lists.
 */
#include "fuzz.h"

#include "stores/hdf5/listing.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct index *index;
    struct input *input;
    fuzz_assert(index_new(NULL, &index) == 0);
    fuzz_assert(index_open_file(index, fuzz_file(data, size), &input) == 0);
    if (hdf5_load_listing(index, input, (const char *)data, size) == 0)
        fuzz_read_provider(index_provider(index));
    input_release(input);
    index_release(index);
    return 0;
}
