/*
 * Folders as sources. The tree is searched for the common kinds of weights, and only if that finds
 * no tensor, again for the other kinds and at a greater depth. So a folder that holds a model and
 * its conversions shows the model alone.
 */
#include "source/load.h"

#include "base/util.h"
#include "index/companions.h"
#include "provider/name.h"
#include "source/passed.h"
#include "source/weights.h"
#include "stores/format.h"
#include "stores/zip/member.h"

#include <stdlib.h>
#include <string.h>

/* Weights are looked for in the folder and in its components, such as a pipeline's "unet". */
#define MODEL_DEPTH 1
/* The second search also reaches those of a training run, such as "iter_0000100/mp_rank_00". */
#define DEEP_MODEL_DEPTH 3

typedef int search_fn(const struct folder *folder);

/* A file that is no array is left out with a warning, like a tensor that cannot be shown. */
static int load_npy(const struct folder *folder)
{
    struct text name = {0};
    struct input *input = NULL;
    int rc = name_from_path(folder->relative, &name);
    if (rc == 0)
        rc = index_open_file(folder->index, folder->path, &input);
    struct extent extent = {.size = input ? input->size : 0};
    if (rc == 0 && !path_is_tensor(folder->path))
        rc = gzip_locate(input, &extent);
    if (rc == 0 && extent.size == 0)
        index_note(folder->index, "%s: passed over, since it is empty", folder->path);
    if (rc == 0 && extent.size > 0 &&
        (rc = npy_load_stream(folder->index, input, &extent, name.data)) == 0)
        ++*folder->loaded;
    if (rc == -EINVAL || rc == -EIO || rc == -EEXIST || rc == -ENOENT || rc == -EISDIR ||
        rc == -EACCES) {
        index_skip(folder->index, name.data, name.size, "%s", npyfs_last_error());
        rc = 0;
    }
    input_release(input);
    text_deinit(&name);
    return rc;
}

static int enter(struct folder *folder, search_fn *search)
{
    if (folder->depth > NAME_MAX_DEPTH)
        return error_set(ENAMETOOLONG, "%s: found more than the limit of %d nested folders",
                         folder->path, NAME_MAX_DEPTH);
    bool known = index_has_read(folder->index, folder->path);
    int rc = folder_scan(folder);
    if (rc != -EACCES)
        return rc < 0 ? rc : search(folder);
    if (!known)
        index_skip(folder->index, folder->relative, strlen(folder->relative), "%s",
                   npyfs_last_error());
    return 0;
}

/* Searches an entry that is a folder, and loads one whose name ends in `suffix` as an array. */
static int load_child(const struct folder *parent, const struct dirent *entry, search_fn *search,
                      const char *suffix)
{
    char *path = NULL, *relative = NULL;
    int rc = path_join(parent->path, entry->d_name, &path);
    if (rc == 0)
        rc = path_join(parent->relative, entry->d_name, &relative);
    if (rc == 0) {
        struct folder child = {.index = parent->index,
                               .path = path,
                               .relative = relative,
                               .depth = parent->depth + 1,
                               .loaded = parent->loaded};
        size_t size = strlen(entry->d_name), suffix_size = strlen(suffix);
        if (folder_may_enter(entry, path)) {
            rc = enter(&child, search);
        } else if (size >= suffix_size && strcmp(entry->d_name + size - suffix_size, suffix) == 0) {
            relative[strlen(relative) - suffix_size + strlen(NAME_SUFFIX)] = '\0';
            rc = load_npy(&child);
        }
        folder_deinit(&child);
    }
    free(path);
    free(relative);
    return rc;
}

static int load_children(const struct folder *folder, search_fn *search, const char *suffix)
{
    int rc = 0;
    for (int i = 0; rc >= 0 && i < folder->count; i++)
        rc = load_child(folder, folder->entries[i], search, suffix);
    return rc;
}

