/* Plans IREE's parameter archives: a header, entries, their names and types, and the data. */
#include "stores/irpa.h"
#include "base/util.h"
#include "export/json.h"
#include "export/plan.h"
#include "provider/name.h"

#include <string.h>

/* Both of IREE's Python readers know this prefix; only one of them knows the other. */
static void add_blob(struct text *strings, const struct export_item *item)
{
    const char *type = irpa_type_name(item->dtype->id);
    if (!type)
        return;
    text_add_format(strings,
                    IRPA_BLOB_TURBINE "{\"type\":\"Tensor\",\"dtype\":\"%s\",\"shape\":", type);
    text_add_json_integers(strings, item->shape, item->rank);
    text_add_string(strings, "}");
}

/* Adds a structure, and the padding that lets an entry follow it. */
static void add_padded(struct text *head, const void *bytes, size_t size)
{
    static const char zeros[IRPA_ENTRY_ALIGNMENT];
    text_add(head, bytes, size);
    text_add(head, zeros, align_up(size, IRPA_ENTRY_ALIGNMENT) - size);
}

static void add_entry(struct plan *plan, const struct export_job *job, size_t index,
                      struct text *strings)
{
    size_t name = strings->size;
    name_to_bytes(export_title(job, index), strings);
    size_t blob = strings->size;
    add_blob(strings, job->items[index]);
    struct irpa_data_entry entry = {
        .entry.entry_size = sizeof entry,
        .entry.type = IRPA_ENTRY_DATA,
        .entry.name = {name, blob - name},
        .entry.blob = {blob, strings->size - blob},
        .entry.minimum_alignment = IRPA_DATA_ALIGNMENT,
        .data = {plan_place(plan, job, index, IRPA_DATA_ALIGNMENT), job->items[index]->bytes},
    };
    add_padded(&plan->head, &entry, sizeof entry);
}

static int add_metadata(struct text *strings, npyfs_provider *source)
{
    json_t *metadata;
    int rc = metadata_as_strings(source, &metadata);
    if (json_object_size(metadata) > 0) {
        text_add(strings, IRPA_FILE_METADATA, IRPA_FILE_METADATA_SIZE);
        text_add_json(strings, json_incref(metadata), JSON_COMPACT);
        text_add(strings, "", 1);
    }
    json_decref(metadata);
    return rc;
}

int plan_irpa(struct plan *plan, const struct export_job *job)
{
    struct text *head = &plan->head, strings = {0};
    struct irpa_header header = {.header_size = sizeof header, .entry_count = job->count};
    memcpy(header.magic, IRPA_MAGIC, sizeof header.magic);
    add_padded(head, &header, sizeof header);
    uint64_t entries_start = head->size;
    int rc = add_metadata(&strings, job->source);
    for (size_t i = 0; i < job->count; i++)
        add_entry(plan, job, i, &strings);

    header.entries = (struct irpa_range){entries_start, head->size - entries_start};
    header.metadata = (struct irpa_range){head->size, strings.size};
    text_add(head, strings.data, strings.size);
    head->failed |= strings.failed;
    text_deinit(&strings);
    plan->data_start = align_up(head->size, IRPA_DATA_ALIGNMENT);
    plan->size = align_up(plan->data_start + plan->data_size, IRPA_FILE_ALIGNMENT);
    header.storage = (struct irpa_range){plan->data_start, plan->data_size};
    if (!head->failed)
        memcpy(head->data, &header, sizeof header);
    return rc;
}
