#include "vfs/journal.h"

#include "base/clock.h"
#include "base/util.h"

#include <string.h>

#define MOST_BYTES (256 * KIB)

void journal_init(struct journal *journal, void (*log)(const char *line))
{
    *journal = (struct journal){.changed_ns = clock_now(CLOCK_REALTIME), .log = log};
    pthread_mutex_init(&journal->lock, NULL);
}

void journal_deinit(struct journal *journal)
{
    text_deinit(&journal->lines);
    pthread_mutex_destroy(&journal->lock);
}

static void drop_older_half_locked(struct journal *journal)
{
    struct text *lines = &journal->lines;
    const char *kept = strchr(lines->data + lines->size / 2, '\n') + 1;
    size_t dropped = (size_t)(kept - lines->data);
    memmove(lines->data, kept, lines->size - dropped);
    text_truncate(lines, lines->size - dropped);
    journal->dropped += dropped;
}

void journal_add(struct journal *journal, const char *path, const char *reason)
{
    int64_t now = clock_now(CLOCK_REALTIME);
    time_t seconds = now / NS_PER_S;
    struct tm fields;
    char stamp[32];
    size_t stamp_size = strftime(stamp, sizeof stamp, "%FT%TZ ", gmtime_r(&seconds, &fields));

    struct text line = {0};
    text_add(&line, stamp, stamp_size);
    if (path) {
        text_add_printable(&line, path);
        text_add_string(&line, ": ");
    }
    text_add_printable(&line, reason);
    if (!line.failed && journal->log)
        journal->log(line.data + stamp_size);
    text_add_string(&line, "\n");

    pthread_mutex_lock(&journal->lock);
    if (journal->lines.size > MOST_BYTES)
        drop_older_half_locked(journal);
    if (!line.failed)
        text_add(&journal->lines, line.data, line.size);
    journal->lines.failed = false; /* a line that found no memory must not cost the later ones */
    journal->changed_ns = now;
    pthread_mutex_unlock(&journal->lock);
    text_deinit(&line);
}

struct journal_extent journal_extent(struct journal *journal)
{
    pthread_mutex_lock(&journal->lock);
    struct journal_extent extent = {journal->dropped, journal->lines.size, journal->changed_ns};
    pthread_mutex_unlock(&journal->lock);
    return extent;
}

size_t journal_read(struct journal *journal, uint64_t *origin, uint64_t offset, void *buffer,
                    size_t size)
{
    pthread_mutex_lock(&journal->lock);
    if (*origin + offset < journal->dropped)
        *origin = journal->dropped - offset;
    uint64_t at = min_u64(*origin + offset - journal->dropped, journal->lines.size);
    size = min_u64(size, journal->lines.size - at);
    if (size > 0)
        memcpy(buffer, journal->lines.data + at, size);
    pthread_mutex_unlock(&journal->lock);
    return size;
}
