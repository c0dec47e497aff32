/* Plans safetensors: a length, a JSON header, and data with no gaps. */
#include "stores/safetensors.h"
#include "base/bytes.h"
#include "base/util.h"
#include "export/json.h"
#include "export/plan.h"
#include "index/index.h"

#include <string.h>

#define LENGTH_SIZE 8
#define WIDEST_ALIGNMENT 8

static int add_name(struct text *head, const char *name)
{
    if (strcmp(name, SAFETENSORS_METADATA_KEY) == 0)
        return error_set(EINVAL, "%s: safetensors keeps this name for its metadata", name);
    if (!text_add_json_name(head, name))
        return error_set(EINVAL, "%s: safetensors cannot hold a name that is not UTF-8", name);
    return 0;
}

static int add_entry(struct plan *plan, const struct export_job *job, size_t index)
{
    const struct export_item *item = job->items[index];
    struct text *head = &plan->head;
    int rc = add_name(head, export_title(job, index));
    text_add_string(head, ":{\"dtype\":\"");
    text_add_string(head, safetensors_type_name(item->dtype->id));
    text_add_string(head, "\",\"shape\":");
    text_add_json_integers(head, item->shape, item->rank);
    text_add_string(head, ",\"data_offsets\":");
    int64_t start = (int64_t)plan_place(plan, job, index, 1);
    text_add_json_integers(head, (int64_t[]){start, start + (int64_t)item->bytes}, 2);
    text_add_string(head, "},");
    return rc;
}

/* transformers refuses a file whose metadata has no format, and older releases one with none. */
static int add_metadata(struct text *head, const struct export_job *job)
{
    json_t *metadata;
    int rc = metadata_as_strings(job->source, &metadata);
    if (rc < 0)
        return rc;
    bool needed = json_object_size(metadata) > 0 || job->format == EXPORT_MODEL;
    if (needed && !json_object_get(metadata, "format") &&
        json_object_set_new(metadata, "format", json_string("pt")) < 0)
        rc = error_no_memory();
    if (needed) {
        text_add_string(head, "\"" SAFETENSORS_METADATA_KEY "\":");
        text_add_json(head, json_incref(metadata), JSON_COMPACT);
        text_add_string(head, ",");
    }
    json_decref(metadata);
    return rc;
}

static uint64_t alignment_of(const struct dtype *dtype)
{
    return dtype->block_items == 1 ? dtype->block_bytes : 1;
}

int plan_safetensors(struct plan *plan, const struct export_job *job)
{
    struct text *head = &plan->head;
    text_add(head, (char[LENGTH_SIZE]){0}, LENGTH_SIZE);
    text_add_string(head, "{");
    int rc = add_metadata(head, job);
    /* With no padding allowed, only putting the widest types first keeps every tensor aligned. */
    for (uint64_t alignment = WIDEST_ALIGNMENT; alignment > 0; alignment /= 2) {
        for (size_t i = 0; rc == 0 && i < job->count; i++) {
            if (alignment_of(job->items[i]->dtype) == alignment)
                rc = add_entry(plan, job, i);
        }
    }
    if (head->size > LENGTH_SIZE + 1)
        text_truncate(head, head->size - 1); /* That was a comma. */
    text_add_format(head, "}%*s", (int)(WIDEST_ALIGNMENT - 1 - head->size % WIDEST_ALIGNMENT), "");
    if (rc < 0 || head->failed)
        return rc < 0 ? rc : text_status(head);

    size_t length = head->size - LENGTH_SIZE;
    if (length > INDEX_MAX_BYTES)
        return error_set(EFBIG, "the header would take %zu bytes, and safetensors allows %d",
                         length, INDEX_MAX_BYTES);
    store_u64(head->data, length);
    plan->data_start = head->size;
    plan->size = head->size + plan->data_size;
    return 0;
}
