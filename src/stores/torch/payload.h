/* The bytes of an array that is part of a pickle. */
#ifndef STORES_TORCH_PAYLOAD_H
#define STORES_TORCH_PAYLOAD_H

#include "stores/torch/found.h"
#include "stores/torch/storage.h"

/* Whether a value stands for bytes, in any of the ways that the protocols have. */
bool payload_probe(struct value data);

/* Whether `data` is in memory and stands for exactly `size` bytes. */
bool payload_decode(struct value data, uint8_t *out, size_t size);

/*
 * Makes `data` the bytes of a tensor whose layout is set. With `strides`, its items lie that far
 * apart in them. -ENOTSUP if they are not as many bytes as the layout has.
 */
int payload_describe(const struct storage_set *storages, struct value data, const int64_t *strides,
                     struct found *found);

#endif
