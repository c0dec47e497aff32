/* model.safetensors, model.irpa and model.gguf: all that is below a folder, as one file. */
#include "view/kind.h"

#include "base/util.h"
#include "export/plan.h"
#include "provider/name.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* A smaller tensor is copied out of an arena, which costs less than keeping it leased. */
#define LEAST_POINTED_BYTES (256 * KIB)

struct model {
    struct view view;
    struct export_job job;
    struct plan plan;
    /* The name of the folder, which the titles of the tensors leave out. */
    struct text scope;
    struct text notices;

    pthread_mutex_t lock;
    /* For each item, its tensor if replies have pointed into that. These stay until the end. */
    npyfs_tensor **pointed;
    /* The tensor that was read last. One that is inflated would start again at each load. */
    npyfs_tensor *latest;
    size_t latest_item;
};

static bool format_of(const char *path, enum export_format *out_format)
{
    const char *leaf = path_leaf(path);
    *out_format = strcmp(leaf, "model.irpa") == 0   ? EXPORT_IRPA
                  : strcmp(leaf, "model.gguf") == 0 ? EXPORT_GGUF
                                                    : EXPORT_SAFETENSORS;
    return *out_format != EXPORT_SAFETENSORS || strcmp(leaf, "model.safetensors") == 0;
}

static void keep_notice(void *notices, const char *message)
{
    text_add_format(notices, "%s\n", message);
}

static int add_named(struct model *model, const char *name, const struct layout *layout)
{
    const char *title = path_within(name, model->scope.data);
    return export_add(&model->job, name, title && *title ? title : name, layout);
}

/* The arrays of a file of several are the tensors NAME/0, NAME/1 and so on. */
static int add_arrays(struct model *model, struct text *name, uint64_t count)
{
    size_t size = name->size;
    int rc = 0;
    for (uint64_t i = 0; rc == 0 && i < count; i++) {
        npyfs_tensor *tensor = NULL;
        text_truncate(name, size);
        text_add_format(name, "/%" PRIu64, i);
        rc = name->failed ? text_status(name)
                          : npyfs_provider_load(model->job.source, NULL, name->data, &tensor);
        if (tensor)
            rc = add_named(model, name->data, &tensor->layout);
        npyfs_tensor_release(tensor);
    }
    return rc;
}

static int add_file(void *context, const char *path, const char *kept, const struct entry *entry,
                    const struct layout *layout)
{
    struct model *model = context;
    if (entry->folder || !path_is_tensor(path))
        return 0;
    struct text name = {0};
    int rc = name_restore(path, kept, &name);
    if (rc == 0)
        rc = layout ? add_named(model, name.data, layout)
                    : add_arrays(model, &name, entry->array_count);
    text_deinit(&name);
    return rc;
}

/* A folder's name is what the names of its tensors begin with. */
static int name_folder(const char *folder, struct text *scope)
{
    struct text file = {0};
    text_add_format(&file, "%s%s0" NAME_SUFFIX, folder, *folder ? "/" : "");
    int rc = file.failed ? text_status(&file) : name_from_path(file.data, scope);
    text_truncate(scope, *folder && rc == 0 ? scope->size - strlen("/0") : 0);
    text_deinit(&file);
    return rc;
}

/* -ENOENT unless the folder has this view. */
static int check_folder(const struct model *model, npyfs_provider *provider, const char *folder)
{
    struct entry entry;
    int rc = provider_stat(provider, folder, &entry);
    if (rc < 0)
        return rc;
    rc = entry.folder;
    if (rc && model->job.format == EXPORT_GGUF)
        rc = export_source_is_gguf(provider, model->scope.data);
    return rc == 0 ? error_set(ENOENT, "there is no such view in %s", folder) : rc < 0 ? rc : 0;
}

static void destroy_model(struct view *view)
{
    struct model *model = CONTAINER_OF(view, struct model, view);
    for (size_t i = 0; model->pointed && i < model->job.count; i++)
        npyfs_tensor_release(model->pointed[i]);
    free(model->pointed);
    npyfs_tensor_release(model->latest);
    pthread_mutex_destroy(&model->lock);
    plan_deinit(&model->plan);
    export_job_deinit(&model->job);
    npyfs_provider_release(model->job.source);
    text_deinit(&model->notices);
    text_deinit(&model->scope);
    free(model);
}

/* Plans the view at `path`. Unless it is to be `read`, nothing is frozen and no job is asked. */
static int plan_model(struct model *model, npyfs_provider *provider, const char *path, bool read)
{
    char *folder = strndup(path, path_parent_size(path));
    int rc = folder ? name_folder(folder, &model->scope) : error_no_memory();
    model->job.scope = model->scope.data;
    if (rc == 0)
        rc = check_folder(model, provider, folder);
    if (rc == 0 && read)
        rc = provider_freeze_part(provider, (const char *[]){folder}, 1, &model->job.source);
    else if (rc == 0)
        model->job.source = npyfs_provider_retain(provider);
    if (rc == 0)
        rc = provider_describe(model->job.source, folder, add_file, model);
    free(folder);
    if (rc == 0 && read)
        rc = export_check_titles(&model->job);
    return rc < 0 ? rc : plan_init(&model->plan, &model->job);
}

