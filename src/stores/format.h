/* What each checkpoint format provides. */
#ifndef STORES_FORMAT_H
#define STORES_FORMAT_H

#include "index/index.h"

/* How much of a file's start a probe sees, if the file has that much. */
#define FORMAT_HEAD_SIZE 512

struct format {
    const char *name;
    /* Whether the file claims to be of this format, damaged or not. */
    bool (*probe)(const uint8_t *head, size_t size);
    /* Fills the index, reading no tensor data. The caller puts the path before any message. */
    int (*load)(struct index *index, struct input *input);
};

extern const struct format format_gguf;
extern const struct format format_irpa;
extern const struct format format_npy;
extern const struct format format_safetensors;
extern const struct format format_shard_list;
extern const struct format format_torch_legacy;
extern const struct format format_zip; /* npz and PyTorch, told apart by their members */

/* Loads an NPY file of a folder, with no scope set: one array as `name`, several as NAME/0 on. */
int npy_load_as(struct index *index, struct input *input, const char *name);

#endif
