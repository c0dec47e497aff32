/*
 * Plans GGUF. The keys are copied from the source's own file, since the metadata that a provider
 * gives has lost their types and the long arrays of a vocabulary.
 */
#include "stores/gguf.h"
#include "base/util.h"
#include "export/plan.h"
#include "provider/name.h"

/* Gives the source's file as a tensor of bytes, or NULL if the source is no GGUF. */
static int open_original(npyfs_provider *source, const char *scope, npyfs_tensor **out_file)
{
    *out_file = NULL;
    npyfs_provider *companions;
    int rc = provider_aspect(source, ASPECT_COMPANIONS, &companions);
    if (companions)
        rc = npyfs_provider_load(companions, scope, GGUF_COMPANION, out_file);
    npyfs_provider_release(companions);
    return rc == -ENOENT ? 0 : rc;
}

int export_source_is_gguf(npyfs_provider *source, const char *scope)
{
    npyfs_tensor *file;
    int rc = open_original(source, scope, &file);
    npyfs_tensor_release(file);
    return rc < 0 ? rc : file != NULL;
}

static void add_record(struct plan *plan, const struct export_job *job, size_t index,
                       uint64_t alignment)
{
    const struct export_item *item = job->items[index];
    struct text name = {0}, *head = &plan->head;
    name_to_bytes(export_title(job, index), &name);
    gguf_put_string(head, &name);
    text_deinit(&name);
    gguf_put_integer(head, item->rank, 4);
    for (size_t axis = item->rank; axis-- > 0;)
        gguf_put_integer(head, (uint64_t)item->shape[axis], 8);
    gguf_put_integer(head, (uint64_t)gguf_type_number(item->dtype->id), 4);
    gguf_put_integer(head, plan_place(plan, job, index, alignment), 8);
}

/* Nothing here quantizes, so an edit makes such a tensor several times as large. */
static int notice_unquantized(const struct export_job *job)
{
    npyfs_provider *unedited;
    int rc = provider_aspect(job->source, ASPECT_UNEDITED, &unedited);
    for (size_t i = 0; unedited && !job->dtype && i < job->count; i++) {
        const struct export_item *item = job->items[i];
        npyfs_tensor *before = NULL;
        if (item->dtype->block_items == 1 &&
            npyfs_provider_load(unedited, NULL, item->name, &before) == 0 &&
            before->layout.dtype->block_items > 1)
            export_notice(job, "%s was edited, and is written as %s in place of %s", item->name,
                          item->dtype->name, before->layout.dtype->name);
        npyfs_tensor_release(before);
    }
    npyfs_provider_release(unedited);
    return rc;
}

int plan_gguf(struct plan *plan, const struct export_job *job)
{
    npyfs_tensor *original;
    int rc = open_original(job->source, job->scope, &original);
    if (rc < 0)
        return rc;
    if (!original)
        return error_set(EINVAL, "cannot write GGUF from this source: its keys and vocabulary "
                                 "have to come from a source that is one GGUF model");
    uint64_t alignment = 0;
    rc = gguf_copy_start(original->input, job->count, &plan->head, &alignment);
    npyfs_tensor_release(original);
    if (rc < 0)
        return rc;

    for (size_t i = 0; i < job->count; i++)
        add_record(plan, job, i, alignment);
    /* ggml pads the last tensor like the others. */
    plan->data_start = align_up(plan->head.size, alignment);
    plan->size = plan->data_start + align_up(plan->data_size, alignment);
    return job->notice ? notice_unquantized(job) : 0;
}
