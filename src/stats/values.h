/* A tensor's elements as numbers, whatever their type and byte order. */
#ifndef STATS_VALUES_H
#define STATS_VALUES_H

#include "tensor/tensor.h"

/* The most values in a batch: few enough that several passes over it stay in the fastest cache. */
#define BATCH_SIZE 2048

enum value_kind {
    /* Strings, times, records, and blocks that have no decoder. */
    VALUE_OTHER,
    VALUE_INTEGER,
    VALUE_REAL,
    VALUE_COMPLEX,
};

enum value_kind value_kind_of(const struct dtype *dtype);

/*
 * A float64 tensor of the same shape, in the order asked for, that decodes `tensor` as it is read.
 * Complex numbers give their magnitudes. -EINVAL for a tensor that holds no numbers.
 */
int values_as_doubles(npyfs_tensor *tensor, bool fortran, npyfs_tensor **out_doubles);

/* The same elements in the order asked for, little-endian, and as float32 if their type widens. */
int values_open_native(npyfs_tensor *tensor, bool fortran, npyfs_tensor **out_native);

/* Decodes aligned elements of such a tensor. Complex numbers take two doubles each. */
void values_decode(enum dtype_id id, const void *restrict elements, size_t count,
                   double *restrict out);

/* Hears, on the calling thread, of stored bytes that were read. A failure ends the work. */
typedef int advance_fn(uint64_t bytes);

struct batch {
    /* The index of its first element, in the tensor's own order. */
    uint64_t first;
    size_t count;
    /* Complex numbers give their magnitudes. */
    double values[BATCH_SIZE];
    /* The elements, aligned and little-endian: doubles cannot hold all 64-bit integers. */
    const void *elements;
};

/* May overwrite the batch's values. */
typedef void batch_fn(void *context, struct batch *batch);

/* Visits every element of a tensor of numbers. `advance` may be NULL. */
int values_scan(npyfs_tensor *tensor, batch_fn *visit, void *context, advance_fn *advance);

#endif
