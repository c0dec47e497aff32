/* Names and descrs of types, and the plans that change their byte order. */
#include "fuzz.h"

#include "base/util.h"
#include "tensor/convert.h"

#include <stdlib.h>
#include <string.h>

#define MAX_ITEM_SIZE 4096

static void check_spelling(const char *spelling, const struct dtype *expected)
{
    const struct dtype *again;
    fuzz_assert(dtype_parse(spelling, &again) == 0);
    fuzz_assert(dtype_equal(again, expected) && again->block_bytes == expected->block_bytes);
    dtype_release(again);
}

/* There and back gives the same bytes, from an offset that may cut a number. */
static void check_swapping(const struct dtype *dtype, const struct dtype *other)
{
    const int64_t count = 3;
    struct layout from, to;
    fuzz_assert(layout_init(&from, dtype, 1, &count, false) == 0);
    fuzz_assert(layout_init(&to, other, 1, &count, false) == 0);
    if (convert_check(&from, &to) < 0)
        return;

    npyfs_tensor *source, *there, *back;
    uint8_t result[3 * MAX_ITEM_SIZE];
    fuzz_assert(tensor_new(&from, &source) == 0);
    for (size_t i = 0; i < from.bytes; i++)
        ((uint8_t *)source->data)[i] = (uint8_t)i;
    fuzz_assert(convert_tensor(source, &to, &there) == 0);
    fuzz_assert(convert_tensor(there, &from, &back) == 0);
    size_t offset = from.bytes / 7, size = from.bytes * 5 / 7;
    fuzz_assert(npyfs_tensor_read(back, offset, result, size) == 0);
    fuzz_assert(memcmp(result, (uint8_t *)source->data + offset, size) == 0);
    npyfs_tensor_release(back);
    npyfs_tensor_release(there);
    npyfs_tensor_release(source);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *spelling = strndup((const char *)data, size);
    const struct dtype *dtype, *other = NULL;
    int rc = dtype_parse(spelling, &dtype);
    fuzz_assert(rc == 0 || rc == -EINVAL);
    if (rc == 0) {
        check_spelling(dtype->name, dtype);
        check_spelling(dtype->descr, dtype);
    }
    for (char *at = spelling; (at = strchr(at, '<'));)
        *at = '>';
    if (rc == 0 && dtype_is_numpy(dtype) && dtype->block_bytes <= MAX_ITEM_SIZE &&
        dtype_parse(spelling, &other) == 0 && dtype_is_numpy(other))
        check_swapping(dtype, other);
    dtype_release(other);
    dtype_release(dtype);
    free(spelling);
    return 0;
}
