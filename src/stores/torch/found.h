/* A tensor from a pickle, ready for the index once it has a name. */
#ifndef STORES_TORCH_FOUND_H
#define STORES_TORCH_FOUND_H

#include "base/text.h"
#include "index/index.h"

/* Starts as {0}, and needs found_deinit() whether or not it could be filled. */
struct found {
    struct layout layout; /* holds a reference to its dtype */
    /* As in `struct index_item`. */
    uint64_t offset;
    int (*open)(const struct index_item *item, npyfs_tensor **out_tensor);
    struct text extra;
    /* It is of a kind that the first release left out. */
    bool addition;
};

/* The item of a tensor in that file, with no name yet. */
static inline struct index_item found_item(const struct found *found, struct input *input)
{
    return (struct index_item){.layout = &found->layout,
                               .input = input,
                               .offset = found->offset,
                               .open = found->open,
                               .extra = found->extra.data,
                               .extra_size = found->extra.size};
}

static inline void found_deinit(struct found *found)
{
    dtype_release(found->layout.dtype);
    text_deinit(&found->extra);
}

#endif
