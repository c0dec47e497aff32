#include "stores/torch/archive.h"

#include "base/util.h"
#include "stores/damage.h"
#include "stores/torch/walk.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define PICKLE_SUFFIX "/data.pkl"

/* Real pickles deflate to about a tenth. Memory is linear in the file only with a limit on that. */
#define PICKLE_MAX_RATIO 32
#define PICKLE_ANY_RATIO_BYTES MIB

struct archive {
    struct storage_set storages;
    const struct zip *zip;
    /* The name of the folder and its slash, then room to spell a member's. */
    struct text path;
    size_t folder_size;
    /* "data" or "constants". */
    const char *part;
};

const struct zip_entry *torch_archive_probe(const struct zip *zip)
{
    for (size_t i = 0; i < zip->count; i++) {
        const struct zip_entry *entry = &zip->entries[i];
        size_t folder_size = entry->name_size - strlen(PICKLE_SUFFIX);
        if (zip_entry_ends_with(entry, PICKLE_SUFFIX) && folder_size <= NAME_MAX &&
            !memchr(entry->name, '/', folder_size))
            return entry;
    }
    return NULL;
}

/* Locates the member FOLDER/NAME, with `key` added to its name. -ENOENT if there is none. */
static int locate(struct archive *archive, const char *name, const char *separator,
                  struct value key, struct extent *out_extent)
{
    struct text *path = &archive->path;
    text_truncate(path, archive->folder_size);
    text_add_string(path, name);
    text_add_string(path, separator);
    text_add(path, key.bytes, key.size);
    int rc = text_status(path);
    if (rc < 0)
        return rc;
    const struct zip_entry *entry = zip_find(archive->zip, path->data, path->size);
    return entry ? zip_locate(archive->zip, entry, out_extent)
                 : error_set(ENOENT, "damaged: the archive has no member %s", path->data);
}

static int locate_storage(struct storage_set *storages, struct value key, struct extent *out_extent)
{
    struct archive *archive = CONTAINER_OF(storages, struct archive, storages);
    int rc = locate(archive, archive->part, "/", key, out_extent);
    return rc == -ENOENT ? -EIO : rc;
}

/* Files from before this member was added are little-endian. */
static int read_byte_order(struct archive *archive)
{
    struct extent extent;
    char order[sizeof "little"] = "";
    int rc = locate(archive, "byteorder", "", (struct value){0}, &extent);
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

static int check_pickle_size(const struct extent *extent)
{
    if (extent->size > INDEX_MAX_BYTES)
        return error_index_too_long();
    if (extent->size > PICKLE_ANY_RATIO_BYTES + extent->packed_size * PICKLE_MAX_RATIO)
        return error_set(EFBIG,
                         "found a pickle that inflates from %" PRIu64 " to %" PRIu64
                         " bytes, as a zip bomb does; the limit is %d times",
                         extent->packed_size, extent->size, PICKLE_MAX_RATIO);
    return 0;
}

static int load_bytes(struct index *index, struct archive *archive, const uint8_t *bytes,
                      size_t size, const char *folder)
{
    struct pickle pickle;
    int rc = pickle_parse(&pickle, bytes, size);
    if (rc == 0)
        rc = walk_pickle(index, &archive->storages, &pickle, folder);
    pickle_deinit(&pickle);
    return rc == -ENODATA ? -EIO : rc;
}

/* Shows PART.pkl, if there is one, under `folder`. */
static int load_part(struct index *index, struct archive *archive, const char *part,
                     const char *folder)
{
    struct extent extent;
    int rc = locate(archive, part, ".pkl", (struct value){0}, &extent);
    if (rc < 0 || (rc = check_pickle_size(&extent)) < 0)
        return rc == -ENOENT ? 0 : rc;
    uint8_t *bytes = malloc(extent.size + 1);
    if (!bytes)
        return error_no_memory();
    archive->part = part;
    rc = extent_read(archive->zip->input, &extent, bytes, extent.size);
    rc = rc < 0 ? error_prefix(rc, "member %s.pkl", part)
                : load_bytes(index, archive, bytes, extent.size, folder);
    free(bytes);
    return rc;
}

int torch_archive_load(struct index *index, const struct zip *zip, const struct zip_entry *pickle)
{
    struct archive archive = {.storages = {.input = zip->input, .locate = locate_storage},
                              .zip = zip,
                              .folder_size = pickle->name_size - strlen(PICKLE_SUFFIX) + 1};
    text_add(&archive.path, pickle->name, archive.folder_size);
    int rc = read_byte_order(&archive);
    if (rc == 0)
        rc = load_part(index, &archive, "data", "");
    if (rc == 0)
        rc = load_part(index, &archive, "constants", "constants");
    text_deinit(&archive.path);
    return rc;
}
