/* IREE's parameter archives: a chain of headers, each with entries, their strings and their data.
 */
#include "stores/irpa.h"

#include "base/util.h"
#include "stores/damage.h"
#include "stores/format.h"
#include "stores/json.h"
#include "tensor/tensor.h"

#include <stdlib.h>
#include <string.h>

union any_entry {
    struct irpa_entry common;
    struct irpa_splat_entry splat;
    struct irpa_data_entry data;
    struct irpa_external_entry external;
};

struct archive {
    struct index *index;
    struct input *input;
    /* Ranges may overlap, so both what is read and what entries refer to are held to the limit. */
    uint64_t bytes_read, bytes_used;

    /* The header in hand, with its segments' offsets made absolute. */
    struct irpa_header header;
    char *entries, *metadata;
};

struct pattern {
    uint8_t bytes[16];
    uint8_t size;
};

struct splat_tensor {
    npyfs_tensor tensor;
    struct pattern pattern;
};

static int read_splat(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    const struct pattern *pattern = &CONTAINER_OF(tensor, struct splat_tensor, tensor)->pattern;
    uint8_t *bytes = buffer;
    size_t done = 0;
    for (; done < size && done < pattern->size; done++)
        bytes[done] = pattern->bytes[(offset + done) % pattern->size];
    for (; done < size; done *= 2)
        memcpy(bytes + done, bytes, min_u64(done, size - done));
    return 0;
}

static void destroy_splat(npyfs_tensor *tensor)
{
    free(CONTAINER_OF(tensor, struct splat_tensor, tensor));
}

static int open_splat(const struct index_item *item, npyfs_tensor **out_tensor)
{
    static const struct tensor_ops ops = {.read = read_splat, .destroy = destroy_splat};
    struct splat_tensor *self = malloc(sizeof *self);
    if (!self)
        return error_no_memory();
    tensor_init(&self->tensor, &ops, item->layout);
    self->pattern = *(const struct pattern *)item->extra;
    *out_tensor = &self->tensor;
    return 0;
}

static int charge(uint64_t *total, uint64_t size)
{
    if (!range_fits(*total, size, INDEX_MAX_BYTES))
        return error_index_too_long();
    *total += size;
    return 0;
}

static int check_range(struct irpa_range range, uint64_t segment_size, const char *what)
{
    if (range_fits(range.offset, range.size, segment_size))
        return 0;
    return error_set(EINVAL,
                     "found %s of %" PRIu64 " bytes at %" PRIu64 ", expected it within %" PRIu64,
                     what, range.size, range.offset, segment_size);
}

/* A name, blob or path. It ends in no NUL. */
static int find_string(struct archive *archive, struct irpa_range range, const char *what,
                       const char **out_string)
{
    int rc = check_range(range, archive->header.metadata.size, what);
    if (rc < 0)
        return rc;
    *out_string = archive->metadata + range.offset;
    return charge(&archive->bytes_used, range.size);
}

static size_t blob_prefix_size(const char *blob, size_t size)
{
    static const char *const prefixes[] = {IRPA_BLOB_RUNTIME, IRPA_BLOB_TURBINE};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (size >= strlen(prefixes[i]) && memcmp(blob, prefixes[i], strlen(prefixes[i])) == 0)
            return strlen(prefixes[i]);
    return 0;
}

static bool describes(const json_t *tensor, uint64_t data_size, struct layout *layout)
{
    enum dtype_id id = type_from_json(json_object_get(tensor, "dtype"), irpa_type_name);
    int64_t shape[NPYFS_MAX_RANK];
    size_t rank;
    return is_json_string(json_object_get(tensor, "type"), "Tensor") && id != DTYPE_OTHER &&
           shape_from_json(json_object_get(tensor, "shape"), shape, &rank) == 0 &&
           layout_init(layout, dtype_of(id), rank, shape, false) == 0 && layout->bytes == data_size;
}

/* A blob may be anything. Unless it describes exactly the entry's bytes, they show as bytes. */
static int find_layout(struct archive *archive, struct irpa_range range, uint64_t data_size,
                       struct layout *layout)
{
    const char *blob;
    int rc = find_string(archive, range, "a blob", &blob);
    if (rc < 0)
        return rc;
    size_t prefix_size = blob_prefix_size(blob, range.size);
    if (prefix_size > 0 && range.size <= WALK_MAX_VALUE) {
        errno = 0;
        json_t *tensor = json_loadb(blob + prefix_size, range.size - prefix_size, 0, NULL);
        if (!tensor && errno == ENOMEM)
            return error_no_memory();
        bool typed = describes(tensor, data_size, layout);
        json_decref(tensor);
        if (typed)
            return 0;
    }
    return layout_init(layout, dtype_of(DTYPE_UINT8), 1, (int64_t[]){(int64_t)data_size}, false);
}

