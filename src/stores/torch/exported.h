/*
 * What torch.export.save writes, as .pt2. Since PyTorch 2.9 a model's weights and its constants
 * each have a JSON table, which gives a member of raw bytes for each tensor. Before that, each were
 * one member that torch.save wrote.
 */
#ifndef STORES_TORCH_EXPORTED_H
#define STORES_TORCH_EXPORTED_H

#include "stores/torch/archive.h"

/* An entry that only such an archive has; or NULL. */
const struct zip_entry *torch_exported_probe(const struct zip *zip);

int torch_exported_load(struct index *index, const struct zip *zip, const struct zip_entry *mark);

#endif
