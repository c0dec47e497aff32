/*
 * Python's pickles, protocols 2 to 5, as plain data. Nothing is imported or called: where Python
 * would call, we note what would be called and with what.
 */
#ifndef STORES_TORCH_PICKLE_H
#define STORES_TORCH_PICKLE_H

#include "stores/torch/value.h"

struct pickle {
    struct value root;
    /* Every VALUE_PERSISTENT, in order. */
    struct value_list persistent;
    /* How many bytes it took up. */
    size_t size;
    struct pool pool;
};

/*
 * Reads the first pickle in `bytes`, which must outlive it, in linear time and with no recursion.
 * -ENODATA if the bytes end first, -EIO for damage, -EFBIG past POOL_MAX_BYTES. Call
 * pickle_deinit() whatever the result.
 */
int pickle_parse(struct pickle *pickle, const uint8_t *bytes, size_t size);
void pickle_deinit(struct pickle *pickle);

#endif
