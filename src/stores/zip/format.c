/* Zip archives, told apart by their members. */
#include "stores/format.h"

#include "stores/torch/archive.h"
#include "stores/zip/npz.h"

static int load(struct index *index, struct input *input)
{
    struct zip zip;
    int rc = zip_init(&zip, input);
    if (rc == 0) {
        const struct zip_entry *pickle = torch_archive_probe(&zip);
        rc = pickle ? torch_archive_load(index, &zip, pickle) : npz_load(index, &zip);
    }
    zip_deinit(&zip);
    return rc;
}

const struct format format_zip = {.name = "zip", .probe = zip_probe, .load = load};
