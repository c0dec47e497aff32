/* NPY arrays on streams. See npyfs_npy(3). */
#ifndef NPYFS_NPY_H
#define NPYFS_NPY_H

#include <npyfs/tensor.h>

#include <stdio.h>

#define NPYFS_NPY_MAP 0x1u    /* load: map the data where the stream is a regular file */
#define NPYFS_NPY_APPEND 0x2u /* save: write at the end of the stream, not at its position */
#define NPYFS_NPY_RAW 0x4u    /* save: keep the stored bits of types that NumPy lacks */

/*
 * Loads the next array and leaves the stream behind it. Returns 1, or 0 at the end of the stream.
 * A stream that ends inside an array is an error.
 */
NPYFS_API int npyfs_npy_load(FILE *stream, uint32_t flags, npyfs_tensor **out_tensor);

/* Writes the bytes that numpy.save would, and flushes the stream. */
NPYFS_API int npyfs_npy_save(FILE *stream, uint32_t flags, npyfs_tensor *tensor);

#endif
