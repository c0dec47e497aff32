/* NumPy's .npz: a zip archive with one NPY file for each array. */
#ifndef STORES_ZIP_NPZ_H
#define STORES_ZIP_NPZ_H

#include "index/index.h"
#include "stores/zip/directory.h"

int npz_load(struct index *index, const struct zip *zip);

#endif