/* Adds `data_size` bytes that `item` locates. Of two with one name the first counts, as in IREE. */
static int add_item(struct archive *archive, const struct irpa_entry *entry, uint64_t data_size,
                    struct index_item item)
{
    struct layout layout;
    item.layout = &layout;
    int rc = find_layout(archive, entry->blob, data_size, &layout);
    if (rc == 0)
        rc = index_add(archive->index, &item);
    if (rc != -EEXIST)
        return rc;
    index_skip(archive->index, item.name, item.name_size, "an earlier entry has the same name");
    return 0;
}

static int add_splat(struct archive *archive, const union any_entry *any, struct index_item item)
{
    const struct irpa_splat_entry *entry = &any->splat;
    struct pattern pattern = {.size = entry->pattern_size};
    if (pattern.size == 0 || sizeof pattern.bytes % pattern.size != 0)
        return error_set(EINVAL, "found a pattern of %d bytes, expected 1, 2, 4, 8 or 16",
                         pattern.size);
    memcpy(pattern.bytes, entry->pattern, sizeof pattern.bytes);
    item.open = open_splat;
    item.extra = &pattern;
    item.extra_size = sizeof pattern;
    return add_item(archive, &entry->entry, entry->size, item);
}

/* -EIO unless the file holds `range`, which is relative to `base`. */
static int check_in_file(const struct input *input, uint64_t base, struct irpa_range range)
{
    uint64_t end;
    if (!checked_add(base, range.offset, &end) || !checked_add(end, range.size, &end))
        return error_set(EIO, "found %" PRIu64 " bytes at %" PRIu64 ", expected them in the file",
                         range.size, range.offset);
    return end > input->size ? error_cut_short(input, end) : 0;
}

static int add_data(struct archive *archive, const union any_entry *any, struct index_item item)
{
    struct irpa_range data = any->data.data;
    int rc = check_range(data, archive->header.storage.size, "data");
    item.offset = archive->header.storage.offset + data.offset;
    return rc < 0 ? rc : add_item(archive, &any->common, data.size, item);
}

static int add_external(struct archive *archive, const union any_entry *any, struct index_item item)
{
    const struct irpa_external_entry *entry = &any->external;
    const char *bytes;
    int rc = find_string(archive, entry->path, "a path", &bytes);
    if (rc < 0)
        return rc;
    if (memchr(bytes, 0, entry->path.size))
        return error_set(EINVAL, "found a NUL in the path of its file");
    char *path = strndup(bytes, entry->path.size);
    if (!path)
        return error_no_memory();

    rc = index_open_sibling(archive->index, archive->input, path, &item.input);
    if (rc == 0) {
        item.offset = entry->data.offset;
        rc = check_in_file(item.input, 0, entry->data);
        rc = rc < 0 ? error_prefix(rc, "%s", path)
                    : add_item(archive, &entry->entry, entry->data.size, item);
        input_release(item.input);
    }
    free(path);
    return rc;
}

static const struct {
    size_t size;
    int (*add)(struct archive *archive, const union any_entry *entry, struct index_item item);
} entry_types[] = {
    [IRPA_ENTRY_SPLAT] = {sizeof(struct irpa_splat_entry), add_splat},
    [IRPA_ENTRY_DATA] = {sizeof(struct irpa_data_entry), add_data},
    [IRPA_ENTRY_EXTERNAL] = {sizeof(struct irpa_external_entry), add_external},
};

static int add_entry(struct archive *archive, const union any_entry *entry)
{
    uint32_t type = entry->common.type;
    if (type == IRPA_ENTRY_ERASED)
        return 0;
    struct index_item item = {.name_size = entry->common.name.size, .input = archive->input};
    int rc = find_string(archive, entry->common.name, "a name", &item.name);
    if (rc < 0)
        return rc;

    if (type >= COUNT_OF(entry_types))
        index_skip(archive->index, item.name, item.name_size,
                   "found the unknown entry type %" PRIu32, type);
    else if (entry->common.entry_size < entry_types[type].size)
        rc = error_set(EINVAL, "found an entry of %" PRIu64 " bytes, expected at least %zu",
                       entry->common.entry_size, entry_types[type].size);
    else
        rc = entry_types[type].add(archive, entry, item);
    return rc < 0 ? error_prefix(rc, "entry %.*s", shown_size(item.name_size), item.name) : 0;
}

