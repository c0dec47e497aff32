/* Arrays on a stream. Loading from memory and mapping a file must agree. */
#include "fuzz.h"

#include "tensor/tensor.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    FILE *memory = fmemopen((void *)data, size, "r");
    FILE *file = fopen(fuzz_file(data, size), "r");
    fuzz_assert(memory && file);

    for (int rc = 1; rc > 0;) {
        npyfs_tensor *read, *mapped;
        rc = npyfs_npy_load(memory, 0, &read);
        fuzz_assert(rc >= 0 || rc == -EINVAL || rc == -EIO);
        fuzz_assert(npyfs_npy_load(file, NPYFS_NPY_MAP, &mapped) == rc);
        if (rc > 0) {
            fuzz_assert(layout_equal(&read->layout, &mapped->layout));
            fuzz_assert(memcmp(read->data, mapped->data, read->layout.bytes) == 0);
            fuzz_read_tensor(mapped);
        }
        npyfs_tensor_release(read);
        npyfs_tensor_release(mapped);
    }
    fclose(file);
    fclose(memory);
    return 0;
}
