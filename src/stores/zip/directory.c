#include "stores/zip/directory.h"

#include "base/bytes.h"
#include "base/grow.h"
#include "base/util.h"
#include "stores/damage.h"

#include <inttypes.h>
#include <stdlib.h>

/* The records of PKWARE's APPNOTE, with the sizes of their fixed parts. */
#define LOCAL_MAGIC "PK\3\4"
#define CENTRAL_MAGIC "PK\1\2"
#define END_MAGIC "PK\5\6"
#define END64_MAGIC "PK\6\6"
#define LOCATOR_MAGIC "PK\6\7"
enum {
    LOCAL_SIZE = 30,
    CENTRAL_SIZE = 46,
    END_SIZE = 22,
    END64_SIZE = 56,
    LOCATOR_SIZE = 20
};

enum {
    METHOD_STORED = 0,
    METHOD_DEFLATED = 8,
    FLAG_ENCRYPTED = 1,
    EXTRA_ZIP64 = 1
};

/* What the end records say of the central directory. */
struct trailer {
    uint64_t position;
    uint64_t directory_offset;
    uint64_t directory_size;
    uint32_t disk;
    /* The bytes from `position` on that belong to no end record. */
    uint64_t stray_size;
};

static bool has_magic(const uint8_t *bytes, const char *magic)
{
    return memcmp(bytes, magic, 4) == 0;
}

bool zip_probe(const uint8_t *head, size_t size)
{
    return size >= 4 && (has_magic(head, LOCAL_MAGIC) || has_magic(head, END_MAGIC) ||
                         has_magic(head, END64_MAGIC));
}

static int read_bytes(const struct zip *zip, uint64_t offset, void *buffer, size_t size)
{
    return input_read(zip->input, zip->start + offset, buffer, size);
}

/* Finds the last end record in the archive's tail. A comment of up to 64 KiB may follow it. */
static int scan_tail(const struct zip *zip, uint8_t *tail, size_t size, struct trailer *trailer)
{
    int rc = read_bytes(zip, zip->size - size, tail, size);
    if (rc < 0)
        return rc;
    for (size_t left = END_SIZE; left <= size; left++) {
        const uint8_t *end = tail + size - left;
        if (has_magic(end, END_MAGIC) && load_u16(end + 20) <= left - END_SIZE) {
            *trailer = (struct trailer){.position = zip->size - left,
                                        .disk = load_u16(end + 4),
                                        .directory_size = load_u32(end + 12),
                                        .directory_offset = load_u32(end + 16),
                                        .stray_size = left - END_SIZE - load_u16(end + 20)};
            return 0;
        }
    }
    return error_set(EIO,
                     "found a zip archive that is cut short: its %" PRIu64
                     " bytes do not end in a directory; download or save it again",
                     zip->size);
}

static int read_zip64_trailer(const struct zip *zip, struct trailer *trailer)
{
    uint8_t record[END64_SIZE];
    if (trailer->position < LOCATOR_SIZE)
        return 0;
    int rc = read_bytes(zip, trailer->position - LOCATOR_SIZE, record, LOCATOR_SIZE);
    if (rc < 0 || !has_magic(record, LOCATOR_MAGIC))
        return rc;

    uint64_t position = load_u64(record + 8);
    bool inside = range_fits(position, END64_SIZE, trailer->position);
    if (inside && (rc = read_bytes(zip, position, record, END64_SIZE)) < 0)
        return rc;
    if (!inside || !has_magic(record, END64_MAGIC))
        return error_set(EIO, "damaged zip archive: found no zip64 end record at byte %" PRIu64,
                         position);
    /* The record's length leaves out its first 12 bytes. */
    uint64_t room = trailer->position - position - LOCATOR_SIZE - 12;
    uint64_t gap = room - min_u64(room, load_u64(record + 4));
    *trailer = (struct trailer){.position = position,
                                .disk = load_u32(record + 16),
                                .directory_size = load_u64(record + 40),
                                .directory_offset = load_u64(record + 48),
                                .stray_size = trailer->stray_size + gap};
    return 0;
}

