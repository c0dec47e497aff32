/* A buffered stream of bytes and tensors. Its memory is the same for a tensor of any size. */
#ifndef EXPORT_SINK_H
#define EXPORT_SINK_H

#include "export/export.h"

struct sink {
    /* May be changed after a flush. */
    int fd;
    advance_fn *advance;
    uint8_t *buffer;
    size_t used;
    /* How many bytes were added. */
    uint64_t offset;
    /* While `summing`, `crc` follows what is added. */
    bool summing;
    uint32_t crc;
};

/* Call sink_deinit() also if this fails. Neither flushes or closes. */
int sink_init(struct sink *sink, int fd, advance_fn *advance);
void sink_deinit(struct sink *sink);

int sink_add(struct sink *sink, const void *bytes, size_t size);

/* -ENOMEM if building the text failed. */
int sink_add_text(struct sink *sink, const struct text *text);

int sink_add_zeros(struct sink *sink, uint64_t size);

/* Adds a tensor's dense bytes. `name` is for messages. */
int sink_add_tensor(struct sink *sink, const char *name, npyfs_tensor *tensor);

/* Adds a tensor of any type as one NPY array, widening nothing. */
int sink_add_npy(struct sink *sink, const char *name, npyfs_tensor *tensor);

/* Changes bytes that were added. The sink has to have begun at the start of a regular file. */
int sink_patch(struct sink *sink, uint64_t offset, const void *bytes, size_t size);

int sink_flush(struct sink *sink);

#endif