/* sentence-transformers keeps each further module of a model in a folder such as "2_Dense". */
static int load_modules(const struct folder *folder)
{
    if (!folder_find(folder, "modules.json") || !index_allows_additions(folder->index))
        return 0;
    for (int i = 0; i < folder->count; i++) {
        const struct dirent *entry = folder->entries[i];
        if (!matches("+([0-9])_+([!.])", entry->d_name))
            continue;
        int rc = load_child(folder, entry, weights_load_model, NAME_SUFFIX);
        if (is_lack_of_resources(rc))
            return rc;
        if (rc < 0)
            index_warn(folder->index, "the module %s is left out: %s", entry->d_name,
                       npyfs_last_error());
    }
    return 0;
}

static int search_common(const struct folder *folder)
{
    int rc = 0;
    if (folder->depth <= MODEL_DEPTH) {
        rc = weights_load_model(folder);
        if (rc > 0)
            return load_modules(folder);
        if (rc == 0)
            rc = weights_load_common(folder);
    }
    return rc < 0 ? rc : load_children(folder, search_common, NAME_SUFFIX);
}

/* Below the reach of the first search, the common kinds still come before the others. */
static int load_any_kind(const struct folder *folder)
{
    size_t count = index_count(folder->index);
    int rc = weights_load_spread(folder);
    if (rc != 0)
        return rc;
    if (folder->depth > MODEL_DEPTH && (rc = weights_load_model(folder)) == 0)
        rc = weights_load_common(folder);
    return rc < 0 || index_count(folder->index) > count ? rc : weights_load_other(folder);
}

static int search_others(const struct folder *folder)
{
    int rc = folder->depth <= DEEP_MODEL_DEPTH ? load_any_kind(folder) : 0;
    return rc < 0 ? rc : load_children(folder, search_others, NAME_SUFFIX ".gz");
}

/* The first file that looks like weights of any kind, for a folder in which none were loaded. */
static const char *last_resort(const struct folder *top)
{
    return *top->loaded > 0 ? NULL : folder_find(top, "*.@(h5|onnx|msgpack|tflite|bin|gz|tar|npy)");
}

/* The first release had no second search, and showed that one file if it could. */
static int search_again(const struct folder *top)
{
    const char *other = last_resort(top);
    char *path = NULL;
    int rc = other ? path_join(top->path, other, &path) : 0;
    bool shown = path && is_common_store_file(path);
    free(path);
    if (rc < 0)
        return rc;
    if (shown && !index_renames(top->index))
        return weights_load_file(top, other);
    return index_allows_additions(top->index) ? search_others(top) : 0;
}

static int found_nothing(const struct folder *top, bool passed_over)
{
    const char *advice = passed_over                       ? "; give one of the files passed over"
                         : folder_find(top, "config.json") ? "; download the model's weights too"
                                                           : "";
    return error_set(EINVAL,
                     "%s: found a folder with no weights%s, expected an arena, a model or .npy "
                     "files%s",
                     top->path, passed_over ? " that its rules take" : "", advice);
}

static int load_tree(const struct folder *top)
{
    int rc = search_common(top);
    if (rc >= 0 && index_count(top->index) == 0)
        rc = search_again(top);
    /* As a rule this fails, and says what the file is. */
    const char *other = last_resort(top);
    if (rc >= 0 && other)
        rc = weights_load_file(top, other);
    if (rc >= 0)
        rc = note_passed_over(top->index, top->path);
    if (rc < 0)
        return rc;
    return *top->loaded > 0 ? 0 : found_nothing(top, rc > 0);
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
    if (rc == 0 && revision.size == 0 && (rc = folder_scan(&snapshots)) == 0 &&
        snapshots.count != 1)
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

static int load_top(struct index *index, const char *path, bool may_be_cache)
{
    size_t loaded = 0;
    struct folder top = {.index = index, .path = path, .relative = "", .loaded = &loaded};
    int rc = folder_scan(&top);
    if (rc == 0)
        rc = index_set_folder(index, path, is_weights_name);
    if (rc == 0) {
        bool cache = folder_find(&top, "snapshots") && folder_find(&top, "@(refs|blobs)");
        rc = may_be_cache && cache ? load_cache(&top) : load_tree(&top);
    }
    folder_deinit(&top);
    return rc;
}

int load_folder(struct index *index, const char *path)
{
    return load_top(index, path, true);
}
