/* Writes tensors out in the formats that other programs load. */
#ifndef EXPORT_EXPORT_H
#define EXPORT_EXPORT_H

#include "provider/provider.h"

enum export_format {
    EXPORT_FOLDER,
    EXPORT_NPY,
    EXPORT_NPZ,
    EXPORT_SAFETENSORS,
    EXPORT_IRPA,
};

/* Hears of tensor bytes as they are done. A negative result ends the work, and is its result. */
typedef int advance_fn(uint64_t bytes);

struct export_job {
    /* Frozen, because each tensor is loaded more than once and has to be the same each time. */
    npyfs_provider *source;
    /* Distinct, except for EXPORT_NPY. */
    const char *const *names;
    size_t count;
    enum export_format format;
    /* Widen nothing. */
    bool raw;
    /* EXPORT_NPY: keep the arrays that the file has. */
    bool append;
    advance_fn *advance;
};

/* The format that a path's ending asks for. -EINVAL for a checkpoint format that has no writer. */
int export_format_of(const char *path, enum export_format *out_format);

/* Refuses, by name, a tensor that the format cannot hold. Gives the bytes that `advance` will hear.
 */
int export_check(const struct export_job *job, uint64_t *out_bytes);

/* Writes to `path`, which changes as a whole or not at all. "-" is stdout. */
int export_run(const struct export_job *job, const char *path);

#endif
