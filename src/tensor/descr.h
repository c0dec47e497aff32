/* NumPy's descriptions of types, records included, brought to the spelling of numpy.save. */
#ifndef TENSOR_DESCR_H
#define TENSOR_DESCR_H

#include "tensor/literal.h"

/* No header could hold a longer one. */
#define DESCR_MAX_TEXT (1u << 20)

/* `count` pieces of `size` bytes, side by side from `offset` in whatever holds them. */
struct descr_run {
    uint64_t offset;
    uint64_t count;
    uint64_t size;
    /* How many of the following runs describe each piece. With none, a piece is one number. */
    size_t inner;
    bool big_endian;
};

/* Starts as {0}, but for `split_orders`. */
struct descr {
    /* Spell every byte order as little-endian, and give the real ones in `runs`. */
    bool split_orders;
    struct text text;
    uint64_t size;
    /* The numbers that have a byte order, by offset. None is empty. */
    struct descr_run *runs;
    size_t run_count;
    size_t run_capacity;
};

/* Reads a string or a list of fields. -EINVAL for objects and for what NumPy would not load. */
int descr_read(struct descr *descr, struct literal *literal);

/* Makes the runs those of `count` items in a row, whose size the caller has checked. */
int descr_repeat(struct descr *descr, uint64_t count);

void descr_deinit(struct descr *descr);

#endif
