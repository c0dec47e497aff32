/*
 * Tensor names and the paths of their files. Providers are keyed by path: parts joined by single
 * slashes, none of them empty, "." or "..", and "" for the root.
 *
 * The name "a/b" has the path "a/b.npy". A part of a name is escaped if it is empty, "." or "..",
 * holds a NUL, is too long for a file name, or begins with "%%"; a folder also if it ends in ".npy"
 * or is a reserved name in the root. The escape is "%%" and then the part, with "%", NUL and the
 * dot of a folder's final ".npy" as %25, %00 and %2E. One that is still too long is cut, and ends
 * in "%~" and a hash of the whole part.
 */
#ifndef PROVIDER_NAME_H
#define PROVIDER_NAME_H

#include "base/text.h"

#define NAME_SUFFIX ".npy"
#define NAME_MAX_DEPTH 64

/* Adds `size` bytes from a file to `name`, with each NUL as C0 80. */
void name_add_bytes(struct text *name, const void *bytes, size_t size);

/* The reverse, for writers: adds `name` to `bytes` with its NULs restored. */
void name_to_bytes(const char *name, struct text *bytes);

/*
 * Adds the path of a tensor's file to `path`. Returns 1 if a part was cut, so that the name has to
 * be kept beside the path, else 0. -ENAMETOOLONG past NAME_MAX_DEPTH folders.
 */
int name_to_path(const char *name, struct text *path);

/* The same for a scope, all of whose parts are folders. */
int name_to_folder(const char *scope, struct text *path);

/*
 * Adds the name of the tensor at `path`: the one that name_to_path() takes there. If there is none,
 * as in a folder "a.npy" that was made through a mount, every part stands for itself.
 */
int name_from_path(const char *path, struct text *name);

/*
 * The same, but cut parts are restored from the name that was `kept` beside the path, if any. Parts
 * are paired from the end, so that name stays of use when the file's folder moves.
 */
int name_restore(const char *path, const char *kept, struct text *name);

/* "SCOPE/KEY" for free(), or the key alone where the scope is NULL or "". */
int name_in_scope(const char *scope, const char *key, char **out_name);

/* Whether `path` has the form that providers are keyed by. */
bool path_is_valid(const char *path);

/* Whether a file at `path` is a tensor, rather than one that waits to be renamed. */
bool path_is_tensor(const char *path);

/* Where the last part begins. */
const char *path_leaf(const char *path);

/* The length of a last part without its extension. */
size_t path_stem_size(const char *leaf);

/* The length of the parent's path. */
size_t path_parent_size(const char *path);

/* What follows `folder` and its slash in `path`: "" if they are equal, NULL if it is not inside. */
const char *path_within(const char *path, const char *folder);

/* "FOLDER/LEAF" for free(), with no slash if either is empty. */
int path_join(const char *folder, const char *leaf, char **out_path);

#endif