static int read_trailer(const struct zip *zip, struct trailer *trailer)
{
    size_t size = min_u64(zip->size, END_SIZE + UINT16_MAX);
    uint8_t *tail = malloc(size + 1);
    int rc = tail ? scan_tail(zip, tail, size, trailer) : error_no_memory();
    free(tail);
    if (rc < 0 || (rc = read_zip64_trailer(zip, trailer)) < 0)
        return rc;

    if (trailer->disk != 0)
        return error_set(EINVAL, "found one part of a split zip archive; join the parts first");
    if (trailer->directory_size > INDEX_MAX_BYTES)
        return error_index_too_long();
    if (trailer->directory_size > trailer->position ||
        trailer->directory_offset != trailer->position - trailer->directory_size)
        return error_set(EIO,
                         "damaged zip archive: a directory of %" PRIu64 " bytes at byte %" PRIu64
                         " should end at byte %" PRIu64,
                         trailer->directory_size, trailer->directory_offset, trailer->position);
    return 0;
}

/* The zip64 field holds, in this order, those of the three numbers that did not fit in 32 bits. */
static void read_extra_fields(struct zip_entry *entry, const uint8_t *extra, size_t size)
{
    uint64_t *numbers[] = {&entry->size, &entry->packed_size, &entry->header_offset};
    for (size_t at = 0; at + 4 <= size;) {
        size_t end = min_u64(at + 4 + load_u16(extra + at + 2), size);
        bool zip64 = load_u16(extra + at) == EXTRA_ZIP64;
        at += 4;
        for (size_t i = 0; zip64 && i < COUNT_OF(numbers) && at + 8 <= end; i++) {
            if (*numbers[i] == UINT32_MAX) {
                *numbers[i] = load_u64(extra + at);
                at += 8;
            }
        }
        at = end;
    }
}

/* Returns the length of the record, or 0 if there is no whole one. */
static size_t parse_entry(const uint8_t *record, size_t left, struct zip_entry *entry)
{
    if (left < CENTRAL_SIZE || !has_magic(record, CENTRAL_MAGIC))
        return 0;
    *entry = (struct zip_entry){.name = (const char *)record + CENTRAL_SIZE,
                                .flags = load_u16(record + 8),
                                .method = load_u16(record + 10),
                                .crc = load_u32(record + 16),
                                .packed_size = load_u32(record + 20),
                                .size = load_u32(record + 24),
                                .name_size = load_u16(record + 28),
                                .header_offset = load_u32(record + 42)};
    size_t extra_size = load_u16(record + 30);
    size_t length = CENTRAL_SIZE + extra_size + entry->name_size + load_u16(record + 32);
    if (length > left)
        return 0;
    read_extra_fields(entry, record + CENTRAL_SIZE + entry->name_size, extra_size);
    return length;
}

/* Goes by the directory's size, since the count of entries wraps around in some writers. */
static int parse_entries(struct zip *zip, size_t size)
{
    size_t capacity = 0;
    for (size_t at = 0; at < size; zip->count++) {
        int rc = grow(&zip->entries, &capacity, zip->count + 1);
        if (rc < 0)
            return rc;
        size_t length = parse_entry(zip->directory + at, size - at, &zip->entries[zip->count]);
        if (length == 0)
            return error_set(
                EIO, "damaged zip archive: found no entry at byte %zu of its directory", at);
        at += length;
    }
    return 0;
}

static int compare_offsets(const void *a, const void *b)
{
    uint64_t first = (*(struct zip_entry *const *)a)->header_offset;
    uint64_t second = (*(struct zip_entry *const *)b)->header_offset;
    return (first > second) - (first < second);
}

static int check_room(const struct zip_entry *entry, uint64_t data_offset)
{
    if (data_offset < entry->header_offset ||
        !range_fits(data_offset, entry->packed_size, entry->end_offset))
        return error_set(EIO,
                         "damaged zip archive, or a zip bomb: member %.*s overlaps what follows "
                         "it, at byte %" PRIu64,
                         shown_size(entry->name_size), entry->name, entry->end_offset);
    return 0;
}

/* Gives each member the room up to the next, so that no byte of the file is inflated twice. */
static int separate_entries(struct zip *zip, uint64_t directory_offset)
{
    struct zip_entry **sorted = calloc(zip->count + 1, sizeof(struct zip_entry *));
    if (!sorted)
        return error_no_memory();
    for (size_t i = 0; i < zip->count; i++)
        sorted[i] = &zip->entries[i];
    qsort(sorted, zip->count, sizeof(struct zip_entry *), compare_offsets);

    int rc = 0;
    uint64_t next = directory_offset;
    for (size_t i = zip->count; rc == 0 && i-- > 0;) {
        sorted[i]->end_offset = next;
        next = sorted[i]->header_offset;
        rc = check_room(sorted[i], next + LOCAL_SIZE);
    }
    zip->stray_size += next;
    free(sorted);
    return rc;
}

