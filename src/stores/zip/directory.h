/*
 * The members of a zip archive, and where their bytes lie.
 *
 * Zip libraries serve members as streams, and take overlapping members in their stride. We need a
 * member's offset in the file, to map it or to resume inflating anywhere, and have to refuse the
 * overlaps that zip bombs are made of.
 */
#ifndef STORES_ZIP_DIRECTORY_H
#define STORES_ZIP_DIRECTORY_H

#include "base/table.h"
#include "stores/zip/member.h"

struct zip_entry {
    struct table_link link;
    const char *name; /* any bytes, with no terminator */
    uint16_t name_size;
    uint16_t flags;
    uint16_t method;
    uint32_t crc;
    uint64_t size;
    uint64_t packed_size;
    uint64_t header_offset;
    uint64_t end_offset; /* where the next member begins, or the central directory */
};

struct zip {
    struct input *input; /* borrowed */
    /* The archive's range of the file. The offsets in its entries count from `start`. */
    uint64_t start, size;
    /* The bytes before its first member, and among or behind its end records. */
    uint64_t stray_size;
    uint8_t *directory;
    struct zip_entry *entries; /* in the directory's order */
    size_t count;
    struct table names;
};

bool zip_probe(const uint8_t *head, size_t size);

/* Reads the central directory. -EIO for damage. Call zip_deinit() whatever the result. */
int zip_init(struct zip *zip, struct input *input);

/* The same for an archive that is `size` bytes of a file. Extents still count from the file's
 * start. */
int zip_init_range(struct zip *zip, struct input *input, uint64_t start, uint64_t size);
void zip_deinit(struct zip *zip);

/* The last entry of that name, as in Python; or NULL. */
const struct zip_entry *zip_find(const struct zip *zip, const char *name, size_t name_size);

bool zip_entry_ends_with(const struct zip_entry *entry, const char *suffix);

/* Reads the entry's local header. -ENOTSUP for encryption and for other methods than deflate. */
int zip_locate(const struct zip *zip, const struct zip_entry *entry, struct extent *out_extent);

#endif
