/*
 * What torch.save wrote before PyTorch 1.6: five pickles in a row (a magic number, a version, facts
 * about the machine, the object, and the keys of its storages), then for each of those keys a
 * 64-bit count of elements and the elements. These are little-endian on any machine.
 */
#ifndef STORES_TORCH_LEGACY_H
#define STORES_TORCH_LEGACY_H

#include "stores/torch/reader.h"
#include "stores/torch/storage.h"

/* Steps over the count and the elements of a storage, and notes in it where those are. */
int legacy_place_storage(struct pickle_reader *reader, struct storage *storage,
                         bool count_is_known);

/* Reads such a checkpoint of one storage alone, which is how a plain pickle holds a storage. */
int legacy_read_storage(struct pickle_reader *reader, struct storage *out_storage);

#endif
