#include "vfs/journal.h"

#include "base/clock.h"
#include "base/grow.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MOST_BYTES (256 * KIB)

struct journal_line {
    size_t size;
    struct audience audience;
};

void audience_narrow(struct audience *audience, mode_t mode, uid_t uid, gid_t gid)
{
    bool group_lists = (mode & S_IRGRP) && (mode & S_IXGRP);
    if (group_lists && (mode & S_IROTH) && (mode & S_IXOTH))
        return;
    bool first = !audience->restricted;
    audience->restricted = true;
    audience->uid = first || audience->uid == uid ? uid : (uid_t)-1;
    audience->gid = group_lists && (first || audience->gid == gid) ? gid : (gid_t)-1;
}

static bool may_see(struct viewer viewer, uid_t daemon, const struct audience *audience)
{
    return !audience->restricted || viewer.uid == 0 || viewer.uid == daemon ||
           viewer.uid == audience->uid || viewer.gid == audience->gid;
}

void journal_init(struct journal *journal, void (*log)(const char *line))
{
    *journal = (struct journal){.changed_ns = clock_now(CLOCK_REALTIME), .log = log};
    pthread_mutex_init(&journal->lock, NULL);
}

void journal_deinit(struct journal *journal)
{
    text_deinit(&journal->text);
    free(journal->lines);
    pthread_mutex_destroy(&journal->lock);
}

static void drop_older_half_locked(struct journal *journal)
{
    struct text *text = &journal->text;
    size_t count = 0, size = 0;
    while (size + journal->lines[count].size <= text->size / 2)
        size += journal->lines[count++].size;
    memmove(text->data, text->data + size, text->size - size);
    text_truncate(text, text->size - size);
    journal->count -= count;
    memmove(journal->lines, journal->lines + count, journal->count * sizeof *journal->lines);
    journal->dropped += count;
}

/* A line that finds no memory is lost, but must not cost the later ones. */
static void keep_locked(struct journal *journal, struct audience audience, const struct text *line)
{
    if (journal->text.size > MOST_BYTES)
        drop_older_half_locked(journal);
    if (line->failed || grow(&journal->lines, &journal->capacity, journal->count + 1) < 0)
        return;
    text_add(&journal->text, line->data, line->size);
    if (!journal->text.failed)
        journal->lines[journal->count++] = (struct journal_line){line->size, audience};
    journal->text.failed = false;
}

void journal_add(struct journal *journal, struct audience audience, const char *path,
                 const char *reason)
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
    keep_locked(journal, audience, &line);
    journal->changed_ns = now;
    pthread_mutex_unlock(&journal->lock);
    text_deinit(&line);
}

uint64_t journal_size(struct journal *journal, struct viewer viewer, int64_t *out_changed_ns)
{
    uid_t daemon = geteuid();
    uint64_t size = 0;
    pthread_mutex_lock(&journal->lock);
    for (size_t i = 0; i < journal->count; i++)
        if (may_see(viewer, daemon, &journal->lines[i].audience))
            size += journal->lines[i].size;
    *out_changed_ns = journal->changed_ns;
    pthread_mutex_unlock(&journal->lock);
    return size;
}

struct journal_cursor journal_start(struct journal *journal)
{
    pthread_mutex_lock(&journal->lock);
    struct journal_cursor cursor = {.number = journal->dropped};
    pthread_mutex_unlock(&journal->lock);
    return cursor;
}

size_t journal_read(struct journal *journal, struct viewer viewer, struct journal_cursor *cursor,
                    uint64_t offset, void *buffer, size_t size)
{
    uid_t daemon = geteuid();
    pthread_mutex_lock(&journal->lock);
    /* A reader that goes back, or whose place was dropped, goes on with the oldest line. */
    if (offset < cursor->offset)
        *cursor = (struct journal_cursor){journal->dropped, 0};
    else if (cursor->number < journal->dropped)
        *cursor = (struct journal_cursor){journal->dropped, offset};

    size_t done = 0;
    const char *text = journal->text.data;
    for (size_t i = 0; i < journal->count && done < size; text += journal->lines[i++].size) {
        const struct journal_line *line = &journal->lines[i];
        if (journal->dropped + i < cursor->number || !may_see(viewer, daemon, &line->audience))
            continue;
        size_t skip = min_u64(offset + done - cursor->offset, line->size);
        size_t step = min_u64(line->size - skip, size - done);
        memcpy((char *)buffer + done, text + skip, step);
        done += step;
        if (skip + step == line->size)
            *cursor =
                (struct journal_cursor){journal->dropped + i + 1, cursor->offset + line->size};
    }
    pthread_mutex_unlock(&journal->lock);
    return done;
}
