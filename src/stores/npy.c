/*
 * An NPY file: one array, named after the file, or several in a row, named by their numbers. An
 * array of objects is a pickle, and shows as a folder of the arrays in that.
 */
#include "base/util.h"
#include "npy/scan.h"
#include "provider/name.h"
#include "stores/format.h"
#include "stores/torch/pickle_file.h"
#include "stores/zip/array.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct npy_file {
    struct index *index;
    struct pickle_file stream;
    /* Its name in a tree of files; NULL if it is a source by itself. */
    const char *name;
    /* Where the next array begins, and its number. */
    uint64_t offset;
    size_t number;
    /* The name of the latest. */
    struct text array;
};

static bool probe_npy(const uint8_t *head, size_t size)
{
    return size >= NPY_MAGIC_SIZE && memcmp(head, NPY_MAGIC, NPY_MAGIC_SIZE) == 0;
}

/* Returns 1 if the array that ends at `end` is one of several, else 0. */
static int has_company(struct npy_file *file, uint64_t end)
{
    uint8_t head[NPY_MAGIC_SIZE];
    if (file->number > 0 || !range_fits(end, sizeof head, file->stream.member.extent.size))
        return file->number > 0;
    int rc = member_read(&file->stream.member, end, head, sizeof head);
    return rc < 0 ? rc : probe_npy(head, sizeof head);
}

/* `lone_size` bytes of `lone` name an array that is alone in a source. */
static int spell_name(struct npy_file *file, uint64_t end, const char *lone, size_t lone_size)
{
    int several = has_company(file, end);
    if (several < 0)
        return several;
    text_truncate(&file->array, 0);
    text_add_string(&file->array, file->name ? file->name : "");
    if (several)
        text_add_format(&file->array, "%s%zu", file->name ? "/" : "", file->number);
    else if (!file->name)
        text_add(&file->array, lone, lone_size);
    return text_status(&file->array);
}

static int add_objects(struct npy_file *file, size_t header_size)
{
    int rc = pickle_file_read(&file->stream, file->offset + header_size);
    uint64_t end = file->stream.reader.at;
    if (rc == 0)
        rc = spell_name(file, end, "", 0);
    if (rc == 0)
        rc = pickle_file_walk_objects(file->index, &file->stream, file->array.data);
    if (rc == 0)
        file->offset = end;
    /* The file's other arrays, and a tree's, show whatever is wrong with a pickle. */
    return rc == 0 || is_lack_of_resources(rc) ? rc : -EINVAL;
}

/* Adds the next array, and steps over it. */
static int add_array(struct npy_file *file)
{
    struct member *member = &file->stream.member;
    const struct extent *extent = &member->extent;
    struct layout layout;
    size_t header_size;
    int rc = npy_scan(member_read_any, member, file->offset, extent->size, &layout, &header_size);
    if (rc == -EINVAL && index_allows_additions(file->index) &&
        npy_scan_objects(member_read_any, member, file->offset, extent->size, &header_size))
        return add_objects(file, header_size);
    if (rc < 0)
        return rc;

    struct array_item inflated = {.extent = *extent, .offset = file->offset + header_size};
    struct index_item item = {.layout = &layout, .input = member->input, .offset = inflated.offset};
    if (extent->deflated) {
        item.open = array_open;
        item.extra = &inflated;
        item.extra_size = sizeof inflated;
    }
    const char *leaf = path_leaf(member->input->path);
    file->offset = inflated.offset + layout.bytes;
    rc = spell_name(file, file->offset, leaf, file_stem_size(leaf, extent->deflated));
    item.name = file->array.data;
    item.name_size = file->array.size;
    if (rc == 0)
        rc = index_add(file->index, &item);
    dtype_release(layout.dtype);
    return rc;
}

static int add_arrays(struct npy_file *file)
{
    for (; file->offset < file->stream.member.extent.size; file->number++) {
        int rc = add_array(file);
        if (rc == 0)
            continue;
        if (file->number == 0)
            return rc;
        if (rc != -EINVAL)
            return error_prefix(rc, "array %zu", file->number);
        /* numpy.load passes over such bytes too. Where they end cannot be known. */
        if ((rc = spell_name(file, 0, "", 0)) == 0)
            index_skip(file->index, file->array.data, file->array.size,
                       "from byte %" PRIu64 " on: %s", file->offset, npyfs_last_error());
        return rc;
    }
    return 0;
}

int npy_load_stream(struct index *index, struct input *input, const struct extent *extent,
                    const char *name)
{
    struct npy_file file = {.index = index, .name = name};
    pickle_file_init(&file.stream, input, extent);
    int rc = add_arrays(&file);
    pickle_file_deinit(&file.stream);
    text_deinit(&file.array);
    return rc;
}

static int load_npy(struct index *index, struct input *input)
{
    return npy_load_stream(index, input, &(struct extent){.size = input->size}, NULL);
}

const struct format format_npy = {.name = "npy", .probe = probe_npy, .load = load_npy};
