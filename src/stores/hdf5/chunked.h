/*
 * Datasets that are stored in chunks. An item's extra bytes are, in the terms of listing.h:
 * - the shape of a chunk;
 * - the value of the elements that no chunk has, as a string;
 * - the number of filters, and for each, in the order of writing, its id and its first parameter;
 * - for each stored chunk, by rising place in the grid of chunks in C order: that place, its
 * offset, its size, and a bit for each filter that was skipped.
 */
#ifndef STORES_HDF5_CHUNKED_H
#define STORES_HDF5_CHUNKED_H

#include "stores/hdf5/listing.h"

/* Checks all of that, and that each chunk is within the file. */
int hdf5_chunked_check(const struct index_item *item);

int hdf5_chunked_open(const struct index_item *item, npyfs_tensor **out_tensor);

#endif
