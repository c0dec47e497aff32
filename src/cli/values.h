/* A tensor's elements as numbers and as text, whatever their type and byte order. */
#ifndef CLI_VALUES_H
#define CLI_VALUES_H

#include "base/text.h"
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

/* Visits every element of a tensor of numbers, and reports progress. */
int values_scan(npyfs_tensor *tensor, batch_fn *visit, void *context);

/* Adds an integer exactly, and others to `digits` significant digits or a few more. */
void text_add_number(struct text *text, enum value_kind kind, long double value, int digits);

/* Adds the element at an index in the tensor's own order, for people or as a JSON value. */
int values_add_element(npyfs_tensor *tensor, uint64_t index, bool json, struct text *text);

#endif
