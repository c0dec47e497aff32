/* A view's name, a NUL, and an NPY file. The view is read, and what it gave is fed back. */
#include "fuzz.h"

#include "base/util.h"
#include "tensor/slice.h"
#include "view/view.h"

#include <stdlib.h>
#include <string.h>

#define MOST_ITEMS 4096
#define MOST_BYTES (64 * KIB)

static void store_again(npyfs_tensor *tensor, const char *index)
{
    const struct layout *layout = &tensor->layout;
    struct slice slice;
    npyfs_tensor *part, *copy;
    if (layout->dtype->block_items > 1 || slice_init(&slice, index, layout) < 0)
        return;
    npyfs_array values;
    void *dense = malloc(slice.layout.bytes + 1);
    fuzz_assert(slice_open(&slice, tensor, &part) == 0 && tensor_new(layout, &copy) == 0);
    fuzz_assert(npyfs_tensor_read(part, 0, dense, slice.layout.bytes) == 0);
    fuzz_assert(npyfs_tensor_view(tensor, &values) == 0);
    memcpy(copy->data, values.data, layout->bytes);
    slice_store(&slice, dense, layout, copy->data);
    fuzz_assert(memcmp(copy->data, values.data, layout->bytes) == 0);
    npyfs_tensor_release(copy);
    npyfs_tensor_release(part);
    free(dense);
}

static void read_view(npyfs_tensor *tensor, const struct view_name *name)
{
    static char bytes[MOST_BYTES];
    struct view *view;
    if (view_of_tensor(name->kind, tensor, "x", name->index, NPY_WIDE, &view) < 0)
        return;
    ssize_t size = view_read(view, 0, bytes, sizeof bytes);
    fuzz_assert(size >= 0);
    fuzz_assert(view->size == VIEW_SIZE_UNKNOWN ||
                (uint64_t)size == min_u64(view->size, sizeof bytes));
    view_release(view);

    npyfs_tensor *again = NULL;
    if (name->kind->parse)
        name->kind->parse(bytes, (size_t)size, &tensor->layout, NPY_WIDE, &again);
    npyfs_tensor_release(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *end = memchr(data, 0, size);
    struct view_name name;
    npyfs_tensor *tensor = NULL;
    if (!end || !view_name_parse((const char *)data, &name) ||
        view_npy.parse(end + 1, size - (size_t)(end + 1 - data), NULL, NPY_WIDE, &tensor) < 0)
        return 0;
    if (tensor->layout.items <= MOST_ITEMS) {
        store_again(tensor, name.index);
        read_view(tensor, &name);
    }
    npyfs_tensor_release(tensor);
    return 0;
}
