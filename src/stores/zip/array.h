/* The array in one member of an .npz. Reading it from start to end checks the member's CRC. */
#ifndef STORES_ZIP_ARRAY_H
#define STORES_ZIP_ARRAY_H

#include "index/index.h"
#include "stores/zip/member.h"

/* The `extra` of its index item. */
struct array_item {
    struct extent extent;
    uint64_t offset;
    char name[56]; /* for messages; cut if need be, and empty outside an archive */
};

int array_open(const struct index_item *item, npyfs_tensor **out_tensor);

/* The dense bytes at `offset` of a stream that may be deflated, and if not has no CRC to check. */
int array_in_stream(const struct layout *layout, struct input *input, const struct extent *stream,
                    uint64_t offset, npyfs_tensor **out_tensor);

#endif
