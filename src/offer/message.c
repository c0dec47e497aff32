#include "offer/message.h"

#include "base/util.h"
#include "offer/ledger.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ALIGNMENT 64
/*
 * A large tensor starts as far into a page as it would in an NPY file. On some processors the
 * kernel copies far more slowly from the start of a page into a buffer that NumPy has allocated.
 */
#define LARGE (64 * KIB)
#define PAGE (4 * KIB)
#define LARGE_SKEW 128
/* A tensor that is not dense goes through a buffer that stays in the cache. */
#define PIECE (256 * KIB)
#define MAX_ERRNO 4095

/* One item of the table. Its shape follows, then its name and its text, each with a NUL. */
struct item_row {
    uint64_t offset;
    uint32_t flags;
    uint32_t error; /* Unless 0, the text is a reason. Else it names the type. */
    uint32_t rank;
    uint32_t fortran;
};

uint64_t message_room_for(const struct layout *layout)
{
    return layout->bytes + (layout->bytes < LARGE ? ALIGNMENT : PAGE + LARGE_SKEW);
}

void message_start(struct message_writer *writer, int fd, uint64_t start, uint64_t most_bytes)
{
    *writer = (struct message_writer){
        .fd = fd, .end = max_u64(start, sizeof(struct message_header)), .most_bytes = most_bytes};
}

/* Unlike a store into a mapping, a write cannot raise a signal in the job when space runs out. */
static int write_values(int fd, uint64_t offset, npyfs_tensor *tensor)
{
    uint64_t bytes = tensor->layout.bytes;
    if (bytes == 0 || tensor_memory(tensor))
        return file_write_at(fd, offset, tensor->data, bytes);

    void *piece = malloc(min_u64(bytes, PIECE));
    int rc = piece ? 0 : error_no_memory();
    for (uint64_t done = 0; rc == 0 && done < bytes; done += PIECE) {
        size_t size = min_u64(bytes - done, PIECE);
        rc = npyfs_tensor_read(tensor, done, piece, size);
        if (rc == 0)
            rc = file_write_at(fd, offset + done, piece, size);
    }
    free(piece);
    return rc;
}

static int add_row(struct message_writer *writer, const struct item_row *row, const int64_t *shape,
                   const char *name, const char *text)
{
    text_add(&writer->table, row, sizeof *row);
    if (shape)
        text_add(&writer->table, shape, row->rank * sizeof *shape);
    text_add(&writer->table, name, strlen(name) + 1);
    text_add(&writer->table, text, strlen(text) + 1);
    return text_status(&writer->table);
}

int message_add(struct message_writer *writer, const char *name, unsigned flags,
                npyfs_tensor *tensor)
{
    const struct layout *layout = &tensor->layout;
    struct item_row row = {0, flags, 0, (uint32_t)layout->rank, layout->fortran};
    if (flags & ITEM_FILLED) {
        if (layout->bytes > writer->most_bytes - writer->bytes)
            return error_set(ENOSPC, "no room for the %" PRIu64 " bytes of %s", layout->bytes,
                             name);
        row.offset = layout->bytes < LARGE ? align_up(writer->end, ALIGNMENT)
                                           : align_up(writer->end, PAGE) + LARGE_SKEW;
        int rc = write_values(writer->fd, row.offset, tensor);
        if (rc < 0)
            return error_prefix(rc, "tensor %s", name);
        writer->end = row.offset + layout->bytes;
        writer->bytes += layout->bytes;
    }
    return add_row(writer, &row, layout->shape, name, layout->dtype->name);
}

int message_add_refusal(struct message_writer *writer, const char *name, int error,
                        const char *reason)
{
    struct item_row row = {.error = error > 0 && error <= MAX_ERRNO ? (uint32_t)error : EIO};
    return add_row(writer, &row, NULL, name, reason);
}

int message_finish(struct message_writer *writer, struct message_header header)
{
    header.kind = MESSAGE_MANIFEST;
    header.table_offset = writer->end;
    header.table_size = writer->table.size;
    header.bytes = writer->bytes;
    int rc = file_write_at(writer->fd, writer->end, writer->table.data, writer->table.size);
    /* This gives back any space that the reader reserved and that was not needed. */
    if (rc == 0 && ftruncate(writer->fd, (off_t)(writer->end + writer->table.size)) < 0)
        rc = error_from_errno("cannot end a message");
    return rc < 0 ? rc : file_write_at(writer->fd, 0, &header, sizeof header);
}

void message_deinit(struct message_writer *writer)
{
    text_deinit(&writer->table);
}

int message_write(int fd, const struct manifest *manifest, struct message_header header)
{
    struct message_writer writer;
    message_start(&writer, fd, 0, UINT64_MAX);
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < manifest->count; i++) {
        const struct item *item = &manifest->items[i];
        rc = item->tensor ? message_add(&writer, item->name, item->flags, item->tensor)
                          : message_add_refusal(&writer, item->name, item->error, item->reason);
    }
    if (rc == 0)
        rc = message_finish(&writer, header);
    message_deinit(&writer);
    return rc;
}

/* What is left of a table. */
struct table_cursor {
    const uint8_t *at;
    size_t left;
};

