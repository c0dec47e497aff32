/* What each checkpoint format provides. */
#ifndef STORES_FORMAT_H
#define STORES_FORMAT_H

#include "index/index.h"
#include "provider/name.h"

#include <string.h>

/* How much of a file's start a probe sees, if the file has that much. */
#define FORMAT_HEAD_SIZE 512

struct format {
    const char *name;
    /* Whether the file claims to be of this format, damaged or not. */
    bool (*probe)(const uint8_t *head, size_t size);
    /* Fills the index, reading no tensor data. The caller puts the path before any message. */
    int (*load)(struct index *index, struct input *input);
};

extern const struct format format_distributed; /* the manifest of a distributed checkpoint */
extern const struct format format_gguf;
extern const struct format format_gzip;
extern const struct format format_hdf5;
extern const struct format format_irpa;
extern const struct format format_npy;
extern const struct format format_onnx;
extern const struct format format_pickle;
extern const struct format format_safetensors;
extern const struct format format_shard_list;
extern const struct format format_torch_legacy;
extern const struct format format_torch_tar;
extern const struct format format_zip; /* npz and PyTorch, told apart by their members */

struct extent;

/*
 * Loads the NPY arrays of a file or of its compressed stream. With a `name`, which a file of a tree
 * has, one array shows as that and several as NAME/0 on.
 */
int npy_load_stream(struct index *index, struct input *input, const struct extent *extent,
                    const char *name);

/* Finds the stream of a file that is compressed with gzip or zlib. It may have to inflate it all.
 */
int gzip_locate(struct input *input, struct extent *out_extent);

/* The length of a file's name without its extension, and without that of its compression. */
static inline size_t file_stem_size(const char *leaf, bool compressed)
{
    size_t size = path_stem_size(leaf);
    const char *inner = compressed && size > 1 ? memrchr(leaf + 1, '.', size - 1) : NULL;
    bool doubled = strcmp(leaf + size, ".gz") == 0 || strcmp(leaf + size, ".z") == 0;
    return inner && doubled ? (size_t)(inner - leaf) : size;
}

#endif
