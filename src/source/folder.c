/* Folders as sources. Names choose among a folder's files; content still tells their format. */
#include "source/load.h"

#include "base/util.h"
#include "index/watch.h"
#include "provider/name.h"
#include "stores/format.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

/* A folder with one of these is a model, and the first of them is all of its weights. */
static const char *const model_files[] = {
    "model.safetensors.index.json",
    "model.safetensors",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "adapter_model.safetensors",
    "pytorch_model.bin.index.json",
    "pytorch_model.bin",
    "diffusion_pytorch_model.bin",
    "adapter_model.bin",
};

/* In any other folder, the weights are the files of the first kind that it has. */
static const char *const weight_kinds[] = {
    "*.safetensors.index.json",
    "*.safetensors",
    "*.bin.index.json",
    "*.@(pt|pth|ckpt|bin)",
    "*.gguf",
    "*.irpa",
    "*.npz",
};

#define PART "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]"
#define PART_SIZE 15

/* Weights are looked for in the folder and in its components, such as a pipeline's "unet". */
#define MAX_MODEL_DEPTH 1

struct folder {
    struct index *index;
    const char *path;
    /* From the top folder, and so also where its tensors go. */
    const char *relative;
    int depth;
    struct dirent **entries;
    int count;
    size_t *found; /* how many files were loaded, in all folders */
};

static bool matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_EXTMATCH | FNM_PERIOD) == 0;
}

static const char *find_entry(const struct folder *folder, const char *pattern)
{
    for (int i = 0; i < folder->count; i++)
        if (matches(pattern, folder->entries[i]->d_name))
            return folder->entries[i]->d_name;
    return NULL;
}

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* The watch comes first, so that a change during the scan is noticed. */
static int scan(struct folder *folder)
{
    int rc = index_watch_path(folder->index, folder->path);
    if (rc < 0)
        return rc;
    struct dirent **entries;
    int count = scandir(folder->path, &entries, is_child, versionsort);
    if (count < 0)
        return error_from_errno("cannot list %s", folder->path);
    folder->entries = entries;
    folder->count = count;
    return 0;
}

static void folder_deinit(struct folder *folder)
{
    for (int i = 0; i < folder->count; i++)
        free(folder->entries[i]);
    free(folder->entries);
}

/* Loads a file of weights into the folder's scope, or into its `stem_size` first bytes in that. */
static int load_weights(const struct folder *folder, const char *name, size_t stem_size)
{
    struct text scope = {0};
    text_add_format(&scope, "%s%s%.*s", folder->relative, *folder->relative && stem_size ? "/" : "",
                    (int)stem_size, name);
    char *path = NULL;
    int rc = scope.failed ? text_status(&scope) : path_join(folder->path, name, &path);
    if (rc == 0) {
        index_set_scope(folder->index, scope.size ? scope.data : NULL);
        rc = load_file(folder->index, path);
        index_set_scope(folder->index, NULL);
        ++*folder->found;
    }
    free(path);
    text_deinit(&scope);
    return rc;
}

/* The name without its extension, and without its number if it is one part of a set. */
static size_t stem_size(const char *name)
{
    const char *list = strstr(name, ".safetensors.index.json");
    size_t size = (size_t)((list ? list : strrchr(name, '.')) - name);
    return matches("?*" PART ".+([!.])", name) ? size - PART_SIZE : size;
}

static bool is_weights(const struct folder *folder, const char *kind, const char *name)
{
    if (!matches(kind, name) || strcmp(name, "training_args.bin") == 0)
        return false;
    if (!matches("*.bin", name))
        return true;
    /* Anything may be called that. */
    char *path;
    bool known = path_join(folder->path, name, &path) < 0 || is_store_file(path);
    free(path);
    return known;
}

