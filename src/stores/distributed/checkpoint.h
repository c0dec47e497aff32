/* The tensors of a PyTorch distributed checkpoint, gathered chunk by chunk from its ranks' files.
 */
#ifndef STORES_DISTRIBUTED_CHECKPOINT_H
#define STORES_DISTRIBUTED_CHECKPOINT_H

#include "index/index.h"
#include "stores/map.h"

/* Where one chunk is stored. */
struct piece {
    uint32_t part; /* for parts_open() */
    /* The range is an archive that torch.save wrote, rather than the dense bytes. */
    bool archived;
    uint64_t offset, size;
};

struct whole {
    /* What it shows as. */
    struct text name;
    /* DTYPE_OTHER for a tensor that is left out. */
    enum dtype_id id;
    size_t rank;
    /* Its shape, and then each chunk's box as `struct tiling` has it. */
    int64_t *numbers;
    struct piece *pieces;
    size_t count, number_capacity, piece_capacity;
};

/* Starts with only its index set. */
struct checkpoint {
    struct index *index;
    struct map wholes; /* by the names that PyTorch has for them */
    struct map boxes;  /* the chunks that have been added */
    struct text key;
};

/*
 * Finds a tensor by PyTorch's name for it. Returns 1 if it is new, and so has that name to show
 * under; else 0. -EIO if it was met with another type or rank. Only a new one takes the shape.
 */
int checkpoint_add_tensor(struct checkpoint *checkpoint, const char *name, size_t name_size,
                          enum dtype_id id, size_t rank, const int64_t *shape,
                          struct whole **out_whole);

/* Ranks may each have saved a copy of one chunk. The first counts. */
int checkpoint_add_chunk(struct checkpoint *checkpoint, struct whole *whole, const int64_t *box,
                         struct piece piece);

/* Checks that no chunk is missing, and adds the tensors to the index with the times of `origin`. */
int checkpoint_finish(struct checkpoint *checkpoint, struct input *origin);

void checkpoint_deinit(struct checkpoint *checkpoint);

#endif
