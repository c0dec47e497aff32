/* An NPY file: one array, named after the file, or several in a row, named by their numbers. */
#include "base/util.h"
#include "npy/scan.h"
#include "provider/name.h"
#include "stores/format.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static bool probe_npy(const uint8_t *head, size_t size)
{
    return size >= NPY_MAGIC_SIZE && memcmp(head, NPY_MAGIC, NPY_MAGIC_SIZE) == 0;
}

/* Returns 1 if another array begins at `offset`, else 0. */
static int array_follows(const struct input *input, uint64_t offset)
{
    uint8_t head[NPY_MAGIC_SIZE];
    if (!range_fits(offset, sizeof head, input->size))
        return 0;
    int rc = input_read(input, offset, head, sizeof head);
    return rc < 0 ? rc : probe_npy(head, sizeof head);
}

struct naming {
    /* Of an array that is alone in its file. */
    const char *name;
    size_t name_size;
    /* Unless NULL, the folder of several. */
    const char *scope;
};

/* Adds the array at `*offset`, and steps over it. */
static int add_array(struct index *index, struct input *input, struct naming naming, size_t number,
                     uint64_t *offset)
{
    char digits[24];
    struct layout layout;
    struct index_item item = {.name = digits, .layout = &layout, .input = input};
    item.name_size = (size_t)snprintf(digits, sizeof digits, "%zu", number);

    size_t header_size;
    int rc = npy_scan_input(input, *offset, input->size, &layout, &header_size);
    if (rc == -EINVAL && number > 0) {
        /* numpy.load passes over such bytes too. Where they end cannot be known. */
        index_skip(index, item.name, item.name_size, "from byte %" PRIu64 " on: %s", *offset,
                   npyfs_last_error());
        *offset = input->size;
        return 0;
    }
    if (rc < 0)
        return number > 0 ? error_prefix(rc, "array %zu", number) : rc;

    item.offset = *offset + header_size;
    *offset = item.offset + layout.bytes;
    int several = number > 0 ? 1 : array_follows(input, *offset);
    if (several == 0) {
        item.name = naming.name;
        item.name_size = naming.name_size;
    } else if (naming.scope) {
        index_set_scope(index, naming.scope);
    }
    rc = several < 0 ? several : index_add(index, &item);
    dtype_release(layout.dtype);
    return rc;
}

static int add_arrays(struct index *index, struct input *input, struct naming naming)
{
    int rc = 0;
    uint64_t offset = 0;
    for (size_t number = 0; offset < input->size && rc == 0; number++)
        rc = add_array(index, input, naming, number, &offset);
    return rc;
}

int npy_load_as(struct index *index, struct input *input, const char *name)
{
    int rc = add_arrays(index, input, (struct naming){name, strlen(name), name});
    index_set_scope(index, NULL);
    return rc;
}

static int load_npy(struct index *index, struct input *input)
{
    const char *leaf = path_leaf(input->path);
    return add_arrays(index, input, (struct naming){leaf, path_stem_size(leaf), NULL});
}

const struct format format_npy = {.name = "npy", .probe = probe_npy, .load = load_npy};
