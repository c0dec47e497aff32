/* The recent refusals that .errors shows. Thread-safe. */
#ifndef VFS_JOURNAL_H
#define VFS_JOURNAL_H

#include "base/text.h"

#include <pthread.h>
#include <sys/types.h>

/* Who may read a line, besides root and the daemon's user. An id of -1 matches nobody. */
struct audience {
    bool restricted; /* If not, everyone may. */
    uid_t uid;
    gid_t gid;
};

/* Restricts an audience to those who can also list a folder with this mode and owner. */
void audience_narrow(struct audience *audience, mode_t mode, uid_t uid, gid_t gid);

/* Who reads the journal. All offsets and sizes count only the lines that this user may see. */
struct viewer {
    uid_t uid;
    gid_t gid;
};

struct journal {
    pthread_mutex_t lock;
    struct text text;
    struct journal_line *lines;
    size_t count;
    size_t capacity;
    uint64_t dropped; /* so many old lines */
    int64_t changed_ns;
    void (*log)(const char *line);
};

/* `log` also hears of each line, and may be NULL. */
void journal_init(struct journal *journal, void (*log)(const char *line));
void journal_deinit(struct journal *journal);

/* `path` is NULL for a reason that says what it is about. */
void journal_add(struct journal *journal, struct audience audience, const char *path,
                 const char *reason);

uint64_t journal_size(struct journal *journal, struct viewer viewer, int64_t *out_changed_ns);

/* Keeps a reader's place while old lines are dropped: it sees line `number` at `offset`. */
struct journal_cursor {
    uint64_t number;
    uint64_t offset;
};

/* The cursor of a new reader, who sees the oldest line at offset 0. */
struct journal_cursor journal_start(struct journal *journal);

/* Returns how many bytes it copied. */
size_t journal_read(struct journal *journal, struct viewer viewer, struct journal_cursor *cursor,
                    uint64_t offset, void *buffer, size_t size);

#endif
