#include "source/weights.h"

#include "base/grow.h"
#include "base/util.h"
#include "provider/name.h"
#include "source/load.h"
#include "stores/distributed/ranks.h"
#include "stores/shards.h"

#include <stdlib.h>
#include <string.h>

#define LIST_SUFFIX ".index.json"

/* A folder with one of these is a model, and the first of them is all of its weights. */
static const char *const model_files[] = {
    "model.safetensors" LIST_SUFFIX,
    "model.safetensors",
    "diffusion_pytorch_model.safetensors" LIST_SUFFIX,
    "diffusion_pytorch_model.safetensors",
    "adapter_model.safetensors",
    "pytorch_model.bin" LIST_SUFFIX,
    "pytorch_model.bin",
    "diffusion_pytorch_model.bin",
    "adapter_model.bin",
};

static const char *const common_kinds[] = {
    "*.safetensors" LIST_SUFFIX,
    "*.safetensors",
    "*.bin" LIST_SUFFIX,
    "*.@(pt|pth|ckpt|bin)",
    "*.gguf",
    "*.irpa",
    "*.npz",
    NULL,
};

static const char *const other_kinds[] = {
    "*.@(pt|pth|ckpt).tar",
    "*.pt2",
    "*.onnx",
    "*.@(keras|h5|hdf5)",
    "*.@(pkl|pickle|joblib|dill)?(.gz|.z)",
    "*.tar",
    NULL,
};

/* A list of the shards of a variant such as "fp16", in both spellings that diffusers has used. */
#define VARIANT_LIST "*.@(safetensors|bin).@(*.index|index.*).json"

#define PART "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]"
#define PART_SIZE 15

