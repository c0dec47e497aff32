/*
 * What torch.save has written since PyTorch 1.6: a zip archive with one folder, which holds the
 * pickle data.pkl and each storage as data/KEY. TorchScript adds constants.pkl and constants/KEY.
 */
#ifndef STORES_TORCH_ARCHIVE_H
#define STORES_TORCH_ARCHIVE_H

#include "index/index.h"
#include "stores/zip/directory.h"

/* The entry of data.pkl; NULL in any other kind of archive. */
const struct zip_entry *torch_archive_probe(const struct zip *zip);

int torch_archive_load(struct index *index, const struct zip *zip, const struct zip_entry *pickle);

#endif
