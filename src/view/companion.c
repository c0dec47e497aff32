/* config.json, tokenizer.json and a model folder's other files, as they are. */
#include "view/kind.h"

#include "provider/name.h"

/* Returns 1 with the file's bytes, or 0 if the path is a folder of such files. */
static int find_companion(npyfs_provider *provider, const char *path, npyfs_tensor **out_file)
{
    *out_file = NULL;
    /* Finding the companions lists a real folder, which is too much for each new tensor. */
    if (path_is_tensor(path) || path_leaf(path)[0] == '.')
        return -ENOENT;
    npyfs_provider *companions;
    int rc = provider_aspect(provider, ASPECT_COMPANIONS, &companions);
    if (!companions)
        return rc < 0 ? rc : -ENOENT;
    rc = npyfs_provider_load(companions, NULL, path, out_file);
    if (rc == -ENOENT && npyfs_provider_has_scope(companions, path) > 0)
        rc = 0;
    npyfs_provider_release(companions);
    return rc < 0 ? rc : *out_file != NULL;
}

static int stat_companion(npyfs_provider *provider, const char *path, enum npy_view form,
                          struct entry *entry)
{
    npyfs_tensor *file;
    int rc = find_companion(provider, path, &file);
    entry->folder = rc == 0;
    entry->size[form] = file ? file->layout.bytes : 0;
    npyfs_tensor_release(file);
    return rc < 0 ? rc : 0;
}

static int open_companion(npyfs_provider *provider, const char *path, enum npy_view form,
                          struct view **out_view)
{
    (void)form;
    npyfs_tensor *file;
    int rc = find_companion(provider, path, &file);
    if (rc <= 0)
        return rc < 0 ? rc : error_set(EISDIR, "%s is a folder", path);
    rc = view_of_dense(&(struct text){0}, file, out_view);
    npyfs_tensor_release(file);
    return rc;
}

const struct folder_view_kind view_companion = {stat_companion, open_companion};
