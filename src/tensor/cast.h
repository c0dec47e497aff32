/* Floats of one width as floats of another. It counts on the default mode; see float_mode.h. */
#ifndef TENSOR_CAST_H
#define TENSOR_CAST_H

#include "tensor/tensor.h"

/* Whether a type holds real floats that can be read: NumPy's three, and all that widen. */
bool cast_reads(const struct dtype *dtype);

/* Whether floats can be rounded to a type. It has to keep its elements in bytes of their own. */
bool cast_writes(const struct dtype *dtype);

/*
 * A tensor that rounds `source`, which it retains, to the nearest values of `to` as it is read. It
 * has the source's shape and order, and is little-endian. Unless `overflows` is NULL, each read
 * adds to it how many finite values it turned into Inf or NaN. -EINVAL for other types.
 */
int cast_tensor(npyfs_tensor *source, const struct dtype *to, _Atomic uint64_t *overflows,
                npyfs_tensor **out_tensor);

/*
 * Rounds one value to a type that cast_writes(), and stores it little-endian. False if the type has
 * nothing like it: a finite value overflows, or the type lacks that sign, infinity or NaN.
 */
bool cast_value(double value, const struct dtype *to, void *out);

#endif
