#include "export/plan.h"

#include "base/util.h"

#include <stdlib.h>

int plan_init(struct plan *plan, const struct export_job *job)
{
    *plan = (struct plan){.pieces = calloc(job->count + 1, sizeof *plan->pieces)};
    if (!plan->pieces)
        return error_no_memory();
    planner_fn *planner = job->format == EXPORT_GGUF   ? plan_gguf
                          : job->format == EXPORT_IRPA ? plan_irpa
                                                       : plan_safetensors;
    int rc = planner(plan, job);
    return rc < 0 ? rc : text_status(&plan->head);
}

void plan_deinit(struct plan *plan)
{
    text_deinit(&plan->head);
    free(plan->pieces);
    *plan = (struct plan){0};
}

uint64_t plan_place(struct plan *plan, const struct export_job *job, size_t item,
                    uint64_t alignment)
{
    uint64_t offset = align_up(plan->data_size, alignment);
    plan->pieces[plan->count++] = (struct plan_piece){item, offset};
    plan->data_size = offset + job->items[item]->bytes;
    return offset;
}

struct plan_span plan_locate(const struct plan *plan, const struct export_job *job, uint64_t offset)
{
    if (offset < plan->head.size)
        return (struct plan_span){SPAN_HEAD, 0, offset, plan->head.size - offset};

    /* This finds the first piece that ends after the offset. */
    size_t low = 0;
    for (size_t high = plan->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        const struct plan_piece *piece = &plan->pieces[middle];
        if (plan->data_start + piece->offset + job->items[piece->item]->bytes > offset)
            high = middle;
        else
            low = middle + 1;
    }
    uint64_t start = low < plan->count ? plan->data_start + plan->pieces[low].offset : plan->size;
    if (offset < start)
        return (struct plan_span){SPAN_ZEROS, 0, 0, start - offset};
    size_t item = plan->pieces[low].item;
    return (struct plan_span){SPAN_TENSOR, item, offset - start,
                              job->items[item]->bytes - (offset - start)};
}

static int write_item(const struct export_job *job, size_t item, struct sink *sink)
{
    npyfs_tensor *tensor = NULL;
    int rc = export_load(job, item, &tensor);
    if (rc == 0)
        rc = sink_add_tensor(sink, job->items[item]->name, tensor);
    npyfs_tensor_release(tensor);
    return rc;
}

int write_planned(const struct export_job *job, struct sink *sink)
{
    struct plan plan;
    int rc = plan_init(&plan, job);
    for (uint64_t offset = 0; rc == 0 && offset < plan.size;) {
        struct plan_span span = plan_locate(&plan, job, offset);
        if (span.kind == SPAN_HEAD)
            rc = sink_add_text(sink, &plan.head);
        else if (span.kind == SPAN_ZEROS)
            rc = sink_add_zeros(sink, span.size);
        else
            rc = write_item(job, span.item, sink);
        offset += span.size;
    }
    plan_deinit(&plan);
    return rc;
}
