#include "stores/torch/package.h"

#include "base/util.h"
#include "npy/describe.h"
#include "stores/format.h"
#include "stores/torch/pickle.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

const struct zip_entry *torch_package_probe(const struct zip *zip)
{
    return archive_probe(zip, ".data/extern_modules");
}

/* Returns 1 for a member that is a pickle to show, and notes one that holds other data. */
static int examine(struct index *index, struct archive *archive, const struct zip_entry *entry)
{
    const char *name = archive_name(archive, entry);
    if (!name)
        return error_no_memory();
    if (fnmatch(".data/*", name, 0) == 0)
        return fnmatch(".data/ts_code/*/@(data|constants).pkl", name, FNM_EXTMATCH) == 0;

    struct extent extent;
    uint8_t head[FORMAT_HEAD_SIZE];
    size_t size = min_u64(entry->size, sizeof head);
    int rc = zip_locate(archive->zip, entry, &extent);
    if (rc < 0 || (rc = extent_read(archive->zip->input, &extent, head, size)) < 0)
        return error_prefix(rc, "member %s", name);
    if (pickle_probe(head, size))
        return 1;
    enum bytes_kind kind = classify_bytes(head, size);
    if (kind != BYTES_TEXT && kind != BYTES_JSON && kind != BYTES_EMPTY)
        index_note(index, "%s: passed over the member %s, which is %s and no pickle",
                   archive->zip->input->path, name, describe_bytes(head, size));
    return 0;
}

/* One pickle's tensors sit in the root, and those of several each in a folder of its name. */
static int load_pickle(struct index *index, struct archive *archive, const struct zip_entry *entry,
                       bool alone)
{
    const char *name = archive_name(archive, entry);
    char *copy = name ? strdup(name) : NULL;
    if (!copy)
        return error_no_memory();
    struct extent extent;
    int rc = zip_locate(archive->zip, entry, &extent);
    if (rc == 0)
        rc = archive_walk(index, archive, &extent, alone ? "" : copy);
    if (rc < 0)
        rc = error_prefix(rc, "member %s", copy);
    free(copy);
    return rc;
}

int torch_package_load(struct index *index, const struct zip *zip, const struct zip_entry *mark)
{
    struct archive archive;
    int rc = archive_init(&archive, zip, mark);
    archive.key_prefix = ".data/";
    archive.key_suffix = ".storage";
    size_t *pickles = calloc(zip->count, sizeof *pickles), count = 0;
    if (rc == 0 && !pickles)
        rc = error_no_memory();
    for (size_t i = 0; rc >= 0 && i < zip->count; i++)
        if ((rc = examine(index, &archive, &zip->entries[i])) > 0)
            pickles[count++] = i;
    for (size_t i = 0; rc >= 0 && i < count; i++)
        rc = load_pickle(index, &archive, &zip->entries[pickles[i]], count == 1);
    free(pickles);
    archive_deinit(&archive);
    return rc < 0 ? rc : 0;
}
