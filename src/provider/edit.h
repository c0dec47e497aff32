/* Changes to tensors by name, made into changes to files. */
#ifndef PROVIDER_EDIT_H
#define PROVIDER_EDIT_H

#include "provider/provider.h"

struct tensor_edit {
    char *name;
    /* The new value, or NULL to remove the name if it is there. */
    npyfs_tensor *tensor;
    /* Unless 0: -ESTALE if the tensor's file has another stamp. */
    uint64_t expected_stamp;
    /* The tensor is shared and was written in place; it only needs a new version. */
    bool touch;
    /* Unless NULL, the edit is to the metadata instead, as in `struct change`, and has no name. */
    struct json_t *metadata;
};

/*
 * Makes the edits, whose names all differ, in one commit. No edit changes another name, except
 * that a put of "x" replaces all of a file of several arrays. So a put of "x/1" rewrites that file,
 * and a removal that would renumber its other arrays splits it into x/0.npy, x/2.npy and so on.
 */
int edit_commit(npyfs_provider *provider, const struct tensor_edit *edits, size_t count,
                uint64_t *out_version);

/* A draft for the tensor `name`. */
int edit_allocate(npyfs_provider *provider, const char *name, const struct layout *layout,
                  npyfs_tensor **out_draft);

#endif
