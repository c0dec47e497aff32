#include "stores/hdf5/format.h"

#include "base/util.h"
#include "stores/format.h"
#include "stores/hdf5/listing.h"

#include <string.h>

#define KERAS_WEIGHTS "model.weights.h5"
#define SIGNATURE "\x89HDF\r\n\x1a\n"
#define LEAST_USER_BLOCK 512

static int load_range(struct index *index, struct input *input, uint64_t start, uint64_t size)
{
    struct text listing = {0};
    int rc = hdf5_make_listing(input, start, size, &listing);
    if (rc == 0)
        rc = input_verify(input);
    if (rc == 0)
        rc = hdf5_load_listing(index, input, listing.data, listing.size);
    text_deinit(&listing);
    return rc;
}

static int load(struct index *index, struct input *input)
{
    return load_range(index, input, 0, input->size);
}

static bool probe(const uint8_t *head, size_t size)
{
    return size >= strlen(SIGNATURE) && memcmp(head, SIGNATURE, strlen(SIGNATURE)) == 0;
}

bool hdf5_follows_user_block(const struct input *input)
{
    uint8_t head[sizeof SIGNATURE - 1];
    for (uint64_t at = LEAST_USER_BLOCK; range_fits(at, sizeof head, input->size); at *= 2) {
        if (input_read(input, at, head, sizeof head) == 0 && probe(head, sizeof head))
            return true;
    }
    return false;
}

const struct format format_hdf5 = {.name = "HDF5", .probe = probe, .load = load};

const struct zip_entry *keras_archive_probe(const struct zip *zip)
{
    return zip_find(zip, KERAS_WEIGHTS, strlen(KERAS_WEIGHTS));
}

int keras_archive_load(struct index *index, const struct zip *zip, const struct zip_entry *weights)
{
    struct extent extent;
    int rc = zip_locate(zip, weights, &extent);
    if (rc == 0 && extent.deflated)
        rc = error_set(ENOTSUP,
                       "found it compressed, which Keras never does; unzip it and open that");
    if (rc == 0)
        rc = load_range(index, zip->input, extent.offset, extent.size);
    return rc < 0 ? error_prefix(rc, KERAS_WEIGHTS) : 0;
}
