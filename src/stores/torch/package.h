/* torch.package: source files, pickles under names of their author's, and .data/KEY.storage. */
#ifndef STORES_TORCH_PACKAGE_H
#define STORES_TORCH_PACKAGE_H

#include "stores/torch/archive.h"

/* An entry that only a package has; or NULL. */
const struct zip_entry *torch_package_probe(const struct zip *zip);

int torch_package_load(struct index *index, const struct zip *zip, const struct zip_entry *mark);

#endif
