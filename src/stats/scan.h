/*
 * One pass over a tensor of numbers, or over two in step, on as many threads as the size deserves.
 *
 * The elements are cut into pieces of a fixed size. Each piece is tallied alone, and the tallies
 * are merged in order, so the result does not depend on the number of threads.
 */
#ifndef STATS_SCAN_H
#define STATS_SCAN_H

#include "stats/values.h"

/* The most elements in a batch: few enough that it stays in the fastest cache. */
#define BATCH_SIZE 2048

/* Hears, on the calling thread, of stored bytes that were read. A failure ends the work. */
typedef int advance_fn(uint64_t bytes);

struct batch {
    /* The index of its first element, in the order of the scan. */
    uint64_t first;
    size_t count;
    /* Aligned and little-endian. Every narrower float comes as float32. */
    const struct dtype *dtype;
    const void *elements;
};

struct scan {
    /* The second is NULL, or has the shape of the first. */
    npyfs_tensor *tensors[2];
    bool fortran;

    size_t tally_size;
    /* Adds a batch of each tensor to a piece's tally, which starts as zeros. Any thread may call.
     */
    void (*add)(const void *context, const struct batch *batches, void *tally);
    /* Takes the tallies in order, on the calling thread. */
    void (*merge)(void *context, const void *tally);
    void *context;

    /* May be NULL. */
    advance_fn *advance;
};

int scan_run(const struct scan *scan);

#endif
