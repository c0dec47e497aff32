/* HDF5 files, and the Keras archives that have one inside. */
#ifndef STORES_HDF5_FORMAT_H
#define STORES_HDF5_FORMAT_H

#include "index/index.h"
#include "stores/zip/directory.h"

/* The member with the weights, if the archive is a Keras model; else NULL. */
const struct zip_entry *keras_archive_probe(const struct zip *zip);

int keras_archive_load(struct index *index, const struct zip *zip, const struct zip_entry *weights);

/* HDF5 may start at any power of two from 512 on, after another program's header. */
bool hdf5_follows_user_block(const struct input *input);

#endif
