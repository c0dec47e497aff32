#include "base/util.h"
#include "stores/damage.h"
#include "stores/gguf.h"

#include <string.h>

bool gguf_expect(struct gguf_cursor *cursor, uint64_t count, uint64_t item_size)
{
    uint64_t size;
    if (cursor->status < 0)
        return false;
    if (!checked_mul(count, item_size, &size) || !range_fits(cursor->at, size, INDEX_MAX_BYTES))
        cursor->status = error_index_too_long();
    else if (cursor->at + size > cursor->input->size)
        cursor->status = error_cut_short(cursor->input, cursor->at + size);
    return cursor->status == 0;
}

void gguf_skip(struct gguf_cursor *cursor, uint64_t count, uint64_t item_size)
{
    if (gguf_expect(cursor, count, item_size))
        cursor->at += count * item_size;
}

/* The next `size` bytes, at most a buffer's worth; NULL after a failure. */
static const uint8_t *take(struct gguf_cursor *cursor, size_t size)
{
    if (!gguf_expect(cursor, 1, size))
        return NULL;
    if (cursor->at < cursor->buffer_offset ||
        !range_fits(cursor->at - cursor->buffer_offset, size, cursor->buffer_size)) {
        cursor->buffer_offset = cursor->at;
        cursor->buffer_size = min_u64(sizeof cursor->buffer, cursor->input->size - cursor->at);
        cursor->status = input_read(cursor->input, cursor->at, cursor->buffer, cursor->buffer_size);
        if (cursor->status < 0)
            return NULL;
    }
    const uint8_t *bytes = cursor->buffer + (cursor->at - cursor->buffer_offset);
    cursor->at += size;
    return bytes;
}

uint64_t gguf_take_integer(struct gguf_cursor *cursor, size_t size)
{
    const uint8_t *bytes = take(cursor, size);
    uint64_t value = 0;
    for (size_t i = 0; bytes && i < size; i++)
        value = value << 8 | bytes[cursor->big_endian ? i : size - 1 - i];
    return value;
}

void gguf_take_string(struct gguf_cursor *cursor, struct text *string)
{
    text_truncate(string, 0);
    uint64_t left = gguf_take_integer(cursor, 8);
    while (gguf_expect(cursor, left, 1)) {
        size_t size = min_u64(left, sizeof cursor->buffer);
        const uint8_t *bytes = take(cursor, size);
        if (!bytes)
            break;
        text_add(string, bytes, size);
        cursor->status = text_status(string);
        left -= size;
        if (left == 0)
            break;
    }
}
