/*
 * What HuggingFaceStorageWriter leaves when each rank saves its own chunks: safetensors files with
 * no manifest, whose metadata gives the first indices of each chunk.
 */
#ifndef STORES_DISTRIBUTED_RANKS_H
#define STORES_DISTRIBUTED_RANKS_H

#include "index/index.h"

/* The names of such files, for fnmatch() with FNM_EXTMATCH. */
#define RANK_FILE_PATTERN "shard-+([0-9])-model-+([0-9])-of-+([0-9]).safetensors"

/* Whether a file has that metadata. */
bool rank_file_probe(const struct input *input);

/* Loads the files of those names, which lie beside `first` and are in the order of their ranks. */
int rank_files_load(struct index *index, struct input *first, const char *const *names,
                    size_t count);

#endif
