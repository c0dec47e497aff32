/*
 * Writes a Hugging Face folder. A model's components, such as a pipeline's "unet", are the folders
 * that have a config of their own, and each gets weights of its own.
 */
#include "base/util.h"
#include "compose/config.h"
#include "export/json.h"
#include "export/plan.h"
#include "export/stage.h"
#include "provider/name.h"
#include "stores/gguf.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INDEX_SUFFIX ".safetensors.index.json"

struct component {
    /* The tensors, with titles that begin after the folder. It borrows the items themselves. */
    struct export_job job;
    /* Its folder and the stem of its weights, as in "unet/diffusion_pytorch_model". */
    struct text stem;
    size_t shard_count;
};

typedef int component_fn(void *context, const struct component *component);

/* Returns 1 if the folder has that file, else 0. */
static int load_config(npyfs_provider *files, const char *folder, const char *leaf,
                       struct text *config)
{
    npyfs_tensor *file = NULL;
    int rc = files ? npyfs_provider_load(files, folder, leaf, &file) : -ENOENT;
    if (rc == 0)
        rc = config_read(file, config);
    npyfs_tensor_release(file);
    return rc == -ENOENT ? 0 : rc < 0 ? rc : 1;
}

/* Each library looks for its weights under a name of its own. Gives NULL with no config. */
static int find_stem(npyfs_provider *files, const char *folder, const char **out_stem)
{
    struct text config = {0};
    *out_stem = NULL;
    int rc = load_config(files, folder, "config.json", &config);
    if (rc > 0)
        *out_stem = config_has(&config, "_diffusers_version") ? "diffusion_pytorch_model" : "model";
    else if (rc == 0 && (rc = load_config(files, folder, "adapter_config.json", &config)) > 0)
        *out_stem = "adapter_model";
    text_deinit(&config);
    return rc < 0 ? rc : 0;
}

/* Where the shard that begins with the item `first` ends. A tensor is never split. */
static size_t shard_end(const struct export_job *job, size_t first)
{
    uint64_t bytes = 0;
    for (size_t i = first; i < job->count; i++) {
        bytes += job->items[i]->bytes;
        if (job->shard_size > 0 && bytes > job->shard_size && i > first)
            return i;
    }
    return job->count;
}

/* Visits the component in `folder`, after moving its items there from among the `rest`. */
static int take_component(struct export_job *rest, const char *folder, const char *stem,
                          component_fn *visit, void *context)
{
    struct component component = {.job = *rest};
    struct export_job *own = &component.job;
    own->items = calloc(rest->count + 1, sizeof(struct export_item *));
    if (!own->items)
        return error_no_memory();
    own->title_start = *folder ? strlen(folder) + 1 : 0;
    own->count = own->bytes = 0;
    size_t left = 0;
    for (size_t i = 0; i < rest->count; i++) {
        struct export_item *item = rest->items[i];
        const char *inside = path_within(item->title, folder);
        if (*folder && !(inside && *inside)) {
            rest->items[left++] = item;
            continue;
        }
        own->items[own->count++] = item;
        own->bytes += item->bytes;
    }
    rest->count = left;

    for (size_t i = 0; i < own->count; i = shard_end(own, i))
        component.shard_count++;
    text_add_format(&component.stem, "%s%s%s", folder, *folder ? "/" : "", stem);
    int rc = text_status(&component.stem);
    if (rc == 0 && own->count > 0)
        rc = visit(context, &component);
    text_deinit(&component.stem);
    free(own->items);
    return rc;
}

struct division {
    npyfs_provider *files;
    struct export_job rest;
    component_fn *visit;
    void *context;
};

static int take_folder(void *context, const char *folder)
{
    struct division *division = context;
    const char *stem;
    int rc = find_stem(division->files, folder, &stem);
    if (rc < 0 || (!stem && *folder))
        return rc;
    return take_component(&division->rest, folder, stem ? stem : "model", division->visit,
                          division->context);
}

static int visit_components(const struct export_job *job, npyfs_provider *files,
                            component_fn *visit, void *context)
{
    if (job->count == 0)
        return 0;
    struct division division = {files, *job, visit, context};
    size_t size = job->count * sizeof(struct export_item *);
    if (!(division.rest.items = malloc(size)))
        return error_no_memory();
    memcpy(division.rest.items, job->items, size);
    int rc = files ? npyfs_provider_scopes(files, take_folder, &division) : 0;
    if (rc == 0)
        rc = take_folder(&division, "");
    free(division.rest.items);
    return rc;
}

struct output {
    const struct export_job *job;
    npyfs_provider *files;
    int folder_fd;
    struct sink *sink;
};

static int write_text(const struct output *output, const char *path, const struct text *text)
{
    int rc = stage_begin(output->folder_fd, path, output->sink);
    if (rc == 0)
        rc = sink_add_text(output->sink, text);
    return stage_end(rc, path, output->sink);
}

static void add_to_index(struct text *index, const struct export_job *shard, const char *path)
{
    for (size_t i = 0; i < shard->count; i++) {
        text_add_string(index, "\n    ");
        text_add_json_name(index, export_title(shard, i));
        text_add_format(index, ": \"%s\",", path_leaf(path));
    }
}

static int write_shard(const struct output *output, const struct export_job *shard,
                       const struct text *path)
{
    int rc =
        path->failed ? text_status(path) : stage_begin(output->folder_fd, path->data, output->sink);
    if (rc == 0)
        rc = write_planned(shard, output->sink);
    return stage_end(rc, path->data, output->sink);
}

