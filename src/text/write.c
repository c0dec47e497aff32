#include "text/write.h"

#include "base/util.h"
#include "stats/values.h"
#include "text/spell.h"

#include <stdlib.h>
#include <string.h>

#define MAX_PIECE_ITEMS 16384
#define MAX_PIECE_BYTES (128 * KIB)

int text_writer_init(struct text_writer *writer, npyfs_tensor *tensor, char separator)
{
    *writer = (struct text_writer){.separator = separator};
    const struct dtype *stored = tensor->layout.dtype;
    if (stored->id != DTYPE_OTHER && value_kind_of(stored) == VALUE_OTHER)
        return error_set(EINVAL, "found %s, which has no decoder, expected values to print",
                         layout_describe(&tensor->layout).text);
    int rc = values_open_native(tensor, false, &writer->values);
    if (rc != 0)
        return rc;
    const struct layout *layout = &writer->values->layout;
    rc = fields_init(&writer->fields, layout->dtype);
    writer->items_per_line = fields_items_per_line(&writer->fields, layout);
    uint64_t weight = max_u64(layout->dtype->block_bytes, max_u64(writer->fields.count, 1));
    writer->items_per_piece = max_u64(min_u64(MAX_PIECE_ITEMS, MAX_PIECE_BYTES / weight), 1);
    writer->piece_count = (max_u64(layout->items, 1) - 1) / writer->items_per_piece + 1;
    return rc;
}

void text_writer_deinit(struct text_writer *writer)
{
    npyfs_tensor_release(writer->values);
    fields_deinit(&writer->fields);
    *writer = (struct text_writer){0};
}

static void add_header(const struct text_writer *writer, struct text *text)
{
    for (size_t i = 0; i < writer->fields.count; i++) {
        const char *name = fields_name(&writer->fields, i);
        text_add_string(text, i > 0 ? "," : "");
        spell_string(text, name, strlen(name), ',');
    }
    text_add_string(text, "\n");
}

/* `column` is the place of the first item in its line. */
static void add_numbers(const struct text_writer *writer, const uint8_t *items, size_t count,
                        uint64_t column, struct text *text)
{
    const struct dtype *dtype = writer->values->layout.dtype;
    char batch[8 * KIB], *at = batch;
    for (size_t i = 0; i < count; i++) {
        at = spell_number(at, dtype->id, items + i * dtype->block_bytes);
        column = column + 1 < writer->items_per_line ? column + 1 : 0;
        *at++ = (char)(column > 0 ? writer->separator : '\n');
        if (i + 1 == count || batch + sizeof batch - at <= SPELL_NUMBER_ROOM) {
            text_add(text, batch, (size_t)(at - batch));
            at = batch;
        }
    }
}

static void add_others(const struct text_writer *writer, const uint8_t *items, size_t count,
                       uint64_t column, struct text *text)
{
    const struct fields *fields = &writer->fields;
    for (size_t i = 0; i < count; i++, items += writer->values->layout.dtype->block_bytes) {
        for (size_t j = 0; j < fields->count; j++) {
            text_add(text, &writer->separator, j > 0);
            spell_value(text, fields->items[j].dtype, items + fields->items[j].offset,
                        writer->separator);
        }
        column = column + 1 < writer->items_per_line ? column + 1 : 0;
        text_add(text, column > 0 ? &writer->separator : "\n", 1);
    }
}

int text_writer_add_piece(const struct text_writer *writer, uint64_t piece, struct text *text)
{
    const struct layout *layout = &writer->values->layout;
    if (piece == 0 && writer->fields.record && writer->separator == ',')
        add_header(writer, text);
    uint64_t first = piece * writer->items_per_piece, item_size = layout->dtype->block_bytes;
    size_t count = min_u64(writer->items_per_piece, layout->items - first);
    if (count == 0)
        return text_status(text);

    uint8_t *items = malloc(count * item_size + 1);
    if (!items)
        return error_no_memory();
    int rc = npyfs_tensor_read(writer->values, first * item_size, items, count * item_size);
    if (rc == 0 && spell_is_number(layout->dtype))
        add_numbers(writer, items, count, first % writer->items_per_line, text);
    else if (rc == 0)
        add_others(writer, items, count, first % writer->items_per_line, text);
    free(items);
    return rc < 0 ? rc : text_status(text);
}
