/* Values spelled as Python's repr() spells them. */
#ifndef TENSOR_REPR_H
#define TENSOR_REPR_H

#include "tensor/literal.h"

/* The longest shape: 19 digits and a separator for each dimension, and a NUL. */
#define REPR_SHAPE_SIZE (NPYFS_MAX_RANK * 21 + 1)

/* Adds a string that literal_string() gave. */
void repr_add_string(struct text *text, const char *value, size_t size);

/* Reads and adds a string, bytes, a number, True, False, None, or tuples and lists of those. */
int repr_add_literal(struct text *text, struct literal *literal, unsigned max_depth);

/* Writes "()", "(5,)" or "(2, 3)" and a NUL, and returns the length. No dimension is negative. */
size_t repr_shape(size_t rank, const int64_t *shape, char out[REPR_SHAPE_SIZE]);

size_t repr_digit_count(uint64_t value);

#endif
