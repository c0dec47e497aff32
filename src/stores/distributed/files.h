/* The data files that a manifest names, and the ranges of them that it gives to each item. */
#ifndef STORES_DISTRIBUTED_FILES_H
#define STORES_DISTRIBUTED_FILES_H

#include "stores/distributed/checkpoint.h"
#include "stores/torch/value.h"

/* Starts with only its first two members set. */
struct data_files {
    struct index *index;
    const struct input *manifest;
    struct map by_name;
    /* The tensors of the files that end in a safetensors file, by their part and name. */
    struct map dense;
    struct text key;
};

/* Reads a _StorageInfo, and checks that its file is there and has the range. */
int files_locate(struct data_files *files, struct value info, struct piece *out_piece);

/* The same for a chunk of the tensor `name`, which has that layout. */
int files_locate_chunk(struct data_files *files, struct value info, struct value name,
                       const struct layout *layout, struct piece *out_piece);

/* Shows what a piece that is no tensor holds, such as a learning rate, under `name`. */
int files_load_value(struct data_files *files, struct piece piece, const char *name);

void files_deinit(struct data_files *files);

#endif