static int write_weights(void *context, const struct component *component)
{
    const struct output *output = context;
    const struct export_job *job = &component->job;
    struct text path = {0}, index = {0};
    text_add_string(&index, "{\n  \"metadata\": {\n    \"total_size\": ");
    text_add_json(&index, json_integer((json_int_t)job->bytes), 0);
    text_add_string(&index, "\n  },\n  \"weight_map\": {");

    int rc = 0;
    for (size_t first = 0, number = 1; rc == 0 && first < job->count; number++) {
        struct export_job shard = *job;
        shard.items += first;
        shard.count = shard_end(job, first) - first;
        first += shard.count;
        text_truncate(&path, 0);
        text_add_string(&path, component->stem.data);
        if (component->shard_count > 1)
            text_add_format(&path, "-%05zu-of-%05zu", number, component->shard_count);
        text_add_string(&path, ".safetensors");
        rc = write_shard(output, &shard, &path);
        if (rc == 0)
            add_to_index(&index, &shard, path.data);
    }
    if (rc == 0 && component->shard_count > 1) {
        text_truncate(&index, index.size - 1); /* That was a comma. */
        text_add_string(&index, "\n  }\n}\n");
        text_truncate(&path, component->stem.size);
        text_add_string(&path, INDEX_SUFFIX);
        rc = path.failed ? text_status(&path) : write_text(output, path.data, &index);
    }
    text_deinit(&index);
    text_deinit(&path);
    return rc;
}

/* transformers loads a model in the type that its config names. */
static int write_retyped_config(const struct output *output, const char *name, npyfs_tensor *file)
{
    struct text config = {0};
    char type[32];
    snprintf(type, sizeof type, "\"%s\"", output->job->dtype->name);
    int rc = config_read(file, &config);
    if (rc == 0) {
        config_replace(&config, "dtype", type);
        config_replace(&config, "torch_dtype", type);
        rc = write_text(output, name, &config);
    }
    text_deinit(&config);
    return rc;
}

static int write_copy(const struct output *output, const char *name, npyfs_tensor *file)
{
    int rc = stage_begin(output->folder_fd, name, output->sink);
    if (rc == 0)
        rc = sink_add_tensor(output->sink, name, file);
    return stage_end(rc, name, output->sink);
}

static int write_companion(void *context, const char *name)
{
    const struct output *output = context;
    const struct dtype *dtype = output->job->dtype;
    if (strcmp(path_leaf(name), GGUF_COMPANION) == 0)
        return 0;
    npyfs_tensor *file = NULL;
    int rc = npyfs_provider_load(output->files, NULL, name, &file);
    /* Models cannot compute in the floats of one byte, so those are not named in a config. */
    bool retyped = dtype && dtype->block_bytes > 1 && strcmp(path_leaf(name), "config.json") == 0;
    if (rc == 0)
        rc = retyped ? write_retyped_config(output, name, file) : write_copy(output, name, file);
    npyfs_tensor_release(file);
    return rc;
}

static int fill(const struct export_job *job, int folder_fd, struct sink *sink)
{
    struct output output = {job, NULL, folder_fd, sink};
    int rc = provider_aspect(job->source, ASPECT_COMPANIONS, &output.files);
    if (output.files)
        rc = npyfs_provider_list(output.files, NULL, write_companion, &output);
    if (rc == 0 && sink->offset == 0)
        export_notice(job, "the source has no config.json or other files of a model, so only the "
                           "weights are written");
    if (rc == 0)
        rc = visit_components(job, output.files, write_weights, &output);
    npyfs_provider_release(output.files);
    return rc;
}

/* Whether a file holds weights that a loader could prefer to the component's new ones. */
static bool is_rival(const struct component *component, const char *leaf)
{
    const char *stem = path_leaf(component->stem.data);
    if (strncmp(leaf, stem, strlen(stem)) != 0)
        return false;
    const char *rest = leaf + strlen(stem);
    if (strcmp(rest, ".safetensors") == 0)
        return component->shard_count > 1;
    if (strcmp(rest, INDEX_SUFFIX) == 0)
        return component->shard_count == 1;
    return fnmatch("-+([0-9])-of-+([0-9]).safetensors", rest, FNM_EXTMATCH) == 0 &&
           (component->shard_count == 1 ||
            strtoul(strrchr(rest, '-') + 1, NULL, 10) != component->shard_count);
}

static int refuse_rivals(void *context, const struct component *component)
{
    struct text path = {0};
    text_add_format(&path, "%s/%.*s", (const char *)context,
                    (int)path_parent_size(component->stem.data), component->stem.data);
    int rc = text_status(&path);
    DIR *folder = rc == 0 ? opendir(path.data) : NULL;
    for (struct dirent *entry; folder && rc == 0 && (entry = readdir(folder));) {
        if (is_rival(component, entry->d_name))
            rc = error_set(EEXIST,
                           "found %s, which could be loaded in place of the new weights; remove "
                           "the old weights, or export to another folder",
                           entry->d_name);
    }
    if (folder)
        closedir(folder);
    text_deinit(&path);
    return rc;
}

int write_model(const struct export_job *job, const char *path)
{
    npyfs_provider *files;
    int rc = provider_aspect(job->source, ASPECT_COMPANIONS, &files);
    if (rc == 0)
        rc = visit_components(job, files, refuse_rivals, (void *)path);
    npyfs_provider_release(files);
    return rc < 0 ? rc : stage_run(job, path, fill);
}
