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
    EXPORT_GGUF,
    /* A Hugging Face folder: safetensors files, their index and the source's companions. */
    EXPORT_MODEL,
};

/* Hears of tensor bytes as they are done. A negative result ends the work, and is its result. */
typedef int advance_fn(uint64_t bytes);

/* One tensor of an export, with the layout that it has in the output. */
struct export_item {
    /* What the source calls it, and what the output does. */
    const char *name;
    const char *title;
    /* How many of its finite values became Inf or NaN, in all that was read of it so far. */
    _Atomic uint64_t overflows;
    const struct dtype *dtype;
    uint64_t bytes;
    bool fortran;
    size_t rank;
    int64_t shape[];
};

/* The caller sets the members up to `notice`, zeroes the others, and adds the tensors. */
struct export_job {
    /* It must be frozen, since tensors are measured first and loaded later. */
    npyfs_provider *source;
    enum export_format format;
    /* Nothing is widened to float32. */
    bool raw;
    /* For EXPORT_NPY: the file keeps the arrays that it has. */
    bool append;
    /* Unless this is NULL, floats are rounded to it. See cast_writes(). */
    const struct dtype *dtype;
    /* For EXPORT_MODEL: the most tensor bytes in a file of several tensors, or 0 for no limit. */
    uint64_t shard_size;
    /* For EXPORT_GGUF: the scope in which the source shows the model; NULL for the root. */
    const char *scope;
    advance_fn *advance;
    /* Unless NULL, it hears of what the output holds otherwise than the user may expect. */
    void (*notice)(void *context, const char *message);
    void *notice_context;

    struct export_item **items;
    size_t count;
    size_t capacity;
    /* All that `advance` will hear. */
    uint64_t bytes;
    /* This many leading bytes of each title are left out, being the output file's folder. */
    size_t title_start;
};

/* The format that a path's ending asks for. -EINVAL for a checkpoint format that has no writer. */
int export_format_of(const char *path, enum export_format *out_format);

/*
 * Adds the source's tensor `name`, which has the layout `stored`, under the name `title`. Copies
 * both. Refuses, by name, a tensor that the format cannot hold.
 */
int export_add(struct export_job *job, const char *name, const char *title,
               const struct layout *stored);

/* One of the job's tensors, in the type, order and byte order in which its format stores it. */
int export_load(const struct export_job *job, size_t index, npyfs_tensor **out_tensor);

/* Returns 1 if a GGUF can be written from the source's scope, which may be NULL; else 0. */
int export_source_is_gguf(npyfs_provider *source, const char *scope);

/* Frees the items. The source stays the caller's. */
void export_job_deinit(struct export_job *job);

/* Writes to `path`, which changes as a whole or not at all. "-" is stdout. */
int export_run(const struct export_job *job, const char *path);

struct sink;
typedef int produce_fn(void *context, struct sink *sink);

/* Writes a file of any other bytes with the same promise. */
int export_file(const char *path, advance_fn *advance, produce_fn *produce, void *context);

#endif
