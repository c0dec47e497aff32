/* From a path to a view. */
#include "view/view.h"

#include "base/util.h"
#include "provider/name.h"
#include "tensor/slice.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A job may change a shared tensor at any time. Up to this size, a view reads from a copy. */
#define MAX_SHARED_COPY (16 * MIB)

static const struct view_kind *find_kind(const char *ending, size_t size)
{
    for (const struct view_kind *const *kind = view_kinds; *kind; kind++)
        if (strlen((*kind)->ending) == size && memcmp((*kind)->ending, ending, size) == 0)
            return *kind;
    return NULL;
}

const struct view_kind *view_kind_named(const char *ending)
{
    return find_kind(ending, strlen(ending));
}

bool view_name_parse(const char *path, struct view_name *out_name)
{
    const char *leaf = path_leaf(path), *index = slice_find(leaf);
    const char *end = index ? index : strchr(leaf, '\0');
    const char *dot = memrchr(leaf, '.', (size_t)(end - leaf));
    const struct view_kind *kind = dot ? find_kind(dot + 1, (size_t)(end - dot - 1)) : NULL;
    if (!kind || dot == leaf || (kind == &view_npy && !index))
        return false;
    *out_name = (struct view_name){kind, (size_t)(dot - path), index};
    return true;
}

int view_name_tensor_path(const char *path, const struct view_name *name, char **out_path)
{
    struct text text = {0};
    text_add(&text, path, name->stem_size);
    text_add_string(&text, NAME_SUFFIX);
    return text_finish(&text, out_path);
}

static int no_view(const char *path)
{
    return error_set(ENOENT, "there is no view %s", path);
}

int view_load(npyfs_provider *provider, const char *path, bool values, struct entry *out_entry,
              npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    struct content *content;
    int rc = (values ? provider_open : provider_peek)(provider, path, &content);
    if (rc < 0)
        return rc == -EISDIR || rc == -ENOTDIR ? -ENOENT : rc;
    *out_entry = content->entry;
    if (out_entry->array_count == 1)
        rc = content->ops->array(content, 0, out_tensor);
    else
        rc = error_set(ENOENT, "found %" PRIu64 " arrays in %s, expected one",
                       out_entry->array_count, path);
    content_release(content);
    return rc;
}

static int init_slice(struct slice *slice, const char *index, const struct layout *layout,
                      enum npy_view form)
{
    int rc = slice_init(slice, index, layout);
    if (rc == 0 && form == NPY_RAW && slice->layout.dtype != layout->dtype)
        return error_set(EINVAL, "found the index %s, expected whole rows of the blocks of %s",
                         index, layout_describe(layout).text);
    return rc;
}

/* Turns the entry of a tensor into that of its view. */
static void resize_entry(struct entry *entry, uint64_t size)
{
    for (enum npy_view form = 0; form < NPY_VIEW_COUNT; form++)
        entry->size[form] = size == VIEW_SIZE_UNKNOWN ? 0 : size;
    entry->array_count = 0;
    entry->offered = entry->served = false;
}

static int stat_tensor_view(npyfs_provider *provider, const char *tensor_path,
                            const struct view_name *name, enum npy_view form, struct entry *entry)
{
    npyfs_tensor *tensor;
    int rc = view_load(provider, tensor_path, false, entry, &tensor);
    if (rc != 0)
        return rc;
    struct slice slice;
    rc = init_slice(&slice, name->index, &tensor->layout, form);
    if (rc == 0)
        resize_entry(entry, name->kind->measure ? name->kind->measure(&slice.layout, form) : 0);
    npyfs_tensor_release(tensor);
    return rc;
}

/* What a folder's view at `path` starts from: the nearest real folder's entry, made a file's. */
static int entry_from_folder(npyfs_provider *provider, const char *path, struct entry *out_entry)
{
    char *folder = strdup(path);
    if (!folder)
        return error_no_memory();
    int rc;
    do {
        folder[path_parent_size(folder)] = '\0';
        rc = provider_stat(provider, folder, out_entry);
    } while (rc == -ENOENT && *folder);
    free(folder);
    out_entry->folder = false;
    out_entry->attributes.mode &= 0666;
    return rc;
}

