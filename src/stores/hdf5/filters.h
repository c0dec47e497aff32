/* The filters that a chunk went through as it was written. */
#ifndef STORES_HDF5_FILTERS_H
#define STORES_HDF5_FILTERS_H

#include "stores/hdf5/listing.h"

struct hdf5_pipeline {
    size_t count;
    struct {
        uint64_t id, parameter;
    } filters[HDF5_MAX_FILTERS];
};

/* Memory from malloc(). */
struct hdf5_bytes {
    uint8_t *data;
    size_t size;
};

/*
 * Replaces a stored chunk with the `size` bytes that it stands for. `skipped` has a bit for each
 * filter that it did not go through. The caller frees the bytes, whatever the result.
 */
int hdf5_undo_filters(const struct hdf5_pipeline *pipeline, uint64_t skipped, uint64_t size,
                      struct hdf5_bytes *bytes);

#endif
