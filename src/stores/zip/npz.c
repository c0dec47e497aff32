#include "stores/zip/npz.h"

#include "base/util.h"
#include "npy/scan.h"
#include "provider/name.h"
#include "stores/damage.h"
#include "stores/torch/pickle_file.h"
#include "stores/zip/array.h"

#include <string.h>

/* Longer headers deflate to almost nothing, so they count towards the limit on an index. */
#define SHORT_HEADER 512

struct npz {
    struct index *index;
    const struct zip *zip;
    uint64_t header_bytes;
    uint64_t pickle_allowance; /* for all members together */
};

static int read_header(void *member, uint64_t offset, void *buffer, size_t size)
{
    return member_read_unverified(member, offset, buffer, size);
}

/* Describes the member's array. On success the caller releases the layout's dtype. */
static int scan_member(struct npz *npz, const struct zip_entry *entry, struct layout *out_layout,
                       struct array_item *out_item)
{
    int rc = zip_locate(npz->zip, entry, &out_item->extent);
    if (rc < 0)
        return rc;
    struct member member;
    size_t header_size = 0;
    member_init(&member, npz->zip->input, &out_item->extent);
    rc = npy_scan(read_header, &member, 0, entry->size, out_layout, &header_size);
    member_deinit(&member);

    npz->header_bytes += header_size > SHORT_HEADER ? header_size : 0;
    out_item->offset = header_size;
    memcpy(out_item->name, entry->name, min_u64(entry->name_size, sizeof out_item->name - 1));
    return rc;
}

/* Shows the arrays in a member of objects under its name. Another member keeps its `refusal`. */
static int add_objects(struct npz *npz, const struct index_item *item, const struct extent *extent,
                       int refusal)
{
    struct pickle_file file;
    struct text name = {0};
    size_t header_size;
    pickle_file_init(&file, npz->zip->input, extent);
    file.reader.allowance = npz->pickle_allowance;
    name_add_bytes(&name, item->name, item->name_size);
    text_add_string(&name, "");
    int rc = name.failed ? text_status(&name) : refusal;
    if (rc == refusal &&
        npy_scan_objects(read_header, &file.member, 0, extent->size, &header_size) &&
        (rc = pickle_file_read(&file, header_size)) == 0)
        rc = pickle_file_walk_objects(npz->index, &file, name.data);
    npz->pickle_allowance = file.reader.allowance;
    text_deinit(&name);
    pickle_file_deinit(&file);
    return rc == 0 || is_lack_of_resources(rc) ? rc : refusal;
}

/* Members stand alone, as in numpy.load: one that is bad takes no other with it. */
static int add_member(struct npz *npz, const struct zip_entry *entry)
{
    struct layout layout;
    struct array_item found = {0};
    struct index_item item = {.name = entry->name,
                              .name_size = entry->name_size,
                              .layout = &layout,
                              .input = npz->zip->input,
                              .open = array_open,
                              .extra = &found,
                              .extra_size = sizeof found};
    if (zip_entry_ends_with(entry, NAME_SUFFIX))
        item.name_size -= strlen(NAME_SUFFIX);

    int rc = scan_member(npz, entry, &layout, &found);
    if (rc == -EINVAL && index_allows_additions(npz->index) &&
        (rc = add_objects(npz, &item, &found.extent, rc)) == 0)
        return 0;
    if (rc == -EINVAL || rc == -ENOTSUP || rc == -EIO || rc == -EFBIG) {
        index_skip(npz->index, item.name, item.name_size, "%s", npyfs_last_error());
        return 0;
    }
    if (rc < 0)
        return rc;

    rc = index_add(npz->index, &item);
    dtype_release(layout.dtype);
    if (rc == -EEXIST)
        index_skip(npz->index, entry->name, entry->name_size, "another member has its name");
    return rc == -EEXIST ? 0 : rc;
}

static int check_for_arrays(const struct zip *zip)
{
    if (zip->count == 0)
        return 0;
    for (size_t i = 0; i < zip->count; i++)
        if (zip_entry_ends_with(&zip->entries[i], NAME_SUFFIX))
            return 0;
    return error_set(EINVAL,
                     "found a zip archive of other files (the first is %.*s), expected an .npz "
                     "or a PyTorch checkpoint; unpack it first",
                     shown_size(zip->entries[0].name_size), zip->entries[0].name);
}

int npz_load(struct index *index, const struct zip *zip)
{
    struct npz npz = {
        .index = index, .zip = zip, .pickle_allowance = pickle_reader_allowance(zip->size)};
    int rc = check_for_arrays(zip);
    for (size_t i = 0; rc == 0 && i < zip->count; i++) {
        const struct zip_entry *entry = &zip->entries[i];
        if (zip_find(zip, entry->name, entry->name_size) != entry)
            index_skip(index, entry->name, entry->name_size, "a later member replaces it");
        else if (!zip_entry_ends_with(entry, "/"))
            rc = add_member(&npz, entry);
        if (npz.header_bytes > INDEX_MAX_BYTES)
            rc = error_index_too_long();
    }
    /* This vouches for all the headers at once. */
    return rc < 0 ? rc : input_verify(zip->input);
}