int view_stat(npyfs_provider *provider, const char *path, enum npy_view form,
              struct entry *out_entry)
{
    for (const struct folder_view_kind *const *kind = folder_view_kinds; *kind; kind++) {
        struct entry found = {0};
        int rc = (*kind)->stat(provider, path, form, &found);
        if (rc == -ENOENT)
            continue;
        if (rc < 0 || (rc = entry_from_folder(provider, path, out_entry)) < 0)
            return rc;
        resize_entry(out_entry, found.size[form]);
        out_entry->folder = found.folder;
        out_entry->attributes.mode |= found.folder ? 0111 : 0;
        return 0;
    }

    struct view_name name;
    if (!view_name_parse(path, &name))
        return no_view(path);
    char *tensor_path;
    int rc = view_name_tensor_path(path, &name, &tensor_path);
    if (rc == 0)
        rc = stat_tensor_view(provider, tensor_path, &name, form, out_entry);
    free(tensor_path);
    return rc;
}

/* Replaces a small shared tensor by a copy of its present values. */
static int hold_still(npyfs_tensor **tensor)
{
    npyfs_tensor *shared = *tensor, *copy;
    if (!(shared->flags & NPYFS_TENSOR_SHARED) || shared->layout.bytes > MAX_SHARED_COPY)
        return 0;
    int rc = tensor_new(&shared->layout, &copy);
    if (rc != 0)
        return rc;
    rc = npyfs_tensor_read(shared, 0, copy->data, shared->layout.bytes);
    copy->flags = shared->flags;
    copy->version = shared->version;
    npyfs_tensor_release(shared);
    *tensor = copy;
    return rc;
}

int view_of_tensor(const struct view_kind *kind, npyfs_tensor *tensor, const char *name,
                   const char *index, enum npy_view form, struct view **out_view)
{
    *out_view = NULL;
    struct text title = {0};
    text_add_format(&title, "%s%s", name, index ? index : "");
    struct view_subject subject = {index ? NULL : npyfs_tensor_retain(tensor), title.data, form};
    struct slice slice;
    int rc = text_status(&title);
    if (rc == 0 && index)
        rc = init_slice(&slice, index, &tensor->layout, form);
    if (rc == 0 && index)
        rc = slice_open(&slice, tensor, &subject.tensor);
    if (rc == 0)
        rc = hold_still(&subject.tensor);
    if (rc == 0)
        rc = kind->open(&subject, out_view);
    npyfs_tensor_release(subject.tensor);
    text_deinit(&title);
    return rc;
}

static int open_tensor_view(npyfs_provider *provider, const char *path, enum npy_view form,
                            struct entry *out_entry, struct view **out_view)
{
    struct view_name name;
    if (!view_name_parse(path, &name))
        return no_view(path);
    char *tensor_path;
    struct text tensor_name = {0};
    npyfs_tensor *tensor = NULL;
    int rc = view_name_tensor_path(path, &name, &tensor_path);
    if (rc == 0)
        rc = name_from_path(tensor_path, &tensor_name);
    if (rc == 0)
        rc = view_load(provider, tensor_path, true, out_entry, &tensor);
    if (rc == 0)
        rc = view_of_tensor(name.kind, tensor, tensor_name.data, name.index, form, out_view);
    if (*out_view)
        resize_entry(out_entry, (*out_view)->size);
    npyfs_tensor_release(tensor);
    text_deinit(&tensor_name);
    free(tensor_path);
    return rc;
}

int view_open(npyfs_provider *provider, const char *path, enum npy_view form,
              struct entry *out_entry, struct view **out_view)
{
    *out_view = NULL;
    for (const struct folder_view_kind *const *kind = folder_view_kinds; *kind; kind++) {
        struct view *view = NULL;
        int rc = (*kind)->open(provider, path, form, &view);
        if (rc == -ENOENT)
            continue;
        if (rc != 0 || (rc = entry_from_folder(provider, path, out_entry)) != 0) {
            view_release(view);
            return rc;
        }
        resize_entry(out_entry, view->size);
        *out_view = view;
        return 0;
    }
    return open_tensor_view(provider, path, form, out_entry, out_view);
}
