/* The arrays of a file: their rows in the catalog, and tensors over their bytes in the heap. */
#ifndef ARENA_ARRAY_H
#define ARENA_ARRAY_H

#include "arena/record.h"

/* The first columns of the table `arrays`, after its key. */
struct array_row {
    uint64_t start;
    uint64_t bytes;
    uint64_t offset[NPY_VIEW_COUNT]; /* where its header begins in the file */
    uint64_t header_size;
    uint64_t fortran;
};

/* Gives a checked row. Unless `out_layout` is NULL, the caller releases its dtype. */
int array_read(struct catalog *catalog, const struct record *file, uint64_t position,
               struct array_row *out_row, struct layout *out_layout);

/* Adds `tensor`, whose bytes are at `start`, behind the arrays of `file`, and updates that. */
int array_append(struct writer *writer, struct record *file, const npyfs_tensor *tensor,
                 uint64_t start);

/*
 * A tensor with a lease of its own. The caller already has one, or the writer lock. Releasing the
 * tensor can write to the catalog, so that must wait until no connection is held.
 */
int array_map(npyfs_arena *arena, struct catalog *catalog, const struct record *file,
              uint64_t position, npyfs_tensor **out_tensor);

/* Hands a lease on a shared tensor's hold over to a tensor from array_map(). */
void array_adopt_hold(npyfs_tensor *tensor, uint64_t hold);

#endif
