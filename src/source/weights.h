/*
 * Which files of one folder are its weights. Names choose among the files, and content still tells
 * their format. Each function loads what it finds, and returns how many models that was.
 */
#ifndef SOURCE_WEIGHTS_H
#define SOURCE_WEIGHTS_H

#include "source/scan.h"

/* A file such as model.safetensors, which is all of a model's weights. */
int weights_load_model(const struct folder *folder);

/* The files of the first kind that the folder has: safetensors, PyTorch, GGUF, IRPA or .npz. */
int weights_load_common(const struct folder *folder);

/* Likewise for the kinds that count only in a source where the two above find no tensor. */
int weights_load_other(const struct folder *folder);

/* A checkpoint that is spread over the folder: a distributed one. An unzipped one is refused. */
int weights_load_spread(const struct folder *folder);

/* One file, whose tensors go in the folder's own scope. */
int weights_load_file(const struct folder *folder, const char *name);

/* Whether a file's name says that it holds tensors, in a format that npyfs reads or not. */
bool is_weights_name(const char *name);

#endif
