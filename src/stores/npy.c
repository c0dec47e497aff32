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

static void name_by_stem(struct index_item *item, const char *path)
{
    item->name = path_leaf(path);
    const char *dot = strrchr(item->name, '.');
    item->name_size = dot && dot > item->name ? (size_t)(dot - item->name) : strlen(item->name);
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

/* Adds the array at `*offset`, and steps over it. */
static int add_array(struct index *index, struct input *input, size_t number, uint64_t *offset)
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
    if (several == 0)
        name_by_stem(&item, input->path);
    rc = several < 0 ? several : index_add(index, &item);
    dtype_release(layout.dtype);
    return rc;
}

static int load_npy(struct index *index, struct input *input)
{
    int rc = 0;
    uint64_t offset = 0;
    for (size_t number = 0; offset < input->size && rc == 0; number++)
        rc = add_array(index, input, number, &offset);
    return rc;
}

const struct format format_npy = {.name = "npy", .probe = probe_npy, .load = load_npy};
