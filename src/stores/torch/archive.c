#include "stores/torch/archive.h"

#include "base/util.h"
#include "stores/damage.h"
#include "stores/torch/rebuild.h"
#include "stores/torch/walk.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The length of the first part of its name, with the slash; 0 if it is in no folder. */
static size_t folder_size_of(const struct zip_entry *entry)
{
    const char *slash = memchr(entry->name, '/', min_u64(entry->name_size, NAME_MAX + 1));
    return slash ? (size_t)(slash - entry->name) + 1 : 0;
}

const struct zip_entry *archive_probe(const struct zip *zip, const char *name)
{
    for (size_t i = 0; i < zip->count; i++) {
        const struct zip_entry *entry = &zip->entries[i];
        size_t size = zip_entry_ends_with(entry, name) ? folder_size_of(entry) : 0;
        if (size > 0 && size + strlen(name) == entry->name_size)
            return entry;
    }
    return NULL;
}

const char *archive_name(struct archive *archive, const struct zip_entry *entry)
{
    struct text *path = &archive->path;
    bool inside = folder_size_of(entry) == archive->folder_size && !path->failed &&
                  memcmp(entry->name, path->data, archive->folder_size) == 0;
    size_t skipped = inside ? archive->folder_size : 0;
    text_truncate(path, archive->folder_size);
    text_add(path, entry->name + skipped, entry->name_size - skipped);
    return path->failed ? NULL : path->data + archive->folder_size;
}

/* Locates the member whose name has been spelled. -ENOENT if there is none. */
static int locate_spelled(struct archive *archive, struct extent *out_extent)
{
    const struct text *path = &archive->path;
    int rc = text_status(path);
    if (rc < 0)
        return rc;
    const struct zip_entry *entry = zip_find(archive->zip, path->data, path->size);
    return entry ? zip_locate(archive->zip, entry, out_extent)
                 : error_set(ENOENT, "damaged: the archive has no member %s", path->data);
}

static int locate(struct archive *archive, const char *start, const char *rest,
                  struct extent *out_extent)
{
    text_truncate(&archive->path, archive->folder_size);
    text_add_string(&archive->path, start);
    text_add_string(&archive->path, rest);
    return locate_spelled(archive, out_extent);
}

int archive_locate(struct archive *archive, const char *start, const char *rest,
                   struct extent *out_extent)
{
    int rc = locate(archive, start, rest, out_extent);
    return rc == -ENOENT ? -EIO : rc;
}

static int locate_storage(struct storage_set *storages, struct value key, struct extent *out_extent)
{
    struct archive *archive = CONTAINER_OF(storages, struct archive, storages);
    int rc = locate(archive, archive->key_prefix, value_text(key).text, out_extent);
    if (rc == -ENOENT && archive->key_suffix) {
        text_add_string(&archive->path, archive->key_suffix);
        rc = locate_spelled(archive, out_extent);
    }
    return rc == -ENOENT ? -EIO : rc;
}

/* Files from before this member was added are little-endian. */
static int read_byte_order(struct archive *archive)
{
    struct extent extent;
    char order[sizeof "little"] = "";
    int rc = locate(archive, "byteorder", "", &extent);
    if (rc < 0)
        return rc == -ENOENT ? 0 : rc;
    if (extent.size < sizeof order &&
        (rc = extent_read(archive->zip->input, &extent, order, extent.size)) < 0)
        return rc;
    archive->storages.big_endian = strcmp(order, "big") == 0;
    if (!archive->storages.big_endian && strcmp(order, "little") != 0)
        return error_set(EIO, "damaged: found the byte order '%s', expected little or big", order);
    return 0;
}

int archive_init(struct archive *archive, const struct zip *zip, const struct zip_entry *entry)
{
    *archive = (struct archive){.storages = {.input = zip->input, .locate = locate_storage},
                                .zip = zip,
                                .folder_size = folder_size_of(entry),
                                .key_prefix = "data/"};
    text_add(&archive->path, entry->name, archive->folder_size);
    return read_byte_order(archive);
}

void archive_deinit(struct archive *archive)
{
    text_deinit(&archive->path);
}

int archive_read(const struct archive *archive, const struct extent *extent, char **out_bytes)
{
    *out_bytes = NULL;
    if (extent->size > INDEX_MAX_BYTES)
        return error_index_too_long();
    if (extent->size > PICKLE_ANY_RATIO_BYTES + extent->packed_size * PICKLE_MAX_RATIO)
        return error_set(EFBIG,
                         "found an index that inflates from %" PRIu64 " to %" PRIu64
                         " bytes, as a zip bomb does; the limit is %d times",
                         extent->packed_size, extent->size, PICKLE_MAX_RATIO);
    if (!(*out_bytes = malloc(extent->size + 1)))
        return error_no_memory();
    return extent_read(archive->zip->input, extent, *out_bytes, extent->size);
}

