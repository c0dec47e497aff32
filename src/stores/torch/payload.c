/*
 * The index keeps a copy of bytes that the pickle's reader brought into memory. Those that it
 * skipped are read from the file, as they are or through a decoder.
 */
#include "stores/torch/payload.h"

#include "base/util.h"
#include "stores/zip/array.h"

#include <inttypes.h>
#include <string.h>

enum keeping {
    KEPT_IN_INDEX,
    KEPT_AS_BYTES,
    KEPT_AS_TEXT,
};

/* The start of an item's extra bytes. The strides follow, if any, and then what the index keeps. */
struct payload {
    enum keeping keeping;
    uint32_t stride_count;
    struct extent stream;
    uint64_t offset, size;
};

/* Protocol 2 has no bytes, so Python 3 writes them as the call encode(text, 'latin1'). */
static bool is_encoded(struct value data)
{
    return value_is_call(data, "_codecs", "encode");
}

static struct value stored_bytes(struct value data)
{
    if (value_is_call(data, "__builtin__", "bytes") && value_argument(data, 0).kind == VALUE_ABSENT)
        return (struct value){.kind = VALUE_BYTES, .bytes = ""};
    struct value bytes = is_encoded(data) ? value_argument(data, 0) : data;
    return bytes.kind == VALUE_STRING || bytes.kind == VALUE_BYTES || bytes.kind == VALUE_BLOB
               ? bytes
               : (struct value){0};
}

bool payload_probe(struct value data)
{
    return data.kind != VALUE_STRING && stored_bytes(data).kind != VALUE_ABSENT;
}

/* Turns UTF-8 into the bytes that its characters stand for, piece by piece. */
struct decoder {
    uint8_t *out;
    uint64_t left;
    uint8_t lead; /* the first byte of a character whose second is still to come; or 0 */
};

static bool decode(struct decoder *decoder, const uint8_t *text, size_t size)
{
    for (const uint8_t *byte = text; byte < text + size; byte++) {
        if (!decoder->lead && (*byte == 0xc2 || *byte == 0xc3)) {
            decoder->lead = *byte;
            continue;
        }
        if (decoder->left-- == 0 || (decoder->lead ? *byte >> 6 != 2 : *byte >= 0x80))
            return false;
        *decoder->out++ =
            decoder->lead ? (uint8_t)((unsigned)decoder->lead << 6 | (*byte & 0x3fu)) : *byte;
        decoder->lead = 0;
    }
    return true;
}

static bool is_done(const struct decoder *decoder)
{
    return decoder->left == 0 && !decoder->lead;
}

bool payload_decode(struct value data, uint8_t *out, size_t size)
{
    struct value stored = stored_bytes(data);
    if (stored.kind != VALUE_STRING && stored.kind != VALUE_BYTES)
        return false;
    if (!is_encoded(data))
        return stored.size == size && memcpy(out, stored.bytes, size);
    struct decoder decoder = {.out = out, .left = size};
    return decode(&decoder, (const uint8_t *)stored.bytes, stored.size) && is_done(&decoder);
}

/* Where a character begins in such text cannot be told without reading all before it. */
static int decode_file(struct input *input, const struct payload *payload, npyfs_tensor *tensor)
{
    struct decoder decoder = {.out = tensor->data, .left = tensor->layout.bytes};
    struct member member;
    member_init(&member, input, &payload->stream);
    bool sound = true;
    int rc = 0;
    for (uint64_t done = 0, size; rc == 0 && sound && done < payload->size; done += size) {
        uint8_t text[16 * KIB];
        size = min_u64(payload->size - done, sizeof text);
        rc = member_read(&member, payload->offset + done, text, size);
        sound = rc < 0 || decode(&decoder, text, size);
    }
    member_deinit(&member);
    if (rc == 0 && !(sound && is_done(&decoder)))
        return error_set(EIO, "damaged: the text at byte %" PRIu64 " is not the bytes of %s",
                         payload->offset, layout_describe(&tensor->layout).text);
    return rc;
}

static int open_dense(const struct index_item *item, const struct payload *payload,
                      const void *kept, npyfs_tensor **out_tensor)
{
    if (payload->keeping == KEPT_AS_BYTES)
        return array_in_stream(item->layout, item->input, &payload->stream, payload->offset,
                               out_tensor);
    int rc = tensor_new(item->layout, out_tensor);
    if (rc < 0)
        return rc;
    (*out_tensor)->flags &= ~NPYFS_TENSOR_WRITABLE;
    if (payload->keeping == KEPT_AS_TEXT)
        return decode_file(item->input, payload, *out_tensor);
    memcpy((*out_tensor)->data, kept, item->layout->bytes);
    return 0;
}

static int open_payload(const struct index_item *item, npyfs_tensor **out_tensor)
{
    const struct payload *payload = item->extra;
    const int64_t *strides = (const void *)(payload + 1);
    npyfs_tensor *dense = NULL;
    int rc = open_dense(item, payload, strides + payload->stride_count, &dense);
    if (rc == 0 && payload->stride_count > 0)
        rc = tensor_restride(item->layout, dense, 0, strides, out_tensor);
    else if (rc == 0)
        *out_tensor = npyfs_tensor_retain(dense);
    npyfs_tensor_release(dense);
    return rc;
}

static int lacks_bytes(const struct layout *layout)
{
    return error_set(ENOTSUP, "found a NumPy array without the %" PRIu64 " bytes of %s",
                     layout->bytes, layout_describe(layout).text);
}

/* Adds as many bytes as the layout has, for payload_decode() to overwrite. */
static int keep_in_index(struct value data, struct found *found)
{
    struct value stored = stored_bytes(data);
    size_t size = found->layout.bytes, at = found->extra.size;
    if (stored.kind == VALUE_ABSENT || stored.size < size)
        return lacks_bytes(&found->layout);
    text_add(&found->extra, stored.bytes, size);
    int rc = text_status(&found->extra);
    if (rc == 0 && !payload_decode(data, (uint8_t *)found->extra.data + at, size))
        return lacks_bytes(&found->layout);
    return rc;
}

int payload_describe(const struct storage_set *storages, struct value data, const int64_t *strides,
                     struct found *found)
{
    const struct layout *layout = &found->layout;
    struct value stored = stored_bytes(data);
    struct payload payload = {.stride_count = strides ? (uint32_t)layout->rank : 0};
    if (stored.kind == VALUE_BLOB) {
        payload.keeping = is_encoded(data) ? KEPT_AS_TEXT : KEPT_AS_BYTES;
        payload.stream = storages->stream->extent;
        payload.offset = value_blob_offset(stored);
        payload.size = value_blob_size(stored);
        if (is_encoded(data) ? payload.size < layout->bytes : payload.size != layout->bytes)
            return lacks_bytes(layout);
    }
    found->open = open_payload;
    text_add(&found->extra, &payload, sizeof payload);
    if (strides)
        text_add(&found->extra, strides, layout->rank * sizeof *strides);
    return stored.kind == VALUE_BLOB ? text_status(&found->extra) : keep_in_index(data, found);
}