static int model_new(npyfs_provider *provider, const char *path, enum npy_view form, bool read,
                     struct model **out_model)
{
    enum export_format format;
    if (!format_of(path, &format))
        return -ENOENT;
    struct model *model = calloc(1, sizeof *model);
    if (!model)
        return error_no_memory();
    model->job.format = format;
    model->job.raw = form == NPY_RAW;
    model->job.notice = read ? keep_notice : NULL;
    model->job.notice_context = &model->notices;
    pthread_mutex_init(&model->lock, NULL);
    int rc = plan_model(model, provider, path, read);
    if (rc == 0 && read && !(model->pointed = calloc(model->job.count + 1, sizeof(npyfs_tensor *))))
        rc = error_no_memory();
    if (rc != 0)
        destroy_model(&model->view);
    else
        *out_model = model;
    return rc;
}

static int obtain(struct model *model, size_t item, npyfs_tensor **out_tensor)
{
    pthread_mutex_lock(&model->lock);
    npyfs_tensor *known =
        model->latest && model->latest_item == item ? model->latest : model->pointed[item];
    *out_tensor = known ? npyfs_tensor_retain(known) : NULL;
    pthread_mutex_unlock(&model->lock);
    int rc = known ? 0 : export_load(&model->job, item, out_tensor);
    if (known || rc != 0)
        return rc;

    pthread_mutex_lock(&model->lock);
    npyfs_tensor *before = model->latest;
    model->latest = npyfs_tensor_retain(*out_tensor);
    model->latest_item = item;
    pthread_mutex_unlock(&model->lock);
    npyfs_tensor_release(before);
    return 0;
}

static int read_item(struct model *model, struct plan_span span, void *buffer)
{
    npyfs_tensor *tensor;
    int rc = obtain(model, span.item, &tensor);
    if (rc == 0 && (rc = npyfs_tensor_read(tensor, span.offset, buffer, span.size)) < 0)
        error_record_prefix("cannot read %s", model->job.items[span.item]->name);
    npyfs_tensor_release(tensor);
    return rc;
}

static struct plan_span span_at(const struct model *model, uint64_t offset, size_t size)
{
    struct plan_span span = plan_locate(&model->plan, &model->job, offset);
    span.size = min_u64(span.size, size);
    return span;
}

static ssize_t read_model(struct view *view, uint64_t offset, void *buffer, size_t size)
{
    struct model *model = CONTAINER_OF(view, struct model, view);
    int rc = 0;
    for (size_t done = 0; rc == 0 && done < size;) {
        struct plan_span span = span_at(model, offset + done, size - done);
        char *to = (char *)buffer + done;
        if (span.kind == SPAN_HEAD)
            memcpy(to, model->plan.head.data + span.offset, span.size);
        else if (span.kind == SPAN_ZEROS)
            memset(to, 0, span.size);
        else
            rc = read_item(model, span, to);
        done += span.size;
    }
    return rc < 0 ? rc : (ssize_t)size;
}

/* The item's memory, which then lasts as long as the view; NULL if it has to be read instead. */
static const char *point_at(struct model *model, size_t item)
{
    npyfs_tensor *tensor;
    if (model->job.items[item]->bytes < LEAST_POINTED_BYTES || obtain(model, item, &tensor) != 0)
        return NULL;
    const char *memory = NULL;
    if (tensor_memory(tensor)) {
        pthread_mutex_lock(&model->lock);
        if (!model->pointed[item])
            model->pointed[item] = npyfs_tensor_retain(tensor);
        memory = tensor_memory(model->pointed[item]);
        pthread_mutex_unlock(&model->lock);
    }
    npyfs_tensor_release(tensor);
    return memory;
}

static size_t locate_in_model(struct view *view, uint64_t offset, size_t size,
                              const void **out_memory)
{
    struct model *model = CONTAINER_OF(view, struct model, view);
    struct plan_span span = span_at(model, offset, size);
    const char *memory = span.kind == SPAN_TENSOR ? point_at(model, span.item) : NULL;
    *out_memory = memory ? memory + span.offset : NULL;
    return span.size;
}

static int open_model(npyfs_provider *provider, const char *path, enum npy_view form,
                      struct view **out_view)
{
    static const struct view_ops ops = {read_model, locate_in_model, destroy_model};
    struct model *model;
    int rc = model_new(provider, path, form, true, &model);
    if (rc != 0)
        return rc;
    view_init(&model->view, &ops, model->plan.size);
    model->view.notice = model->notices.data;
    *out_view = &model->view;
    return 0;
}

/* A folder that the format cannot hold has an empty file, so that the open can give the reason. */
static int stat_model(npyfs_provider *provider, const char *path, enum npy_view form,
                      struct entry *entry)
{
    struct model *model;
    int rc = model_new(provider, path, form, false, &model);
    if (rc != 0)
        return rc == -EINVAL || rc == -EFBIG ? 0 : rc;
    entry->size[form] = model->plan.size;
    destroy_model(&model->view);
    return 0;
}

const struct folder_view_kind view_model = {stat_model, open_model};