/* A member's pickle, with the bytes that its values point into. Starts as {0}. */
struct parsed {
    char *bytes;
    struct pickle pickle;
};

static int parse_member(const struct archive *archive, const struct extent *extent,
                        struct parsed *parsed)
{
    int rc = archive_read(archive, extent, &parsed->bytes);
    if (rc < 0)
        return error_prefix(rc, "its pickle");
    rc = pickle_parse(&parsed->pickle, (const uint8_t *)parsed->bytes, extent->size);
    return rc == -ENODATA ? -EIO : rc;
}

static void parsed_deinit(struct parsed *parsed)
{
    pickle_deinit(&parsed->pickle);
    free(parsed->bytes);
}

int archive_walk(struct index *index, struct archive *archive, const struct extent *extent,
                 const char *folder)
{
    struct parsed parsed = {0};
    int rc = parse_member(archive, extent, &parsed);
    if (rc == 0)
        rc = walk_pickle(index, &archive->storages, &parsed.pickle, folder);
    parsed_deinit(&parsed);
    return rc;
}

const struct zip_entry *torch_archive_probe(const struct zip *zip)
{
    return archive_probe(zip, "data.pkl");
}

static int load_saved(struct index *index, const struct zip *zip, const struct zip_entry *pickle,
                      const char *folder)
{
    struct archive archive;
    struct extent extent;
    int rc = archive_init(&archive, zip, pickle);
    if (rc == 0)
        rc = archive_locate(&archive, "data.pkl", "", &extent);
    if (rc == 0)
        rc = archive_walk(index, &archive, &extent, folder);
    archive.key_prefix = "constants/";
    if (rc == 0 && (rc = locate(&archive, "constants.pkl", "", &extent)) == 0)
        rc = archive_walk(index, &archive, &extent, "constants");
    archive_deinit(&archive);
    return rc == -ENOENT ? 0 : rc;
}

/* TorchScript may keep example inputs, and any files that its user adds. */
static void note_other_members(struct index *index, const struct zip *zip)
{
    for (size_t i = 0; i < zip->count; i++) {
        const struct zip_entry *entry = &zip->entries[i];
        char name[2 * NAME_MAX];
        snprintf(name, sizeof name, "%.*s", (int)entry->name_size, entry->name);
        if (zip_entry_ends_with(entry, "/traced_inputs.pkl") ||
            (strstr(name, "/extra/") &&
             fnmatch("*.@(npy|npz|pkl|pt|bin)", name, FNM_EXTMATCH) == 0))
            index_note(index, "%s: passed over the member %s, which is not the model's state",
                       zip->input->path, name);
    }
}

int torch_archive_load(struct index *index, const struct zip *zip, const struct zip_entry *pickle)
{
    int rc = load_saved(index, zip, pickle, "");
    if (rc == 0)
        note_other_members(index, zip);
    return rc;
}

/* Call zip_deinit() whatever the result. */
static int open_range(struct zip *zip, struct input *input, uint64_t start, uint64_t size,
                      const struct zip_entry **out_pickle)
{
    int rc = zip_init_range(zip, input, start, size);
    if (rc == 0 && !(*out_pickle = torch_archive_probe(zip)))
        return error_set(EIO, "damaged: found a zip archive with no data.pkl");
    return rc;
}

int torch_archive_load_range(struct index *index, struct input *input, uint64_t start,
                             uint64_t size, const char *folder)
{
    struct zip zip;
    const struct zip_entry *pickle = NULL;
    int rc = open_range(&zip, input, start, size, &pickle);
    if (rc == 0)
        rc = load_saved(index, &zip, pickle, folder);
    zip_deinit(&zip);
    return rc;
}

static int open_root(struct archive *archive, const struct zip_entry *pickle,
                     npyfs_tensor **out_tensor)
{
    struct extent extent;
    struct parsed parsed = {0};
    struct found found = {0};
    int rc = zip_locate(archive->zip, pickle, &extent);
    if (rc == 0)
        rc = parse_member(archive, &extent, &parsed);
    if (rc == 0)
        rc = rebuild_describe(&archive->storages, parsed.pickle.root, &found);
    if (rc == 0) {
        struct index_item item = found_item(&found, archive->zip->input);
        rc = index_item_open(&item, out_tensor);
    }
    found_deinit(&found);
    parsed_deinit(&parsed);
    return rc;
}

int torch_archive_open_tensor(struct input *input, uint64_t start, uint64_t size,
                              npyfs_tensor **out_tensor)
{
    struct zip zip;
    struct archive archive = {0};
    const struct zip_entry *pickle = NULL;
    int rc = open_range(&zip, input, start, size, &pickle);
    if (rc == 0)
        rc = archive_init(&archive, &zip, pickle);
    if (rc == 0)
        rc = open_root(&archive, pickle, out_tensor);
    archive_deinit(&archive);
    zip_deinit(&zip);
    return rc;
}
