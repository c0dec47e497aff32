/* A dataset's record in the listing: its type, its shape and where its bytes are. */
#include "stores/hdf5/library.h"

#ifdef H5_VERS_MAJOR

#include "base/util.h"

#include <stdlib.h>
#include <string.h>

/* HDF5's own limit for a compact dataset, and ours for one element. */
#define MAX_INLINE_SIZE (64 * KIB)

struct dataset {
    hid_t id, type, creation;
    /* An element that is an array adds its axes behind those of the dataspace. */
    size_t space_rank, rank;
    hsize_t shape[2 * HDF5_MAX_RANK];
    size_t element_size, item_size;
    uint64_t bytes;
};

static int read_shape(struct dataset *dataset, struct text *descr)
{
    hid_t space = h5.H5Dget_space(dataset->id);
    bool is_null = h5.H5Sget_simple_extent_type(space) == H5S_NULL;
    int rank = h5.H5Sget_simple_extent_dims(space, dataset->shape, NULL);
    h5.H5Sclose(space);
    if (is_null || rank < 0)
        return error_set(ENOTSUP, "found a dataset with no shape and no values");
    dataset->rank = dataset->space_rank = (size_t)rank;

    bool is_array = h5.H5Tget_class(dataset->type) == H5T_ARRAY;
    hid_t item = is_array ? h5.H5Tget_super(dataset->type) : dataset->type;
    int rc = hdf5_describe_type(dataset->id, item, descr);
    dataset->item_size = h5.H5Tget_size(item);
    dataset->bytes = dataset->element_size = h5.H5Tget_size(dataset->type);
    if (is_array) {
        h5.H5Tclose(item);
        rank = h5.H5Tget_array_dims2(dataset->type, dataset->shape + dataset->rank);
        dataset->rank += rank > 0 ? (size_t)rank : 0;
    }
    for (size_t axis = 0; rc == 0 && axis < dataset->space_rank; axis++)
        if (!checked_mul(dataset->bytes, dataset->shape[axis], &dataset->bytes))
            rc = error_set(EIO, "damaged: found an impossible shape");
    return rc;
}

static int add_compact(const struct dataset *dataset, struct text *record)
{
    if (dataset->bytes > MAX_INLINE_SIZE)
        return error_set(EIO, "damaged: found a compact dataset that is too large for that");
    char *bytes = calloc(1, dataset->bytes + 1);
    if (!bytes)
        return error_no_memory();
    int rc = 0;
    if (dataset->bytes > 0 &&
        h5.H5Dread(dataset->id, dataset->type, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes) < 0)
        rc = hdf5_failure(EIO, "damaged: its values cannot be read");
    listing_add_string(record, bytes, dataset->bytes);
    free(bytes);
    return rc;
}

static int add_fill_value(const struct dataset *dataset, struct text *chunking)
{
    if (dataset->element_size > MAX_INLINE_SIZE || dataset->item_size > dataset->element_size)
        return error_set(ENOTSUP,
                         "found chunks of elements that are larger than the limit of 64 KiB");
    char *value = calloc(1, dataset->element_size + 1);
    if (!value)
        return error_no_memory();
    H5D_fill_value_t kind = H5D_FILL_VALUE_UNDEFINED;
    int rc = 0;
    h5.H5Pfill_value_defined(dataset->creation, &kind);
    if (kind == H5D_FILL_VALUE_USER_DEFINED &&
        h5.H5Pget_fill_value(dataset->creation, dataset->type, value) < 0)
        rc = hdf5_failure(ENOTSUP, "its fill value cannot be read");
    else if (memcmp(value, value + dataset->item_size,
                    dataset->element_size - dataset->item_size) != 0)
        rc = error_set(ENOTSUP, "found a fill value that is an array of different items");
    listing_add_string(chunking, value, dataset->item_size);
    free(value);
    return rc;
}

static int add_filters(const struct dataset *dataset, struct text *chunking)
{
    int count = h5.H5Pget_nfilters(dataset->creation);
    if (count < 0 || count > HDF5_MAX_FILTERS)
        return error_set(ENOTSUP, "found more filters than the limit of %d", HDF5_MAX_FILTERS);
    listing_add_number(chunking, (uint64_t)count);
    for (unsigned i = 0; i < (unsigned)count; i++) {
        unsigned flags, parameter = 0;
        size_t parameter_count = 1;
        char name[64] = "";
        H5Z_filter_t id = h5.H5Pget_filter2(dataset->creation, i, &flags, &parameter_count,
                                            &parameter, sizeof name, name, NULL);
        if (id != HDF5_DEFLATE && id != HDF5_SHUFFLE && id != HDF5_FLETCHER32 && id != HDF5_LZF)
            return error_set(ENOTSUP,
                             "found the filter %d (%s), expected gzip, lzf, shuffle or fletcher32; "
                             "h5repack -f NONE rewrites it",
                             id, name);
        listing_add_number(chunking, (uint64_t)id);
        listing_add_number(chunking, parameter);
    }
    return 0;
}

/* Moves to the next chunk in C order. False after the last. */
static bool next_corner(const struct dataset *dataset, const hsize_t *chunk, hsize_t *corner)
{
    for (size_t axis = dataset->space_rank; axis-- > 0; corner[axis] = 0)
        if ((corner[axis] += chunk[axis]) < dataset->shape[axis])
            return true;
    return false;
}

