/*
 * Messages: the files in which a job and its readers pass manifests to each other. Each has a
 * header, then the bytes of any tensors, then a table of the items. See npyfs-offers(7).
 */
#ifndef OFFER_MESSAGE_H
#define OFFER_MESSAGE_H

#include "offer/manifest.h"

enum message_kind {
    /* Its table holds paths, each with a NUL. The job turns the same file into the answer. */
    MESSAGE_REQUEST = 0x3151504e,
    /* The same, but the answer also outlines the offers that were not asked for. */
    MESSAGE_FREEZE = 0x3146504e,
    MESSAGE_MANIFEST = 0x314d504e,
    /* A request that could not be answered. The header alone says why. */
    MESSAGE_FAILURE = 0x3145504e,
};

struct message_header {
    uint32_t kind;
    int32_t error; /* An errno value, for a failure. */
    uint64_t table_offset;
    uint64_t table_size;
    /* In a request, the most bytes of tensors that the answer may have. Else what it has. */
    uint64_t bytes;
    uint64_t serial;
    uint64_t version;
    int64_t time_ns;
};

/* An upper bound on what a tensor adds to a message, with its padding. */
uint64_t message_room_for(const struct layout *layout);

/* Writes a manifest into a file, one item after another. It borrows the descriptor. */
struct message_writer {
    int fd;
    uint64_t end;
    uint64_t bytes;
    uint64_t most_bytes;
    struct text table;
};

/* The tensors go behind the first `start` bytes. More than `most_bytes` of them are -ENOSPC. */
void message_start(struct message_writer *writer, int fd, uint64_t start, uint64_t most_bytes);

/* Writes the tensor's values too if `flags` have ITEM_FILLED. */
int message_add(struct message_writer *writer, const char *name, unsigned flags,
                npyfs_tensor *tensor);
int message_add_refusal(struct message_writer *writer, const char *name, int error,
                        const char *reason);

/* Writes the table, and then `header` with the rest of its members filled in. */
int message_finish(struct message_writer *writer, struct message_header header);
void message_deinit(struct message_writer *writer);

/* A whole manifest, from message_start() to message_deinit(). */
int message_write(int fd, const struct manifest *manifest, struct message_header header);

/* The bytes of a message, which its tensors keep alive. */
struct message_memory {
    struct refs refs;
    const uint8_t *bytes;
    size_t size;
    void (*destroy)(struct message_memory *memory);
};

/* -EIO for anything but a sound manifest. The bytes are aligned as malloc() aligns. */
int message_parse(struct message_memory *memory, struct manifest **out_manifest);

/* Maps and parses a file. It takes `claim`, which may be NULL, and drops it with the last tensor.
 */
struct claim;
int message_read(int fd, struct claim *claim, struct manifest **out_manifest);

#endif
