/* Reading a header from wherever its bytes are. */
#ifndef NPY_SCAN_H
#define NPY_SCAN_H

#include "base/file.h"
#include "npy/header.h"

#include <stdio.h>

/* Copies bytes that are known to be there. */
typedef int npy_read_fn(void *context, uint64_t offset, void *buffer, size_t size);

/*
 * Parses the header at `offset`, and checks that it and its data lie before `end`: -EIO if not,
 * else as npy_header_parse(). The caller releases the layout's dtype.
 */
int npy_scan(npy_read_fn *read, void *context, uint64_t offset, uint64_t end,
             struct layout *out_layout, size_t *out_header_size);

/* Whether the header there is NumPy's for an array of objects, which a pickle follows. */
bool npy_scan_objects(npy_read_fn *read, void *context, uint64_t offset, uint64_t end,
                      size_t *out_header_size);

/* Reads the next header alone. Returns 1, or 0 at the end of the stream. */
int npy_scan_stream(FILE *stream, struct layout *out_layout);

/* Each gives -EIO, and says how much was found and how much was expected. */
int npy_header_cut_short(uint64_t found);
int npy_data_cut_short(const struct layout *layout, uint64_t found);

#endif
