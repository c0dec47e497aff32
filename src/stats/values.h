/* A tensor's elements as numbers, whatever their type and byte order. */
#ifndef STATS_VALUES_H
#define STATS_VALUES_H

#include "tensor/tensor.h"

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

/* The same with one double for each, so that complex numbers give their magnitudes. */
void values_decode_reals(const struct dtype *dtype, const void *elements, size_t count,
                         double *out);

/* Holds a number of any type exactly, which doubles cannot do for 64-bit integers. */
struct exact {
    long double real;
    long double imaginary;
};

struct exact value_exact(const struct dtype *dtype, const void *elements, size_t index);

#endif
