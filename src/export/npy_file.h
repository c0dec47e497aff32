/* Files of concatenated NPY arrays. */
#ifndef EXPORT_NPY_FILE_H
#define EXPORT_NPY_FILE_H

#include <stdint.h>

/* Fails unless the file is whole arrays from end to end. It reads their headers alone. */
int npy_file_count(const char *path, uint64_t *out_count);

/* Copies such a file, if there is one, to `fd`. Filesystems that can share the blocks do. */
int npy_file_copy(const char *path, int fd);

#endif