/* Loads all of a set of parts that has no list, so that one that is missing is an error. */
static int load_set(const struct folder *folder, const char *first, size_t scope_size)
{
    size_t size = stem_size(first);
    long count = strtol(first + size + strlen("-00001-of-"), NULL, 10);
    int rc = 0;
    for (long part = 1; rc == 0 && part <= count; part++) {
        struct text name = {0};
        text_add_format(&name, "%.*s-%05ld%s", (int)size, first, part, first + size + 6);
        rc = name.failed ? text_status(&name) : load_weights(folder, name.data, scope_size);
        if (rc == -ENOENT)
            rc = error_set(ENOENT, "%s: its part %s is missing; download or copy it there",
                           folder->path, name.data);
        text_deinit(&name);
    }
    return rc;
}

static bool same_model(const char *a, const char *b)
{
    return a && stem_size(a) == stem_size(b) && strncmp(a, b, stem_size(a)) == 0 &&
           matches("?*" PART ".*", a) && matches("?*" PART ".*", b);
}

/* One model sits in the folder itself, and several have a scope each. Returns how many. */
static int load_kind(const struct folder *folder, const char *kind)
{
    const char **models = calloc((size_t)folder->count + 1, sizeof *models);
    if (!models)
        return error_no_memory();
    int count = 0, rc = 0;
    for (int i = 0; i < folder->count; i++) {
        const char *name = folder->entries[i]->d_name;
        if (is_weights(folder, kind, name) && !same_model(count ? models[count - 1] : NULL, name))
            models[count++] = name;
    }
    for (int i = 0; rc == 0 && i < count; i++) {
        size_t scope_size = count > 1 ? stem_size(models[i]) : 0;
        /* The GGUF reader finds the other parts itself. */
        rc = matches("?*" PART ".@(safetensors|bin)", models[i])
                 ? load_set(folder, models[i], scope_size)
                 : load_weights(folder, models[i], scope_size);
    }
    free(models);
    return rc < 0 ? rc : count;
}

/* A file that is no array is left out with a warning, like a tensor that cannot be shown. */
static int load_npy(const struct folder *folder)
{
    struct text name = {0};
    struct input *input = NULL;
    int rc = name_from_path(folder->relative, &name);
    if (rc == 0)
        rc = index_open_file(folder->index, folder->path, &input);
    if (rc == 0 && input->size > 0 && (rc = npy_load_as(folder->index, input, name.data)) == 0)
        ++*folder->found;
    if (rc == -EINVAL || rc == -EIO || rc == -EEXIST || rc == -ENOENT || rc == -EISDIR ||
        rc == -EACCES) {
        index_skip(folder->index, name.data, name.size, "%s", npyfs_last_error());
        rc = 0;
    }
    input_release(input);
    text_deinit(&name);
    return rc;
}

static int load_tree(struct folder *folder);

/* Links to folders are not followed, nor are mounts entered: either could lead in a circle. */
static int load_child(const struct folder *parent, const struct dirent *entry)
{
    char *path = NULL, *relative = NULL;
    int rc = path_join(parent->path, entry->d_name, &path);
    if (rc == 0)
        rc = path_join(parent->relative, entry->d_name, &relative);
    if (rc == 0) {
        struct folder child = {parent->index, path, relative,     parent->depth + 1,
                               NULL,          0,    parent->found};
        struct stat status;
        if (entry->d_type == DT_DIR ||
            (entry->d_type == DT_UNKNOWN && lstat(path, &status) == 0 && S_ISDIR(status.st_mode)))
            rc = strcmp(entry->d_name, ".git") == 0 || is_mount_point(path) ? 0 : load_tree(&child);
        else if (path_is_tensor(entry->d_name))
            rc = load_npy(&child);
        folder_deinit(&child);
    }
    free(path);
    free(relative);
    return rc;
}