bool is_weights_name(const char *name)
{
    static const char *const endings[] = {
        ".safetensors", ".pt",   ".pth",      ".ckpt",   ".bin",       ".gguf",    ".irpa",
        ".npz",         ".npy",  ".distcp",   ".pt2",    ".onnx",      ".keras",   ".h5",
        ".hdf5",        ".pkl",  ".pickle",   ".joblib", ".dill",      ".msgpack", ".tflite",
        ".ot",          ".ggml", ".pdparams", ".nemo",   ".caffemodel"};
    const char *ending = strrchr(name, '.');
    if (!ending || strcmp(name, "training_args.bin") == 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (strcmp(ending, endings[i]) == 0)
            return true;
    return matches("*.@(pt|pth|ckpt).tar", name) ||
           matches("*.@(npy|pkl|pickle|joblib|dill).@(gz|z)", name);
}

/* `stem` is a further folder for the tensors, unless it is empty. */
static int load_scoped(const struct folder *folder, const char *name, const char *stem)
{
    char *scope = NULL, *path = NULL;
    int rc = path_join(folder->relative, stem, &scope);
    if (rc == 0)
        rc = path_join(folder->path, name, &path);
    if (rc == 0) {
        index_set_scope(folder->index, *scope ? scope : NULL);
        rc = load_found_file(folder->index, path);
        index_set_scope(folder->index, NULL);
        ++*folder->loaded;
    }
    free(path);
    free(scope);
    return rc;
}

int weights_load_file(const struct folder *folder, const char *name)
{
    int rc = load_scoped(folder, name, "");
    return rc < 0 ? rc : 1;
}

/* A file that may be one of a numbered set. */
struct model {
    const char *name;
    /* Where its "-00001-of-00002" begins; 0 if it has none. */
    size_t part_at;
    /* The name without that, and without its extension. */
    char stem[NAME_MAX + 1];
};

static size_t stem_size(const char *name)
{
    if (matches("*.safetensors" LIST_SUFFIX, name))
        return strlen(name) - strlen(".safetensors" LIST_SUFFIX);
    size_t size = (size_t)(strrchr(name, '.') - name);
    if (matches("?*.@(pt.tar|pth.tar|ckpt.tar|+([!.]).gz|+([!.]).z)", name))
        return (size_t)((const char *)memrchr(name, '.', size) - name);
    return size;
}

static void model_init(struct model *model, struct index *index, const char *name)
{
    size_t size = stem_size(name);
    *model = (struct model){.name = name};
    memcpy(model->stem, name, size);
    if (matches("?*" PART ".+([!.])", name)) {
        model->part_at = size - PART_SIZE;
    } else if (matches("?*" PART ".+([!.]).@(safetensors|bin)", name) && index_renames(index)) {
        /* A variant's name follows the numbers, as in "model-00001-of-00002.fp16.safetensors". */
        model->part_at = (size_t)(strrchr(model->stem, '.') - model->stem) - PART_SIZE;
    }
    if (model->part_at) {
        char *part = model->stem + model->part_at;
        memmove(part, part + PART_SIZE, strlen(part + PART_SIZE) + 1);
    }
}

/* Loads all of a set of parts that has no list, so that one that is missing is an error. */
static int load_set(const struct folder *folder, const struct model *model, const char *stem)
{
    const char *numbers = model->name + model->part_at;
    long count = strtol(numbers + strlen("-00001-of-"), NULL, 10);
    /* Some count from 0 to the number after "of", as gpt-oss does. */
    bool from_zero = strtol(numbers + 1, NULL, 10) == 0 && index_allows_additions(folder->index);
    int rc = 0;
    for (long part = from_zero ? 0 : 1; rc == 0 && part <= count; part++) {
        struct text name = {0};
        text_add_format(&name, "%.*s-%05ld%s", (int)model->part_at, model->name, part,
                        numbers + strlen("-00001"));
        rc = name.failed ? text_status(&name) : load_scoped(folder, name.data, stem);
        if (rc == -ENOENT)
            rc = error_set(ENOENT, "%s: its part %s is missing; download or copy it there",
                           folder->path, name.data);
        text_deinit(&name);
    }
    return rc;
}

static bool is_weights(const struct folder *folder, const char *kind, const char *name)
{
    if (!matches(kind, name) || strcmp(name, "training_args.bin") == 0)
        return false;
    /* Lightning gives the folder of a sharded checkpoint a name such as "last.ckpt". */
    if (!matches("*.@(bin|tar)", name))
        return !folder_has_folder(folder, name);
    /* Anything may be called that. */
    char *path;
    bool known = path_join(folder->path, name, &path) < 0 || is_common_store_file(path);
    free(path);
    return known;
}

static bool continues_set(const struct model *models, int count)
{
    for (int i = count - 1; models[count].part_at && i >= 0 && models[i].part_at; i--)
        if (strcmp(models[i].stem, models[count].stem) == 0)
            return true;
    return false;
}

/* One model sits in the folder itself, and several have a scope each. */
static int load_kind(const struct folder *folder, const char *kind)
{
    struct model *models = NULL;
    size_t capacity = 0;
    int count = 0, rc = 0;
    for (int i = 0; rc == 0 && i < folder->count; i++) {
        const char *name = folder->entries[i]->d_name;
        if (is_weights(folder, kind, name) &&
            (rc = grow(&models, &capacity, (size_t)count + 1)) == 0) {
            model_init(&models[count], folder->index, name);
            count += !continues_set(models, count);
        }
    }
    for (int i = 0; rc == 0 && i < count; i++) {
        const char *stem = count > 1 ? models[i].stem : "";
        /* The GGUF reader finds the other parts itself. */
        rc = models[i].part_at && matches("*.@(safetensors|bin)", models[i].name)
                 ? load_set(folder, &models[i], stem)
                 : load_scoped(folder, models[i].name, stem);
    }
    free(models);
    return rc < 0 ? rc : count;
}

static int load_first_kind(const struct folder *folder, const char *const *kinds)
{
    int rc = 0;
    for (; rc == 0 && *kinds; kinds++)
        rc = load_kind(folder, *kinds);
    return rc;
}

/* Whether a list of shards is left over from before the model was saved as one file. */
static int is_stale_list(const struct folder *folder, const char *list, const char *single)
{
    char *path;
    struct input *input = NULL;
    int rc = path_join(folder->path, list, &path);
    if (rc == 0)
        rc = index_open_file(folder->index, path, &input);
    bool stale = rc == 0 && shard_list_is_orphan(folder->index, input);
    if (stale)
        index_warn(folder->index,
                   "%s is passed over for %s: none of the shards that it lists is "
                   "there, so remove it if it is out of date",
                   path, single);
    input_release(input);
    free(path);
    return rc < 0 ? rc : stale;
}

int weights_load_model(const struct folder *folder)
{
    for (size_t i = 0; i < COUNT_OF(model_files); i++) {
        const char *name = model_files[i];
        if (!folder_find(folder, name) || folder_has_folder(folder, name))
            continue;
        /* Each list comes just before the single file that it stands for. */
        bool rivalled = strstr(name, LIST_SUFFIX) && folder_find(folder, model_files[i + 1]);
        int stale = rivalled ? is_stale_list(folder, name, model_files[i + 1]) : 0;
        return stale < 0 ? stale : weights_load_file(folder, model_files[i + (size_t)stale]);
    }
    return 0;
}

static int load_ranks(const struct folder *folder, struct input *first)
{
    const char **names = calloc((size_t)folder->count, sizeof *names);
    if (!names)
        return error_no_memory();
    size_t count = 0;
    for (int i = 0; i < folder->count; i++)
        if (matches(RANK_FILE_PATTERN, folder->entries[i]->d_name))
            names[count++] = folder->entries[i]->d_name;
    index_set_scope(folder->index, *folder->relative ? folder->relative : NULL);
    int rc = rank_files_load(folder->index, first, names, count);
    index_set_scope(folder->index, NULL);
    ++*folder->loaded;
    free(names);
    return rc < 0 ? error_prefix(rc, "%s", folder->path) : 1;
}

/* The first release showed each rank of such a checkpoint as a model of its own. */
static int load_if_ranks(const struct folder *folder)
{
    const char *name = folder_find(folder, RANK_FILE_PATTERN);
    if (!name || folder_find(folder, "*.safetensors" LIST_SUFFIX))
        return 0;
    char *path;
    struct input *first = NULL;
    int rc = path_join(folder->path, name, &path);
    if (rc == 0)
        rc = index_open_file(folder->index, path, &first);
    if (rc == 0 && rank_file_probe(first) && index_renames(folder->index))
        rc = load_ranks(folder, first);
    input_release(first);
    free(path);
    return rc;
}

int weights_load_common(const struct folder *folder)
{
    int rc = load_if_ranks(folder);
    if (rc == 0)
        rc = load_first_kind(folder, common_kinds);
    /* A variant's shards are found by their numbers. With none there, its list says what to get. */
    const char *list = rc == 0 ? folder_find(folder, VARIANT_LIST) : NULL;
    return list && index_renames(folder->index) ? weights_load_file(folder, list) : rc;
}

int weights_load_spread(const struct folder *folder)
{
    if (folder_find(folder, "data.pkl") && folder_find(folder, "data") &&
        folder_find(folder, "@(version|.data)"))
        return error_set(EINVAL,
                         "%s: found a PyTorch checkpoint that was unzipped; give the original "
                         "file, or zip this folder again with \"python3 -m zipfile -c\"",
                         folder->path);
    const char *manifest = folder_find(folder, ".metadata");
    if (!manifest)
        manifest = folder_find(folder, "__+([0-9]).metadata");
    bool has_chunks = folder_find(folder, "*.distcp");
    if (manifest && (has_chunks || folder->depth == 0))
        return weights_load_file(folder, manifest);
    if (has_chunks)
        return error_set(EINVAL,
                         "%s: found a distributed checkpoint whose file .metadata is missing; its "
                         "save has not finished, or a copy left that hidden file out",
                         folder->path);
    return 0;
}

int weights_load_other(const struct folder *folder)
{
    return load_first_kind(folder, other_kinds);
}
