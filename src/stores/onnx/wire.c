#include "stores/onnx/wire.h"

#include "stores/damage.h"

#include <string.h>

#define VARINT_MAX_SIZE 10

/* Bytes within the file, at most a buffer's worth; NULL after a failure. */
static const uint8_t *look(struct wire *wire, uint64_t at, size_t size)
{
    bool buffered =
        at >= wire->buffer_offset && range_fits(at - wire->buffer_offset, size, wire->buffer_size);
    if (wire->status == 0 && !buffered) {
        wire->buffer_offset = at;
        wire->buffer_size = min_u64(sizeof wire->buffer, wire->input->size - at);
        wire->status = input_read(wire->input, at, wire->buffer, wire->buffer_size);
    }
    return wire->status == 0 ? wire->buffer + (at - wire->buffer_offset) : NULL;
}

/* Fails because `size` more bytes were to come than `rest` has. */
static bool overrun(struct wire *wire, struct wire_range rest, uint64_t size)
{
    if (wire->status == 0 && rest.end == wire->input->size && size <= INT64_MAX)
        wire->status = error_cut_short(wire->input, rest.at + size);
    else if (wire->status == 0)
        wire->status = error_set(
            EIO, "damaged: found a field at byte %" PRIu64 " that passes the end of its message",
            rest.at);
    return false;
}

bool wire_varint(struct wire *wire, struct wire_range *list, uint64_t *out_value)
{
    size_t room = min_u64(range_size(*list), VARINT_MAX_SIZE);
    const uint8_t *bytes = room > 0 ? look(wire, list->at, room) : NULL;
    *out_value = 0;
    for (size_t i = 0; bytes && i < room; i++) {
        *out_value |= (uint64_t)(bytes[i] & 127) << 7 * i;
        if (bytes[i] < 128) {
            list->at += i + 1;
            return true;
        }
    }
    if (bytes && room == VARINT_MAX_SIZE)
        wire->status =
            error_set(EIO, "damaged: found an endless number at byte %" PRIu64, list->at);
    return bytes && overrun(wire, *list, room + 1);
}

bool wire_next(struct wire *wire, struct wire_range *message, struct wire_field *out_field)
{
    uint64_t tag, start = message->at;
    if (!wire_varint(wire, message, &tag))
        return false;
    enum wire_type type = (enum wire_type)(tag & 7);
    *out_field = (struct wire_field){.number = tag >> 3, .type = type, .bytes.at = message->at};
    bool has_varint = type == WIRE_VARINT || type == WIRE_BYTES;
    uint64_t size = type == WIRE_FIXED64 ? 8 : type == WIRE_FIXED32 ? 4 : 0;
    if (out_field->number == 0 || (!has_varint && size == 0)) {
        wire->status = error_set(EIO, "damaged: found no field at byte %" PRIu64, start);
        return false;
    }
    if (has_varint && !wire_varint(wire, message, &out_field->value))
        return overrun(wire, *message, 1);
    if (type == WIRE_BYTES) {
        out_field->bytes.at = message->at;
        size = out_field->value;
    }
    if (size > range_size(*message))
        return overrun(wire, *message, size);
    out_field->bytes.end = message->at += size;
    return true;
}

void wire_copy(struct wire *wire, struct wire_range bytes, void *out)
{
    size_t size = range_size(bytes);
    const uint8_t *buffered = size <= sizeof wire->buffer ? look(wire, bytes.at, size) : NULL;
    if (buffered)
        memcpy(out, buffered, size);
    else if (wire->status == 0)
        wire->status = input_read(wire->input, bytes.at, out, size);
}

void wire_string(struct wire *wire, struct wire_range bytes, struct text *string)
{
    if (wire->status == 0 && range_size(bytes) > WIRE_MAX_STRING)
        wire->status =
            error_set(EFBIG, "found a name longer than the limit of %d bytes", WIRE_MAX_STRING);
    text_add(string, "", 0);
    for (size_t size; wire->status == 0 && bytes.at < bytes.end; bytes.at += size) {
        size = min_u64(range_size(bytes), sizeof wire->buffer);
        const uint8_t *piece = look(wire, bytes.at, size);
        if (piece)
            text_add(string, piece, size);
    }
    if (wire->status == 0)
        wire->status = text_status(string);
}

bool wire_equals(struct wire *wire, struct wire_range bytes, const char *expected)
{
    size_t size = strlen(expected);
    const uint8_t *found = range_size(bytes) == size ? look(wire, bytes.at, size) : NULL;
    return found && memcmp(found, expected, size) == 0;
}
