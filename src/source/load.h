/* Filling an index from a path, whatever is there. */
#ifndef SOURCE_LOAD_H
#define SOURCE_LOAD_H

#include "index/index.h"

/* A file in any format, which its content tells. Anything else is named, with what to do. */
int load_file(struct index *index, const char *path);

/* The same for one that a folder's rules chose. Text is no store there. */
int load_found_file(struct index *index, const char *path);

/* Whether the file is safetensors, PyTorch, GGUF, IRPA or NumPy's, which any folder's rules take.
 */
bool is_common_store_file(const char *path);

/* A Hugging Face model or cache entry, or else a tree of .npy files and models. */
int load_folder(struct index *index, const char *path);

#endif
