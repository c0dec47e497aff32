#include "stats/opaque.h"

#include "base/error.h"
#include "base/util.h"
#include "tensor/convert.h"

#include <stdlib.h>
#include <string.h>

#define READ_SIZE (256 * KIB)

/* The letter of a type of strings, 'S' or 'U'; else 0. */
static int string_letter(const struct dtype *dtype)
{
    const char *descr = dtype->descr;
    return descr[0] == '\'' && (descr[2] == 'S' || descr[2] == 'U') ? descr[2] : 0;
}

/* Strings become little-endian, and any other type becomes `like`. Both come in C order. */
static int open_comparable(npyfs_tensor *tensor, const struct dtype *like,
                           npyfs_tensor **out_tensor)
{
    const struct layout *stored = &tensor->layout;
    const struct dtype *dtype = NULL;
    int rc = 0;
    if (string_letter(stored->dtype))
        rc = dtype_parse(stored->dtype->name + strcspn(stored->dtype->name, "SU"), &dtype);
    else
        dtype = dtype_retain(like);

    struct layout layout;
    if (rc == 0)
        rc = layout_init(&layout, dtype, stored->rank, stored->shape, false);
    if (rc == 0)
        rc = convert_tensor(tensor, &layout, out_tensor);
    dtype_release(dtype);
    return rc;
}

/* A shorter string is padded with NULs. */
static bool are_equal(const char *a, size_t a_size, const char *b, size_t b_size)
{
    size_t common = min_u64(a_size, b_size);
    const char *longer = a_size > b_size ? a : b;
    for (size_t i = common; i < max_u64(a_size, b_size); i++) {
        if (longer[i])
            return false;
    }
    return memcmp(a, b, common) == 0;
}

static int count_unequal(npyfs_tensor *a, npyfs_tensor *b, advance_fn *advance, uint64_t *count)
{
    size_t a_size = a->layout.dtype->block_bytes, b_size = b->layout.dtype->block_bytes;
    if (a_size + b_size == 0)
        return 0;
    uint32_t block_items = a->layout.dtype->block_items;
    uint64_t blocks = a->layout.items / block_items;
    size_t most = max_u64(1, READ_SIZE / (a_size + b_size));
    char *a_data = malloc(most * (a_size + b_size));
    if (!a_data)
        return error_no_memory();

    char *b_data = a_data + most * a_size;
    int rc = 0;
    for (uint64_t first = 0; rc == 0 && first < blocks; first += most) {
        size_t taken = min_u64(most, blocks - first);
        rc = npyfs_tensor_read(a, first * a_size, a_data, taken * a_size);
        if (rc == 0)
            rc = npyfs_tensor_read(b, first * b_size, b_data, taken * b_size);
        for (size_t i = 0; rc == 0 && i < taken; i++) {
            if (!are_equal(a_data + i * a_size, a_size, b_data + i * b_size, b_size))
                *count += block_items;
        }
        if (rc == 0 && advance)
            rc = advance(taken * (a_size + b_size));
    }
    free(a_data);
    return rc;
}

int opaque_count_unequal(npyfs_tensor *a, npyfs_tensor *b, advance_fn *advance, uint64_t *out_count)
{
    const struct dtype *like = b->layout.dtype;
    int letter = string_letter(like);
    bool comparable = letter ? string_letter(a->layout.dtype) == letter
                             : convert_check(&a->layout, &b->layout) == 0;
    *out_count = comparable ? 0 : a->layout.items;
    if (!comparable || a->layout.items == 0)
        return 0;

    npyfs_tensor *plain_a = NULL, *plain_b = NULL;
    int rc = open_comparable(a, like, &plain_a);
    if (rc == 0)
        rc = open_comparable(b, like, &plain_b);
    if (rc == 0)
        rc = count_unequal(plain_a, plain_b, advance, out_count);
    npyfs_tensor_release(plain_a);
    npyfs_tensor_release(plain_b);
    return rc;
}
