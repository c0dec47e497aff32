#include "stores/torch/reader.h"

#include "base/util.h"
#include "stores/damage.h"

#include <stdlib.h>
#include <string.h>

/* Small, since each array that is skipped costs one more window. It also limits a line. */
#define WINDOW_SIZE (16 * KIB)

uint64_t pickle_reader_allowance(uint64_t file_size)
{
    uint64_t inflated = min_u64(file_size, INDEX_MAX_BYTES) * PICKLE_MAX_RATIO;
    return min_u64(PICKLE_ANY_RATIO_BYTES + inflated, INDEX_MAX_BYTES);
}

void pickle_reader_init(struct pickle_reader *reader, struct member *member)
{
    *reader = (struct pickle_reader){.member = member,
                                     .end = member->extent.size,
                                     .allowance = pickle_reader_allowance(member->input->size)};
}

void pickle_reader_deinit(struct pickle_reader *reader)
{
    free(reader->buffer);
}

static int ends_early(const struct pickle_reader *reader)
{
    return error_set(ENODATA, "cut short: it ends at byte %" PRIu64, reader->end);
}

int pickle_reader_skip(struct pickle_reader *reader, uint64_t size)
{
    if (!range_fits(reader->at, size, reader->end))
        return ends_early(reader);
    reader->at += size;
    return 0;
}

static int check_room(const struct pickle_reader *reader, uint64_t size)
{
    if (!range_fits(reader->at, size, reader->end))
        return ends_early(reader);
    if (size <= reader->allowance)
        return 0;
    if (pickle_reader_allowance(reader->member->input->size) == INDEX_MAX_BYTES)
        return error_index_too_long();
    return error_set(EFBIG,
                     "found pickles that grow past the limit of %d times their file, as a zip "
                     "bomb does",
                     PICKLE_MAX_RATIO);
}

/* How many bytes the window holds from the present one on. */
static size_t available(const struct pickle_reader *reader)
{
    uint64_t end = min_u64(reader->window_at + reader->window_size, reader->end);
    return reader->at >= reader->window_at && reader->at < end ? end - reader->at : 0;
}

/* What the window still holds is kept, since a compressed stream is slow to go back in. */
static int refill(struct pickle_reader *reader)
{
    if (!reader->buffer && !(reader->buffer = malloc(WINDOW_SIZE)))
        return error_no_memory();
    size_t kept = available(reader), size = min_u64(reader->end - reader->at, WINDOW_SIZE);
    if (kept > 0)
        memmove(reader->buffer, reader->window + (reader->at - reader->window_at), kept);
    int rc = member_read(reader->member, reader->at + kept, reader->buffer + kept, size - kept);
    reader->window = reader->buffer;
    reader->window_at = reader->at;
    reader->window_size = rc == 0 ? size : 0;
    return rc;
}

int pickle_reader_copy(struct pickle_reader *reader, void *buffer, uint64_t size)
{
    int rc = check_room(reader, size);
    for (uint64_t done = 0; rc == 0 && done < size;) {
        size_t count = min_u64(available(reader), size - done);
        if (count == 0) {
            rc = refill(reader);
            continue;
        }
        memcpy((char *)buffer + done, reader->window + (reader->at - reader->window_at), count);
        reader->at += count;
        reader->allowance -= count;
        done += count;
    }
    return rc;
}

int pickle_reader_keep(struct pickle_reader *reader, uint64_t size, struct pool *pool,
                       const char **out_bytes)
{
    int rc = check_room(reader, size);
    if (rc < 0)
        return rc;
    if (!reader->member) {
        *out_bytes = (const char *)reader->window + reader->at;
        reader->at += size;
        reader->allowance -= size;
        return 0;
    }
    void *copy;
    if ((rc = pool_take(pool, size, &copy)) < 0)
        return rc;
    *out_bytes = copy;
    return pickle_reader_copy(reader, copy, size);
}

static bool find_newline(const struct pickle_reader *reader, size_t *out_size)
{
    if (available(reader) == 0)
        return false;
    const uint8_t *start = reader->window + (reader->at - reader->window_at);
    const uint8_t *end = memchr(start, '\n', available(reader));
    *out_size = end ? (size_t)(end - start) : 0;
    return end != NULL;
}

int pickle_reader_measure_line(struct pickle_reader *reader, size_t *out_size)
{
    int rc = reader->member && !find_newline(reader, out_size) ? refill(reader) : 0;
    if (rc < 0 || find_newline(reader, out_size))
        return rc;
    if (reader->at + available(reader) < reader->end)
        return error_set(EIO, "found a line of more than %zu bytes", available(reader));
    return ends_early(reader);
}