static int add_entries(struct archive *archive)
{
    uint64_t size = archive->header.entries.size, at = 0;
    for (uint64_t i = 0; i < archive->header.entry_count; i++) {
        union any_entry entry;
        memset(&entry, 0, sizeof entry);
        if (at < size)
            memcpy(&entry, archive->entries + at, min_u64(sizeof entry, size - at));
        uint64_t entry_size = entry.common.entry_size;
        if (entry_size < sizeof entry.common || !range_fits(at, entry_size, size))
            return error_set(EINVAL,
                             "found %" PRIu64 " whole entries, expected %" PRIu64 " in %" PRIu64
                             " bytes",
                             i, archive->header.entry_count, size);
        int rc = add_entry(archive, &entry);
        if (rc < 0)
            return rc;
        at += align_up(entry_size, IRPA_ENTRY_ALIGNMENT);
    }
    return 0;
}

static bool probe(const uint8_t *head, size_t size)
{
    return size >= strlen(IRPA_MAGIC) && memcmp(head, IRPA_MAGIC, strlen(IRPA_MAGIC)) == 0;
}

static int read_header(struct archive *archive, uint64_t base)
{
    struct irpa_header *header = &archive->header;
    int rc = check_in_file(archive->input, 0, (struct irpa_range){base, sizeof *header});
    if (rc == 0)
        rc = input_read(archive->input, base, header, sizeof *header);
    if (rc < 0)
        return rc;
    if (!probe((const uint8_t *)header, sizeof *header))
        return error_set(EINVAL, "found no header at byte %" PRIu64 ", where a link leads", base);
    if (header->major != 0)
        return error_set(EINVAL, "found IRPA version %d.%d, expected 0", header->major,
                         header->minor);
    if (header->header_size < sizeof *header)
        return error_set(EINVAL, "found a header of %" PRIu64 " bytes, expected at least %zu",
                         header->header_size, sizeof *header);
    if (header->entry_count > INDEX_MAX_TENSORS)
        return error_too_many_tensors();
    return charge(&archive->bytes_read, sizeof *header);
}

/* An empty segment may be said to lie anywhere. */
static int place_segment(const struct archive *archive, uint64_t base, struct irpa_range *segment)
{
    int rc = segment->size > 0 ? check_in_file(archive->input, base, *segment) : 0;
    segment->offset = segment->size > 0 ? base + segment->offset : 0;
    return rc;
}

static int read_segment(struct archive *archive, uint64_t base, struct irpa_range *segment,
                        char **bytes)
{
    int rc = charge(&archive->bytes_read, segment->size);
    if (rc == 0)
        rc = place_segment(archive, base, segment);
    if (rc < 0)
        return rc;
    free(*bytes);
    *bytes = malloc(segment->size + 1);
    return *bytes ? input_read(archive->input, segment->offset, *bytes, segment->size)
                  : error_no_memory();
}

static int add_file_metadata(const struct archive *archive)
{
    struct irpa_range segment = archive->header.metadata;
    size_t start = IRPA_FILE_METADATA_SIZE;
    if (segment.size < start || memcmp(archive->metadata, IRPA_FILE_METADATA, start) != 0)
        return 0;
    int rc = walk_file(archive->input, segment.offset + start,
                       strnlen(archive->metadata + start, segment.size - start), add_string_member,
                       index_metadata(archive->index));
    return rc < 0 ? error_prefix(rc, "metadata") : 0;
}

static int add_header(struct archive *archive, uint64_t base)
{
    int rc = read_header(archive, base);
    if (rc == 0)
        rc = read_segment(archive, base, &archive->header.entries, &archive->entries);
    if (rc == 0)
        rc = read_segment(archive, base, &archive->header.metadata, &archive->metadata);
    if (rc == 0)
        rc = add_file_metadata(archive);
    if (rc == 0)
        rc = place_segment(archive, base, &archive->header.storage);
    return rc < 0 ? rc : add_entries(archive);
}

/* Links only lead forward, so the chain has no loop. */
static int load(struct index *index, struct input *input)
{
    struct archive archive = {.index = index, .input = input};
    uint64_t base = 0;
    int rc;
    while ((rc = add_header(&archive, base)) == 0 && archive.header.next_header != 0) {
        if (!checked_add(base, archive.header.next_header, &base)) {
            rc = error_set(EINVAL, "found a link back to an earlier header, expected a later one");
            break;
        }
    }
    free(archive.entries);
    free(archive.metadata);
    return rc;
}

const struct format format_irpa = {.name = "IRPA", .probe = probe, .load = load};