static int index_names(struct zip *zip)
{
    int rc = 0;
    for (size_t i = zip->count; rc == 0 && i-- > 0;) {
        struct zip_entry *entry = &zip->entries[i];
        if (!zip_find(zip, entry->name, entry->name_size))
            rc = table_insert(&zip->names, &entry->link, table_hash(entry->name, entry->name_size));
    }
    return rc;
}

int zip_init(struct zip *zip, struct input *input)
{
    return zip_init_range(zip, input, 0, input->size);
}

int zip_init_range(struct zip *zip, struct input *input, uint64_t start, uint64_t size)
{
    *zip = (struct zip){.input = input, .start = start, .size = size};
    if (!range_fits(start, size, input->size))
        return error_cut_short(input, start + size);
    struct trailer trailer;
    int rc = read_trailer(zip, &trailer);
    if (rc < 0)
        return rc;
    zip->stray_size = trailer.stray_size;
    zip->directory = malloc(trailer.directory_size + 1);
    if (!zip->directory)
        return error_no_memory();
    rc = read_bytes(zip, trailer.directory_offset, zip->directory, trailer.directory_size);
    if (rc == 0)
        rc = parse_entries(zip, trailer.directory_size);
    if (rc == 0)
        rc = separate_entries(zip, trailer.directory_offset);
    return rc < 0 ? rc : index_names(zip);
}

void zip_deinit(struct zip *zip)
{
    table_deinit(&zip->names);
    free(zip->entries);
    free(zip->directory);
}

const struct zip_entry *zip_find(const struct zip *zip, const char *name, size_t name_size)
{
    struct table_link *link = table_find(&zip->names, table_hash(name, name_size));
    for (; link; link = table_find_next(link)) {
        const struct zip_entry *entry = CONTAINER_OF(link, struct zip_entry, link);
        if (entry->name_size == name_size && memcmp(entry->name, name, name_size) == 0)
            return entry;
    }
    return NULL;
}

bool zip_entry_ends_with(const struct zip_entry *entry, const char *suffix)
{
    size_t size = strlen(suffix);
    return entry->name_size >= size &&
           memcmp(entry->name + entry->name_size - size, suffix, size) == 0;
}

static int check_method(const struct zip_entry *entry)
{
    if (entry->flags & FLAG_ENCRYPTED)
        return error_set(ENOTSUP, "found an encrypted member");
    if (entry->method != METHOD_STORED && entry->method != METHOD_DEFLATED)
        return error_set(ENOTSUP, "found compression method %u, expected stored (0) or deflate (8)",
                         entry->method);
    if (entry->method == METHOD_STORED ? entry->size != entry->packed_size
                                       : entry->size / DEFLATE_MAX_RATIO > entry->packed_size)
        return error_set(
            EIO, "damaged zip archive: member %.*s cannot hold %" PRIu64 " bytes in %" PRIu64,
            shown_size(entry->name_size), entry->name, entry->size, entry->packed_size);
    return 0;
}

/* The local header's own sizes are ignored: writers leave them 0 or 0xFFFFFFFF. */
int zip_locate(const struct zip *zip, const struct zip_entry *entry, struct extent *out_extent)
{
    uint8_t local[LOCAL_SIZE];
    int rc = check_method(entry);
    if (rc < 0 || (rc = read_bytes(zip, entry->header_offset, local, sizeof local)) < 0)
        return rc;
    if (!has_magic(local, LOCAL_MAGIC))
        return error_set(EIO, "damaged zip archive: member %.*s has no header at byte %" PRIu64,
                         shown_size(entry->name_size), entry->name, entry->header_offset);

    uint64_t offset =
        entry->header_offset + LOCAL_SIZE + load_u16(local + 26) + load_u16(local + 28);
    *out_extent = (struct extent){
        .offset = zip->start + offset,
        .size = entry->size,
        .packed_size = entry->packed_size,
        .crc = entry->crc,
        .deflated = entry->method == METHOD_DEFLATED,
    };
    return check_room(entry, offset);
}
