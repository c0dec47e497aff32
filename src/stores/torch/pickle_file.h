/* Pickles that hold the data of their arrays themselves, as those of pickle, dill and joblib do. */
#ifndef STORES_TORCH_PICKLE_FILE_H
#define STORES_TORCH_PICKLE_FILE_H

#include "index/index.h"
#include "stores/torch/pickle.h"
#include "stores/torch/storage.h"

/* A file, a compressed stream or a member of an archive, with pickles in it. */
struct pickle_file {
    struct storage_set storages;
    struct member member;
    struct pickle_reader reader;
    /* The latest that was read. */
    struct pickle pickle;
};

void pickle_file_init(struct pickle_file *file, struct input *input, const struct extent *extent);
void pickle_file_deinit(struct pickle_file *file);

/* Reads the pickle at `offset`, and leaves the reader behind it. -EIO for damage. */
int pickle_file_read(struct pickle_file *file, uint64_t offset);

/*
 * Shows the arrays among the objects of an NPY array, whose pickle has just been read, under
 * `folder`. -EINVAL if there are none.
 */
int pickle_file_walk_objects(struct index *index, struct pickle_file *file, const char *folder);

/* Shows all the pickles of a stream: the first in the root, and the others under their numbers. */
int pickle_file_load(struct index *index, struct input *input, const struct extent *extent);

#endif
