#include "export/draft.h"

#include "base/util.h"
#include "source/recipe.h"

#include <sys/xattr.h>

#define PIECE_SIZE MIB

bool is_mount_folder(const char *path)
{
    return getxattr(path, RECIPE_XATTR, NULL, 0) > 0;
}

int draft_prepare(npyfs_provider *target, const char *path, npyfs_tensor *tensor,
                  advance_fn *advance, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    uint64_t bytes = tensor->layout.bytes;
    npyfs_tensor *draft = NULL;
    int rc;
    if (bytes < PIECE_SIZE) {
        draft = npyfs_tensor_retain(tensor);
        rc = advance(bytes);
    } else {
        rc = provider_allocate(target, path, &tensor->layout, &draft);
        for (uint64_t offset = 0; rc == 0 && offset < bytes; offset += PIECE_SIZE) {
            size_t size = min_u64(PIECE_SIZE, bytes - offset);
            rc = npyfs_tensor_read(tensor, offset, (char *)draft->data + offset, size);
            if (rc == 0)
                rc = advance(size);
        }
    }
    if (rc < 0)
        npyfs_tensor_release(draft);
    else
        *out_tensor = draft;
    return rc;
}
