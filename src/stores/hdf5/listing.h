/*
 * What an HDF5 file holds, and where. libhdf5 crashes on damaged files and brings dozens of other
 * libraries with it, so only a child process loads it. That writes a listing, and we read the data.
 *
 * A listing is a series of records, each of which begins with its kind. All numbers have eight
 * bytes. A string is its length, its bytes, and one to eight NULs up to a multiple of eight. The
 * child may have been led astray by the file, so its listing is trusted no more than that.
 */
#ifndef STORES_HDF5_LISTING_H
#define STORES_HDF5_LISTING_H

#include "base/text.h"
#include "index/index.h"

#define HDF5_MAX_RANK 32
#define HDF5_MAX_FILTERS 8
/* Of one dataset, stored or not. */
#define HDF5_MAX_CHUNKS 4000000

enum hdf5_record {
    /* The listing is whole. */
    HDF5_END,
    /* It ends here: an errno value and a message. */
    HDF5_FAILURE,
    /* A name, and why it is left out: as a fault, and as none. */
    HDF5_LEFT_OUT,
    HDF5_NOTE,
    /*
     * These go on with a name, a NumPy type, a rank and a shape. Then follows the offset of the
     * data; or the data, as a string; or a string that describes the chunks, as chunked.h says.
     */
    HDF5_CONTIGUOUS,
    HDF5_COMPACT,
    HDF5_CHUNKED,
};

/* By HDF5's numbers. */
enum hdf5_filter {
    HDF5_DEFLATE = 1,
    HDF5_SHUFFLE = 2,
    HDF5_FLETCHER32 = 3,
    HDF5_LZF = 32000,
};

void listing_add_number(struct text *listing, uint64_t number);
void listing_add_string(struct text *listing, const void *bytes, size_t size);

/* What is left of a listing. Past its end, it gives zeros and empty strings, and is `broken`. */
struct listing_cursor {
    const char *at;
    size_t size;
    bool broken;
};

uint64_t listing_take_number(struct listing_cursor *cursor);
/* The bytes have a NUL behind them. */
struct listing_cursor listing_take_string(struct listing_cursor *cursor);

int error_broken_listing(void);

/* Lists the HDF5 file that is a range of `input`. Offsets count from the input's start. */
int hdf5_make_listing(const struct input *input, uint64_t start, uint64_t size,
                      struct text *out_listing);

int hdf5_load_listing(struct index *index, struct input *input, const char *listing, size_t size);

#endif
