/* A tensor from a pickle, ready for the index once it has a name. */
#ifndef STORES_TORCH_FOUND_H
#define STORES_TORCH_FOUND_H

#include "index/index.h"

#include <stdlib.h>

/* Starts as {0}, and needs found_deinit() whether or not it could be filled. */
struct found {
    /* The caller points its `layout` and `extra` at the members below. */
    struct index_item item;
    struct layout layout; /* holds a reference to its dtype */
    void *extra;
};

/* Room for the item's extra bytes; NULL for lack of memory. */
static inline void *found_reserve(struct found *found, size_t size)
{
    found->item.extra_size = size;
    return found->extra = malloc(size + 1);
}

static inline void found_deinit(struct found *found)
{
    dtype_release(found->layout.dtype);
    free(found->extra);
}

#endif
