/* The array in one member of an .npz. Reading it from start to end checks the member's CRC. */
#ifndef STORES_ZIP_ARRAY_H
#define STORES_ZIP_ARRAY_H

#include "index/index.h"
#include "stores/zip/member.h"

/* The `extra` of its index item. */
struct array_item {
    struct extent extent;
    uint32_t header_size;
    char name[60]; /* for messages; cut if need be */
};

int array_open(const struct index_item *item, npyfs_tensor **out_tensor);

#endif
