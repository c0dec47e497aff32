/*
 * Python's pickles, protocols 2 to 5, as plain data. Nothing is imported or called: where Python
 * would call, we note what would be called and with what.
 */
#ifndef STORES_TORCH_PICKLE_H
#define STORES_TORCH_PICKLE_H

#include "stores/torch/reader.h"

struct pickle {
    struct value root;
    /* Every VALUE_PERSISTENT, in order. */
    struct value_list persistent;
    /* Every object that holds the data of an array or of a storage. */
    struct value_list arrays;
    /* How many of its bytes were read, which leaves out those of blobs. */
    size_t size;
    struct pool pool;
};

bool pickle_probe(const uint8_t *head, size_t size);

/*
 * Reads the next pickle in linear time, and leaves the reader behind it. -ENODATA if the bytes end
 * first, -EIO for damage, -EFBIG past a limit. Call pickle_deinit() whatever the result.
 */
int pickle_read(struct pickle *pickle, struct pickle_reader *reader);

/* The same, but it only replaces the root: all earlier values stay. The pickle may be {0}. */
int pickle_read_more(struct pickle *pickle, struct pickle_reader *reader);

/* Likewise for the first pickle in `bytes`, which must outlive it. */
int pickle_parse(struct pickle *pickle, const uint8_t *bytes, size_t size);
void pickle_deinit(struct pickle *pickle);

#endif
