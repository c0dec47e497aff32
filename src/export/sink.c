#include "export/sink.h"

#include "base/util.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

/* Small enough to stay in the processor's cache between the read and the write. */
#define BUFFER_SIZE MIB

int sink_init(struct sink *sink, int fd, advance_fn *advance)
{
    *sink = (struct sink){.fd = fd, .advance = advance, .buffer = malloc(BUFFER_SIZE)};
    return sink->buffer ? 0 : error_no_memory();
}

void sink_deinit(struct sink *sink)
{
    free(sink->buffer);
    sink->buffer = NULL;
}

int sink_flush(struct sink *sink)
{
    size_t used = sink->used;
    sink->used = 0;
    return file_write(sink->fd, sink->buffer, used);
}

static void count(struct sink *sink, const uint8_t *bytes, size_t size)
{
    if (sink->summing)
        sink->crc = (uint32_t)crc32_z(sink->crc, bytes, size);
    sink->offset += size;
}

int sink_add(struct sink *sink, const void *bytes, size_t size)
{
    if (size == 0)
        return 0;
    int rc = size > BUFFER_SIZE - sink->used ? sink_flush(sink) : 0;
    if (rc < 0)
        return rc;

    count(sink, bytes, size);
    if (size >= BUFFER_SIZE)
        return file_write(sink->fd, bytes, size);
    memcpy(sink->buffer + sink->used, bytes, size);
    sink->used += size;
    return 0;
}

int sink_add_text(struct sink *sink, const struct text *text)
{
    int rc = text_status(text);
    return rc < 0 ? rc : sink_add(sink, text->data, text->size);
}

int sink_add_zeros(struct sink *sink, uint64_t size)
{
    static const uint8_t zeros[256];
    int rc = 0;
    for (uint64_t done = 0; rc == 0 && done < size; done += sizeof zeros)
        rc = sink_add(sink, zeros, min_u64(sizeof zeros, size - done));
    return rc;
}

static int add_piece(struct sink *sink, const char *name, npyfs_tensor *tensor, uint64_t offset,
                     size_t size)
{
    const uint8_t *memory = tensor_memory(tensor);
    if (memory)
        return sink_add(sink, memory + offset, size);

    int rc = size > BUFFER_SIZE - sink->used ? sink_flush(sink) : 0;
    if (rc < 0)
        return rc;
    rc = npyfs_tensor_read(tensor, offset, sink->buffer + sink->used, size);
    if (rc < 0)
        return error_prefix(rc, "cannot read %s", name);
    count(sink, sink->buffer + sink->used, size);
    sink->used += size;
    return 0;
}

int sink_add_tensor(struct sink *sink, const char *name, npyfs_tensor *tensor)
{
    int rc = 0;
    for (uint64_t offset = 0; rc == 0 && offset < tensor->layout.bytes; offset += BUFFER_SIZE) {
        size_t size = min_u64(BUFFER_SIZE, tensor->layout.bytes - offset);
        rc = add_piece(sink, name, tensor, offset, size);
        if (rc == 0)
            rc = sink->advance(size);
    }
    return rc;
}

int sink_add_npy(struct sink *sink, const char *name, npyfs_tensor *tensor)
{
    struct text header = {0};
    int rc = npy_header_write(&tensor->layout, NPY_RAW, 0, &header);
    if (rc == 0)
        rc = sink_add_text(sink, &header);
    text_deinit(&header);
    return rc < 0 ? rc : sink_add_tensor(sink, name, tensor);
}

int sink_patch(struct sink *sink, uint64_t offset, const void *bytes, size_t size)
{
    uint64_t written = sink->offset - sink->used;
    if (offset >= written) {
        memcpy(sink->buffer + (offset - written), bytes, size);
        return 0;
    }
    int rc = sink_flush(sink);
    return rc < 0 ? rc : file_write_at(sink->fd, offset, bytes, size);
}