static bool hangs_over(const struct dataset *dataset, const hsize_t *chunk, const hsize_t *corner)
{
    for (size_t axis = 0; axis < dataset->space_rank; axis++)
        if (corner[axis] + chunk[axis] > dataset->shape[axis])
            return true;
    return false;
}

/*
 * libhdf5 answers alike for a chunk that was never written and for one that damage hides. So the
 * sizes of those that are found have to add up to what its whole index has.
 */
static int add_chunks(const struct dataset *dataset, const hsize_t *chunk, struct text *chunking)
{
    unsigned options = 0;
    h5.H5Pget_chunk_opts(dataset->creation, &options);
    uint64_t left = h5.H5Dget_storage_size(dataset->id);
    if (left == 0 && hdf5_has_failed())
        return hdf5_failure(EIO, "damaged: the index of its chunks cannot be read");
    hsize_t corner[HDF5_MAX_RANK] = {0};
    bool more = true;
    for (uint64_t place = 0; left > 0 && more;
         place++, more = next_corner(dataset, chunk, corner)) {
        if (place == HDF5_MAX_CHUNKS)
            return error_set(ENOTSUP, "found more chunks than the limit of %d million",
                             HDF5_MAX_CHUNKS / 1000000);
        if (place % 1024 == 0)
            hdf5_note_progress();
        hsize_t size = 0;
        if (h5.H5Dget_chunk_storage_size(dataset->id, corner, &size) < 0 || size == 0)
            continue;
        uint64_t offset;
        uint32_t skipped;
        int rc = hdf5_locate_chunk(dataset->id, corner, &offset, &skipped);
        if (rc < 0)
            return rc;
        if ((options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS) && hangs_over(dataset, chunk, corner))
            skipped = UINT32_MAX;
        text_add(chunking, (uint64_t[]){place, offset, size, skipped}, 4 * sizeof(uint64_t));
        left -= min_u64(size, left);
    }
    return left > 0 ? error_set(EIO, "damaged: found chunks in its index that have no place in it")
                    : 0;
}

/* A contiguous dataset that was never written is one chunk that is missing. */
static int add_chunking(const struct dataset *dataset, bool chunked, struct text *record)
{
    hsize_t chunk[2 * HDF5_MAX_RANK];
    memcpy(chunk, dataset->shape, sizeof chunk);
    if (chunked && h5.H5Pget_chunk(dataset->creation, (int)dataset->space_rank, chunk) !=
                       (int)dataset->space_rank)
        return error_set(EIO, "damaged: found chunks of another rank than its own");
    struct text chunking = {0};
    for (size_t axis = 0; axis < dataset->rank; axis++)
        listing_add_number(&chunking, chunk[axis]);
    int rc = add_fill_value(dataset, &chunking);
    if (rc == 0)
        rc = add_filters(dataset, &chunking);
    if (rc == 0 && chunked)
        rc = add_chunks(dataset, chunk, &chunking);
    if (rc == 0 && (rc = text_status(&chunking)) == 0)
        listing_add_string(record, chunking.data, chunking.size);
    text_deinit(&chunking);
    return rc;
}

static int add_record(const struct dataset *dataset, const struct text *name,
                      const struct text *descr, struct text *record)
{
    H5D_layout_t layout = h5.H5Pget_layout(dataset->creation);
    if (layout == H5D_VIRTUAL || h5.H5Pget_external_count(dataset->creation) != 0)
        return error_set(ENOTSUP, "its values are in other files or datasets");
    haddr_t address = layout == H5D_CONTIGUOUS ? h5.H5Dget_offset(dataset->id) : HADDR_UNDEF;
    /* With a user block before the file, the offset of what is not stored is not HADDR_UNDEF. */
    bool contiguous = address != HADDR_UNDEF && h5.H5Dget_storage_size(dataset->id) > 0;
    bool compact = layout == H5D_COMPACT || dataset->bytes == 0;

    listing_add_number(record, compact      ? HDF5_COMPACT
                               : contiguous ? HDF5_CONTIGUOUS
                                            : HDF5_CHUNKED);
    listing_add_string(record, name->data, name->size);
    listing_add_string(record, descr->data, descr->size);
    listing_add_number(record, dataset->rank);
    for (size_t axis = 0; axis < dataset->rank; axis++)
        listing_add_number(record, dataset->shape[axis]);
    if (compact)
        return add_compact(dataset, record);
    if (!contiguous)
        return add_chunking(dataset, layout == H5D_CHUNKED, record);
    if (h5.H5Dget_storage_size(dataset->id) < dataset->bytes ||
        !hdf5_holds(address, dataset->bytes))
        return error_set(EIO, "damaged: its values are not in the file");
    listing_add_number(record, hdf5_offset_of(address));
    return 0;
}

int hdf5_describe_dataset(hid_t id, const struct text *name, struct text *record)
{
    struct dataset dataset = {
        .id = id, .type = h5.H5Dget_type(id), .creation = h5.H5Dget_create_plist(id)};
    struct text descr = {0};
    int rc = dataset.type < 0 || dataset.creation < 0 ? hdf5_failure(ENOTSUP, "it cannot be opened")
                                                      : read_shape(&dataset, &descr);
    if (rc == 0)
        rc = add_record(&dataset, name, &descr, record);
    text_deinit(&descr);
    h5.H5Pclose(dataset.creation);
    h5.H5Tclose(dataset.type);
    return rc < 0 ? rc : text_status(record);
}

#endif
