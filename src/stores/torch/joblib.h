/* joblib writes each array as an object that describes it, and then its data amid the opcodes. */
#ifndef STORES_TORCH_JOBLIB_H
#define STORES_TORCH_JOBLIB_H

#include "stores/torch/reader.h"

bool joblib_probe(struct value value);

/* Whether what follows the object is a pickle of its own, for an array of objects. */
bool joblib_holds_objects(struct value wrapper);

/* Steps over the data that follows any other, and gives it as a VALUE_BLOB. -EIO for damage. */
int joblib_skip_data(struct pickle_reader *reader, struct pool *pool, struct value wrapper,
                     struct value *out_blob);

#endif