static bool take_bytes(struct table_cursor *cursor, void *out, size_t size)
{
    if (size > cursor->left)
        return false;
    memcpy(out, cursor->at, size);
    cursor->at += size;
    cursor->left -= size;
    return true;
}

static bool take_string(struct table_cursor *cursor, const char **out_string)
{
    *out_string = (const char *)cursor->at;
    size_t size = strnlen(*out_string, cursor->left) + 1;
    if (size > cursor->left)
        return false;
    cursor->at += size;
    cursor->left -= size;
    return true;
}

static void release_memory(void *context)
{
    struct message_memory *memory = context;
    if (refs_drop(&memory->refs))
        memory->destroy(memory);
}

static int add_filled(struct manifest *manifest, struct message_memory *memory, const char *name,
                      const struct item_row *row, const struct layout *layout)
{
    if (row->offset % ALIGNMENT != 0 || !range_fits(row->offset, layout->bytes, memory->size))
        return error_set(EIO, "tensor %s: found %" PRIu64 " bytes at byte %" PRIu64 " of %zu", name,
                         layout->bytes, row->offset, memory->size);
    npyfs_tensor *tensor;
    void *data = (void *)(memory->bytes + row->offset);
    int rc = tensor_wrap(layout, data, NULL, 0, release_memory, memory, &tensor);
    if (rc < 0)
        return rc;
    refs_take(&memory->refs);
    tensor->version = manifest->version;
    rc = manifest_add(manifest, name, row->flags, tensor);
    npyfs_tensor_release(tensor);
    return rc;
}

static int parse_item(struct table_cursor *cursor, struct message_memory *memory,
                      struct manifest *manifest)
{
    struct item_row row;
    int64_t shape[NPYFS_MAX_RANK];
    const char *name, *text;
    if (!take_bytes(cursor, &row, sizeof row) || row.rank > NPYFS_MAX_RANK ||
        row.flags > ITEM_ALL_FLAGS || row.error > MAX_ERRNO ||
        !take_bytes(cursor, shape, row.rank * sizeof *shape) || !take_string(cursor, &name) ||
        !take_string(cursor, &text))
        return error_set(EIO, "item %zu is cut short or has impossible numbers", manifest->count);
    if (row.error)
        return manifest_add_refusal(manifest, name, (int)row.error, text);

    const struct dtype *dtype;
    int rc = dtype_parse(text, &dtype);
    if (rc < 0)
        return rc;
    struct layout layout;
    rc = layout_init(&layout, dtype, row.rank, shape, row.fortran);
    if (rc == 0)
        rc = row.flags & ITEM_FILLED ? add_filled(manifest, memory, name, &row, &layout)
                                     : manifest_add_outline(manifest, name, row.flags, &layout);
    dtype_release(dtype);
    return rc;
}

static int parse_items(struct message_memory *memory, struct manifest *manifest)
{
    struct message_header header;
    struct table_cursor cursor = {memory->bytes, memory->size};
    if (!take_bytes(&cursor, &header, sizeof header) || header.kind != MESSAGE_MANIFEST ||
        !range_fits(header.table_offset, header.table_size, memory->size))
        return error_set(EIO, "its header is damaged, or from a newer npyfs");
    manifest->serial = header.serial;
    manifest->version = header.version;
    manifest->time_ns = header.time_ns;

    int rc = 0;
    cursor = (struct table_cursor){memory->bytes + header.table_offset, header.table_size};
    while (rc == 0 && cursor.left > 0)
        rc = parse_item(&cursor, memory, manifest);
    return rc;
}

int message_parse(struct message_memory *memory, struct manifest **out_manifest)
{
    int rc = manifest_new(out_manifest);
    if (rc < 0 || (rc = parse_items(memory, *out_manifest)) == 0)
        return rc;
    manifest_release(*out_manifest);
    *out_manifest = NULL;
    return rc == -ENOMEM ? rc : error_prefix(-EIO, "a message about offers cannot be read");
}

struct mapped_message {
    struct message_memory memory;
    struct claim *claim;
};

static void destroy_mapped(struct message_memory *memory)
{
    struct mapped_message *mapped = CONTAINER_OF(memory, struct mapped_message, memory);
    if (memory->bytes)
        munmap((void *)memory->bytes, memory->size);
    ledger_drop(mapped->claim);
    free(mapped);
}

static int map_file(int fd, struct message_memory *memory)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return error_from_errno("cannot examine a message about offers");
    if (status.st_size == 0)
        return 0;
    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED)
        return error_from_errno("cannot map a message about offers");
    memory->bytes = bytes;
    memory->size = (size_t)status.st_size;
    return 0;
}

int message_read(int fd, struct claim *claim, struct manifest **out_manifest)
{
    *out_manifest = NULL;
    struct mapped_message *mapped = malloc(sizeof *mapped);
    if (!mapped) {
        ledger_drop(claim);
        return error_no_memory();
    }
    *mapped = (struct mapped_message){.memory.destroy = destroy_mapped, .claim = claim};
    refs_init(&mapped->memory.refs);
    int rc = map_file(fd, &mapped->memory);
    if (rc == 0)
        rc = message_parse(&mapped->memory, out_manifest);
    release_memory(&mapped->memory);
    return rc;
}
