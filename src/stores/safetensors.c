/* safetensors: the header's length in eight bytes, a JSON header, and data that its ranges tile. */
#include "stores/safetensors.h"

#include "base/bytes.h"
#include "base/grow.h"
#include "base/table.h"
#include "base/text.h"
#include "base/util.h"
#include "stores/damage.h"
#include "stores/format.h"
#include "stores/json.h"

#include <stdlib.h>

#define PREFIX_SIZE 8

/* A tensor's member of the header. They are gathered first because the last of one name counts. */
struct record {
    struct table_link link;
    uint64_t begin, end;
    /* Places in the header's pools, which its limit keeps small. */
    uint32_t name, name_size, shape, rank;
    enum dtype_id type; /* DTYPE_OTHER if unknown; its spelling then follows the name */
    bool too_long;      /* it is empty, and has a dimension that no array can have */
    bool repeated;      /* a later record has the name */
};

struct header {
    struct index *index;
    json_t *metadata;
    struct record *records;
    size_t count, capacity;
    struct text names;
    int64_t *dimensions;
    size_t dimension_count, dimension_capacity;
};

static const char *name_of(const struct header *header, const struct record *record)
{
    return header->names.data + record->name;
}

static int read_metadata(struct header *header, struct walk *walk)
{
    if (walk_peek(walk) != 'n')
        return walk_object(walk, add_string_member, header->metadata);
    json_t *null;
    return walk_value(walk, &null);
}

static int read_offsets(const json_t *offsets, struct record *record)
{
    const json_t *begin = json_array_get(offsets, 0), *end = json_array_get(offsets, 1);
    if (json_array_size(offsets) != 2 || !json_is_integer(begin) || !json_is_integer(end) ||
        json_integer_value(begin) < 0 || json_integer_value(end) < json_integer_value(begin))
        return error_set(EINVAL,
                         "found bad data_offsets, expected two integers in order from 0 up");
    record->begin = (uint64_t)json_integer_value(begin);
    record->end = (uint64_t)json_integer_value(end);
    return 0;
}

/* The format's library opens a file with such a shape. The walk gives a huge number as a string. */
static bool is_empty_but_too_long(const json_t *shape)
{
    bool empty = false, huge = false;
    for (size_t i = 0; i < json_array_size(shape); i++) {
        const json_t *length = json_array_get(shape, i);
        empty |= json_is_integer(length) && json_integer_value(length) == 0;
        huge |= json_string_length(length) >= strlen("9223372036854775808");
    }
    return empty && huge;
}

static int read_record(struct header *header, const char *name, size_t name_size,
                       const json_t *value)
{
    const json_t *type = json_object_get(value, "dtype");
    if (!json_is_string(type))
        return error_set(EINVAL, "found no dtype, expected dtype, shape and data_offsets");
    if (grow(&header->records, &header->capacity, header->count + 1) < 0 ||
        grow(&header->dimensions, &header->dimension_capacity,
             header->dimension_count + NPYFS_MAX_RANK) < 0)
        return error_no_memory();

    size_t rank = 0;
    const json_t *shape = json_object_get(value, "shape");
    bool too_long = is_empty_but_too_long(shape);
    int rc =
        too_long ? 0 : shape_from_json(shape, header->dimensions + header->dimension_count, &rank);
    if (rc < 0)
        return rc;
    struct record *record = &header->records[header->count++];
    *record = (struct record){
        .name = (uint32_t)header->names.size,
        .name_size = (uint32_t)name_size,
        .shape = (uint32_t)header->dimension_count,
        .rank = (uint32_t)rank,
        .too_long = too_long,
        .type = type_from_json(type, safetensors_type_name),
    };
    header->dimension_count += rank;
    text_add(&header->names, name, name_size + 1);
    if (record->type == DTYPE_OTHER)
        text_add(&header->names, json_string_value(type), json_string_length(type) + 1);
    rc = text_status(&header->names);
    return rc < 0 ? rc : read_offsets(json_object_get(value, "data_offsets"), record);
}

static int read_member(void *context, struct walk *walk, const char *key, size_t key_size)
{
    struct header *header = context;
    if (key_size == strlen(SAFETENSORS_METADATA_KEY) && !strcmp(key, SAFETENSORS_METADATA_KEY)) {
        int rc = read_metadata(header, walk);
        return rc < 0 ? error_prefix(rc, SAFETENSORS_METADATA_KEY) : 0;
    }
    if (header->count == INDEX_MAX_TENSORS)
        return error_too_many_tensors();

    json_t *value;
    int rc = walk_value(walk, &value);
    if (rc == 0)
        rc = read_record(header, key, key_size, value);
    json_decref(value);
    return rc < 0 ? error_prefix(rc, "tensor %s", key) : 0;
}

static bool has_name(const struct header *header, const struct table *seen, uint64_t hash,
                     const struct record *record)
{
    for (struct table_link *link = table_find(seen, hash); link; link = table_find_next(link)) {
        const struct record *other = CONTAINER_OF(link, struct record, link);
        if (other->name_size == record->name_size &&
            memcmp(name_of(header, other), name_of(header, record), record->name_size) == 0)
            return true;
    }
    return false;
}

/* Keeps the last record of each name, as the format's own library does. */
static int drop_repeats(struct header *header)
{
    struct table seen = {0};
    int rc = 0;
    for (size_t i = header->count; rc == 0 && i-- > 0;) {
        struct record *record = &header->records[i];
        uint64_t hash = table_hash(name_of(header, record), record->name_size);
        record->repeated = has_name(header, &seen, hash, record);
        if (!record->repeated)
            rc = table_insert(&seen, &record->link, hash);
    }
    table_deinit(&seen);

    size_t kept = 0;
    for (size_t i = 0; rc == 0 && i < header->count; i++) {
        const struct record *record = &header->records[i];
        if (record->repeated)
            index_skip(header->index, name_of(header, record), record->name_size,
                       "a later entry of the header has the same name");
        else
            header->records[kept++] = *record;
    }
    header->count = kept;
    return rc;
}

