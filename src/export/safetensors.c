/* Writes safetensors: a length, a JSON header, and data with no gaps. */
#include "stores/safetensors.h"
#include "base/bytes.h"
#include "base/util.h"
#include "export/json.h"
#include "export/writer.h"
#include "index/index.h"
#include "provider/name.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define WIDEST_ALIGNMENT 8

static int add_name(struct text *header, const char *name)
{
    if (strcmp(name, SAFETENSORS_METADATA_KEY) == 0)
        return error_set(EINVAL, "%s: safetensors keeps this name for its metadata", name);

    struct text bytes = {0};
    text_add(&bytes, "", 0);
    name_to_bytes(name, &bytes);
    int rc = text_status(&bytes);
    if (rc == 0 && !is_utf8(bytes.data, bytes.size))
        rc = error_set(EINVAL, "%s: safetensors cannot hold a name that is not UTF-8", name);
    if (rc == 0)
        text_add_json(header, json_stringn(bytes.data, bytes.size), 0);
    text_deinit(&bytes);
    return rc;
}

static int add_entry(const struct export_job *job, size_t index, uint64_t *offset,
                     struct text *header)
{
    npyfs_tensor *tensor = NULL;
    int rc = export_load(job, index, &tensor);
    if (rc == 0)
        rc = add_name(header, job->names[index]);
    if (rc == 0) {
        const struct layout *layout = &tensor->layout;
        text_add_format(header,
                        ":{\"dtype\":\"%s\",\"shape\":", safetensors_type_name(layout->dtype->id));
        text_add_json_shape(header, layout);
        text_add_format(header, ",\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]},", *offset,
                        *offset + layout->bytes);
        *offset += layout->bytes;
    }
    npyfs_tensor_release(tensor);
    return rc;
}

static int write_header(const struct export_job *job, const size_t *order, struct sink *sink)
{
    struct text header = {0};
    text_add_string(&header, "{");
    static const char key[] = "\"" SAFETENSORS_METADATA_KEY "\":";
    int rc = text_add_metadata(&header, job->source, key, sizeof key - 1, ',');
    uint64_t offset = 0;
    for (size_t i = 0; rc == 0 && i < job->count; i++)
        rc = add_entry(job, order[i], &offset, &header);
    if (header.size > 1)
        text_truncate(&header, header.size - 1); /* the last comma */
    text_add_format(&header, "}%*s", (int)(WIDEST_ALIGNMENT - 1 - header.size % WIDEST_ALIGNMENT),
                    "");

    uint8_t length[8];
    store_u64(length, header.size);
    if (rc == 0 && header.size > INDEX_MAX_BYTES)
        rc = error_set(EFBIG, "the header would take %zu bytes, and safetensors allows %d",
                       header.size, INDEX_MAX_BYTES);
    if (rc == 0)
        rc = sink_add(sink, length, sizeof length);
    if (rc == 0)
        rc = sink_add_text(sink, &header);
    text_deinit(&header);
    return rc;
}

/* With no padding allowed, only putting the widest types first keeps every tensor aligned. */
static int order_by_alignment(const struct export_job *job, size_t *order)
{
    uint8_t *alignments = malloc(job->count + 1);
    int rc = alignments ? 0 : error_no_memory();
    for (size_t i = 0; rc == 0 && i < job->count; i++) {
        npyfs_tensor *tensor = NULL;
        rc = export_load(job, i, &tensor);
        if (rc == 0) {
            const struct dtype *dtype = tensor->layout.dtype;
            alignments[i] = dtype->block_items == 1 ? (uint8_t)dtype->block_bytes : 1;
        }
        npyfs_tensor_release(tensor);
    }
    for (unsigned alignment = WIDEST_ALIGNMENT; rc == 0 && alignment > 0; alignment /= 2) {
        for (size_t i = 0; i < job->count; i++) {
            if (alignments[i] == alignment)
                *order++ = i;
        }
    }
    free(alignments);
    return rc;
}

int write_safetensors(const struct export_job *job, struct sink *sink)
{
    size_t *order = calloc(job->count + 1, sizeof *order);
    int rc = order ? order_by_alignment(job, order) : error_no_memory();
    if (rc == 0)
        rc = write_header(job, order, sink);
    for (size_t i = 0; rc == 0 && i < job->count; i++)
        rc = export_add_data(job, order[i], sink);
    free(order);
    return rc;
}
