/* The recent refusals that .errors shows. Thread-safe. */
#ifndef VFS_JOURNAL_H
#define VFS_JOURNAL_H

#include "base/text.h"

#include <pthread.h>

struct journal {
    pthread_mutex_t lock;
    struct text lines;
    uint64_t dropped; /* bytes of old lines */
    int64_t changed_ns;
    void (*log)(const char *line);
};

/* `log` also hears of each line, and may be NULL. */
void journal_init(struct journal *journal, void (*log)(const char *line));
void journal_deinit(struct journal *journal);

/* `path` is NULL for a reason that says what it is about. */
void journal_add(struct journal *journal, const char *path, const char *reason);

struct journal_extent {
    uint64_t origin; /* the position of the oldest line, counted over all that there ever were */
    uint64_t size;
    int64_t changed_ns;
};

struct journal_extent journal_extent(struct journal *journal);

/* Copies from `offset` past a reader's `origin`, which moves on if those lines are gone. */
size_t journal_read(struct journal *journal, uint64_t *origin, uint64_t offset, void *buffer,
                    size_t size);

#endif
