/* Zip archives, told apart by their members. */
#include "stores/format.h"

#include "base/util.h"
#include "stores/hdf5/format.h"
#include "stores/torch/exported.h"
#include "stores/torch/package.h"
#include "stores/zip/npz.h"

#include <inttypes.h>

/* Any other archive is taken for an .npz. */
static const struct {
    const struct zip_entry *(*probe)(const struct zip *zip);
    int (*load)(struct index *index, const struct zip *zip, const struct zip_entry *mark);
} kinds[] = {
    {torch_archive_probe, torch_archive_load},
    {torch_package_probe, torch_package_load},
    {torch_exported_probe, torch_exported_load},
    {keras_archive_probe, keras_archive_load},
};

static int load_members(struct index *index, const struct zip *zip)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const struct zip_entry *mark = kinds[i].probe(zip);
        if (mark)
            return kinds[i].load(index, zip, mark);
    }
    return npz_load(index, zip);
}

static int load(struct index *index, struct input *input)
{
    struct zip zip;
    int rc = zip_init(&zip, input);
    if (rc == 0)
        rc = load_members(index, &zip);
    if (rc == 0 && zip.stray_size > 0)
        index_note(index,
                   "%s: passed over %" PRIu64 " bytes that are no part of its zip archive; of "
                   "several saves to one open file, only one shows",
                   input->path, zip.stray_size);
    zip_deinit(&zip);
    return rc;
}

const struct format format_zip = {.name = "zip", .probe = zip_probe, .load = load};