static int load_scanned(const struct folder *folder)
{
    int rc = 0;
    if (folder->depth <= MAX_MODEL_DEPTH) {
        for (size_t i = 0; i < COUNT_OF(model_files); i++)
            if (find_entry(folder, model_files[i]))
                return load_weights(folder, model_files[i], 0);
        for (size_t i = 0; rc == 0 && i < COUNT_OF(weight_kinds); i++)
            rc = load_kind(folder, weight_kinds[i]);
    }
    for (int i = 0; rc >= 0 && i < folder->count; i++)
        rc = load_child(folder, folder->entries[i]);
    return rc < 0 ? rc : 0;
}

static int load_tree(struct folder *folder)
{
    if (folder->depth > NAME_MAX_DEPTH)
        return error_set(ENAMETOOLONG, "%s: found more than the limit of %d nested folders",
                         folder->path, NAME_MAX_DEPTH);
    int rc = scan(folder);
    if (rc != -EACCES)
        return rc < 0 ? rc : load_scanned(folder);
    index_skip(folder->index, folder->relative, strlen(folder->relative), "%s", npyfs_last_error());
    return 0;
}

/* Adds the revision that refs/main names; nothing if there is no such file. */
static int read_main_ref(const struct folder *cache, struct text *revision)
{
    char *path, line[128] = "";
    struct input *input = NULL;
    int rc = path_join(cache->path, "refs/main", &path);
    if (rc == 0)
        rc = index_open_file(cache->index, path, &input);
    if (rc == 0)
        rc = input_read(input, 0, line, min_u64(input->size, sizeof line - 1));
    text_add(revision, line, strspn(line, "0123456789abcdef"));
    input_release(input);
    free(path);
    return rc < 0 && rc != -ENOENT ? rc : text_status(revision);
}

static int load_top(struct index *index, const char *path, bool may_be_cache);

/* "models--ORG--NAME" stands for its main revision, or its only one. */
static int load_cache(const struct folder *cache)
{
    struct text revision = {0};
    char *snapshots_path = NULL, *path = NULL;
    int rc = read_main_ref(cache, &revision);
    if (rc == 0)
        rc = path_join(cache->path, "snapshots", &snapshots_path);
    struct folder snapshots = {.index = cache->index, .path = snapshots_path};
    if (rc == 0 && revision.size == 0 && (rc = scan(&snapshots)) == 0 && snapshots.count != 1)
        rc = error_set(EINVAL, "%s: found %d revisions and no refs/main; give one of the folders",
                       snapshots_path, snapshots.count);
    if (rc == 0)
        rc = path_join(snapshots_path,
                       snapshots.entries ? snapshots.entries[0]->d_name : revision.data, &path);
    if (rc == 0)
        rc = load_top(cache->index, path, false);
    folder_deinit(&snapshots);
    text_deinit(&revision);
    free(snapshots_path);
    free(path);
    return rc;
}

static int found_nothing(const struct folder *folder)
{
    /* Loading such a file fails with what it is. */
    const char *other = find_entry(folder, "*.@(h5|onnx|msgpack|tflite|bin|gz|tar|npy)");
    if (other)
        return load_weights(folder, other, 0);
    return error_set(EINVAL,
                     "%s: found a folder with no weights, expected an arena, a model or .npy "
                     "files%s",
                     folder->path,
                     find_entry(folder, "config.json") ? "; download the model's weights too" : "");
}

static int load_top(struct index *index, const char *path, bool may_be_cache)
{
    size_t found = 0;
    struct folder folder = {.index = index, .path = path, .relative = "", .found = &found};
    int rc = scan(&folder);
    if (rc == 0 && may_be_cache && find_entry(&folder, "snapshots") &&
        find_entry(&folder, "@(refs|blobs)"))
        rc = load_cache(&folder);
    else if (rc == 0 && (rc = load_scanned(&folder)) == 0 && found == 0)
        rc = found_nothing(&folder);
    folder_deinit(&folder);
    return rc;
}

int load_folder(struct index *index, const char *path)
{
    return load_top(index, path, true);
}
