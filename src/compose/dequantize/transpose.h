/* Matrices that are stored column by column, read row by row. */
#ifndef COMPOSE_DEQUANTIZE_TRANSPOSE_H
#define COMPOSE_DEQUANTIZE_TRANSPOSE_H

#include "tensor/tensor.h"

/*
 * Takes `source`, which it retains and which is not empty, for a stack of matrices of that shape,
 * and transposes each as it is read. Its items have 1, 2 or 4 bytes. It keeps a few megabytes of
 * the result, so that reading in small pieces does not go through the source again for each.
 */
int transpose_tensor(npyfs_tensor *source, uint64_t rows, uint64_t columns,
                     npyfs_tensor **out_tensor);

#endif