static int compare_ranges(const void *left, const void *right)
{
    const struct record *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    if (a->end != b->end)
        return a->end < b->end ? -1 : 1;
    return (a->name > b->name) - (a->name < b->name);
}

/* Sorts the records, and checks that they cover the data with no gap or overlap. */
static int check_tiling(struct header *header, const struct input *input, uint64_t data_offset)
{
    if (header->count > 0)
        qsort(header->records, header->count, sizeof *header->records, compare_ranges);
    uint64_t end = 0;
    for (size_t i = 0; i < header->count; i++) {
        const struct record *record = &header->records[i];
        if (record->begin != end)
            return error_set(
                EINVAL, "tensor %s: found %s: its data begins at %" PRIu64 ", expected %" PRIu64,
                name_of(header, record), record->begin < end ? "an overlap" : "a gap",
                record->begin, end);
        end = record->end;
    }
    if (data_offset + end > input->size)
        return error_cut_short(input, data_offset + end);
    if (data_offset + end < input->size)
        index_warn(header->index,
                   "%s: found %" PRIu64 " trailing bytes, expected none after the tensors",
                   input->path, input->size - data_offset - end);
    return 0;
}

static int visit_record(const struct header *header, const struct record *record,
                        struct index_item item, safetensors_item_fn *visit, void *context)
{
    const char *name = name_of(header, record);
    if (record->type == DTYPE_OTHER) {
        index_skip(header->index, name, record->name_size, "found the unknown dtype %s",
                   name + record->name_size + 1);
        return 0;
    }
    if (record->too_long) {
        index_skip(header->index, name, record->name_size, "found a dimension of 2^63 or more");
        return 0;
    }

    struct layout layout;
    int rc = layout_init(&layout, dtype_of(record->type), record->rank,
                         header->dimensions + record->shape, false);
    if (rc == 0 && layout.bytes != record->end - record->begin)
        rc = error_set(EINVAL, "found %" PRIu64 " bytes, expected %" PRIu64 " for %s",
                       record->end - record->begin, layout.bytes, layout_describe(&layout).text);
    if (rc < 0)
        return error_prefix(rc, "tensor %s", name);
    item.name = name;
    item.name_size = record->name_size;
    item.layout = &layout;
    item.offset += record->begin;
    return visit(context, &item);
}

static int read_header_size(const struct input *input, uint64_t start, uint64_t *out_size)
{
    int rc = input_read(input, start, out_size, PREFIX_SIZE);
    if (rc < 0)
        return rc;
    if (*out_size > INDEX_MAX_BYTES)
        return error_index_too_long();
    uint64_t end = start + PREFIX_SIZE + *out_size;
    return end > input->size ? error_cut_short(input, end) : 0;
}

static int scan(struct header *header, struct input *input, uint64_t start, shard_filter_fn *filter,
                void *filter_context, safetensors_item_fn *visit, void *context)
{
    uint64_t header_size;
    int rc = read_header_size(input, start, &header_size);
    if (rc < 0)
        return rc;
    struct index_item item = {.input = input, .offset = start + PREFIX_SIZE + header_size};
    rc = walk_file(input, start + PREFIX_SIZE, header_size, read_member, header);
    if (rc == 0)
        rc = drop_repeats(header);
    if (rc == 0)
        rc = check_tiling(header, input, item.offset);
    for (size_t i = 0; rc == 0 && i < header->count; i++) {
        const struct record *record = &header->records[i];
        if (!filter || filter(filter_context, name_of(header, record), record->name_size))
            rc = visit_record(header, record, item, visit, context);
    }
    free(header->records);
    free(header->dimensions);
    text_deinit(&header->names);
    return rc;
}

int safetensors_scan(struct index *index, struct input *input, uint64_t start, json_t *metadata,
                     safetensors_item_fn *visit, void *context)
{
    struct header header = {.index = index,
                            .metadata = metadata ? json_incref(metadata) : json_object()};
    int rc = header.metadata ? scan(&header, input, start, NULL, NULL, visit, context)
                             : error_no_memory();
    json_decref(header.metadata);
    return rc;
}

static int add_item(void *index, const struct index_item *item)
{
    return index_add(index, item);
}

int safetensors_load(struct index *index, struct input *input, shard_filter_fn *filter,
                     void *context)
{
    struct header header = {.index = index, .metadata = index_metadata(index)};
    return scan(&header, input, 0, filter, context, add_item, index);
}

static int load(struct index *index, struct input *input)
{
    return safetensors_load(index, input, NULL, NULL);
}

/*
 * There is no magic number. A length has NULs at its top, which text has not, and what follows is
 * the start of an object with no NUL in it, where the binary formats have a count.
 */
static bool probe(const uint8_t *head, size_t size)
{
    if (size <= PREFIX_SIZE || load_u64(head) < 2 || load_u64(head) >> 48 != 0)
        return false;
    const uint8_t *text = head + PREFIX_SIZE;
    size = min_u64(size - PREFIX_SIZE, load_u64(head));

    size_t at = space_size(text, size);
    if (at < size && text[at++] != '{')
        return false;
    at += space_size(text + at, size - at);
    return at == size || text[at] == '}' ? load_u64(head) <= INDEX_MAX_BYTES
                                         : text[at] == '"' && !memchr(text, 0, min_u64(size, 8));
}

const struct format format_safetensors = {.name = "safetensors", .probe = probe, .load = load};
