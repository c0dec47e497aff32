/* Writes IREE's parameter archives: a header, entries, their names and types, and the data. */
#include "stores/irpa.h"
#include "base/util.h"
#include "export/json.h"
#include "export/writer.h"
#include "provider/name.h"

#include <stdlib.h>
#include <string.h>

/* Both of IREE's Python readers know this prefix; only one of them knows the other. */
static void add_blob(struct text *strings, const struct layout *layout)
{
    const char *type = irpa_type_name(layout->dtype->id);
    if (!type)
        return;
    text_add_format(strings,
                    IRPA_BLOB_TURBINE "{\"type\":\"Tensor\",\"dtype\":\"%s\",\"shape\":", type);
    text_add_json_shape(strings, layout);
    text_add_string(strings, "}");
}

/* Fills one entry, behind all that `strings` and the first `*storage_size` bytes of data hold. */
static int plan_entry(const struct export_job *job, size_t index, struct text *strings,
                      uint64_t *storage_size, struct irpa_data_entry *out_entry)
{
    npyfs_tensor *tensor = NULL;
    int rc = export_load(job, index, &tensor);
    if (rc < 0)
        return rc;

    size_t name = strings->size;
    name_to_bytes(job->names[index], strings);
    size_t blob = strings->size;
    add_blob(strings, &tensor->layout);
    *out_entry = (struct irpa_data_entry){
        .entry.entry_size = sizeof *out_entry,
        .entry.type = IRPA_ENTRY_DATA,
        .entry.name = {name, blob - name},
        .entry.blob = {blob, strings->size - blob},
        .entry.minimum_alignment = IRPA_DATA_ALIGNMENT,
        .data = {align_up(*storage_size, IRPA_DATA_ALIGNMENT), tensor->layout.bytes},
    };
    *storage_size = out_entry->data.offset + out_entry->data.size;
    npyfs_tensor_release(tensor);
    return text_status(strings);
}

static int write_index(const struct irpa_data_entry *entries, size_t count,
                       const struct text *strings, uint64_t storage_size, struct sink *sink)
{
    struct irpa_header header = {.header_size = sizeof header, .entry_count = count};
    memcpy(header.magic, IRPA_MAGIC, sizeof header.magic);
    uint64_t stride = align_up(sizeof *entries, IRPA_ENTRY_ALIGNMENT);
    header.entries =
        (struct irpa_range){align_up(sizeof header, IRPA_ENTRY_ALIGNMENT), count * stride};
    header.metadata =
        (struct irpa_range){header.entries.offset + header.entries.size, strings->size};
    header.storage = (struct irpa_range){
        align_up(header.metadata.offset + strings->size, IRPA_DATA_ALIGNMENT), storage_size};

    int rc = sink_add(sink, &header, sizeof header);
    for (size_t i = 0; rc == 0 && i < count; i++) {
        rc = sink_align(sink, IRPA_ENTRY_ALIGNMENT);
        if (rc == 0)
            rc = sink_add(sink, &entries[i], sizeof *entries);
    }
    if (rc == 0)
        rc = sink_align(sink, IRPA_ENTRY_ALIGNMENT);
    return rc < 0 ? rc : sink_add_text(sink, strings);
}

int write_irpa(const struct export_job *job, struct sink *sink)
{
    struct irpa_data_entry *entries = calloc(job->count + 1, sizeof *entries);
    struct text strings = {0};
    uint64_t storage_size = 0;
    int rc = entries ? 0 : error_no_memory();
    if (rc == 0)
        rc = text_add_metadata(&strings, job->source, IRPA_FILE_METADATA, IRPA_FILE_METADATA_SIZE,
                               '\0');
    for (size_t i = 0; rc == 0 && i < job->count; i++)
        rc = plan_entry(job, i, &strings, &storage_size, &entries[i]);
    if (rc == 0)
        rc = write_index(entries, job->count, &strings, storage_size, sink);
    text_deinit(&strings);
    free(entries);

    for (size_t i = 0; rc == 0 && i < job->count; i++) {
        rc = sink_align(sink, IRPA_DATA_ALIGNMENT);
        if (rc == 0)
            rc = export_add_data(job, i, sink);
    }
    return rc < 0 ? rc : sink_align(sink, IRPA_FILE_ALIGNMENT);
}
