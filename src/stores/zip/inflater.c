/*
 * Deflate can only be decoded forwards, so we keep copies of zlib's state (40 KiB each), and go on
 * from the nearest one before the byte that is wanted:
 *
 * - Cursors stand where the latest reads ended. Readers that go straight through need no more, and
 *   until one seeks no other copy is made.
 * - Far marks divide the whole stream evenly, which bounds the cost of any seek.
 * - Near marks divide the stretch that was last skipped, so that going backwards, or to and fro,
 *   does not start from a far mark each time.
 *
 * Each state carries the CRC of all bytes before it, so whichever one reaches the end can check it.
 */
#include "stores/zip/inflater.h"

#include "base/error.h"
#include "base/util.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

enum {
    CURSORS = 8,
    FAR_MARKS = 120,
    NEAR_MARKS = 64,
    STATES = CURSORS + FAR_MARKS + NEAR_MARKS
};

/* Marks are never closer than this: about a millisecond of inflating. */
#define MIN_STEP (256 * KIB)
#define BUFFER_SIZE (32 * KIB)

struct state {
    z_stream stream; /* zlib keeps its address */
    uint64_t position;
    uint64_t packed_position;
    uint32_t crc;
};

struct inflater {
    pid_t owner;
    int fd;
    struct extent extent;
    uint64_t near_step;
    uint64_t far_step; /* a multiple of `near_step` */

    pthread_mutex_t lock; /* guards all that follows */
    bool seeking;
    bool wrong_crc;
    uint32_t found_crc;
    /* The cursors, latest first; then the far marks; then the near ones. Any may be NULL. */
    struct state *states[STATES];
};

static void state_free(struct state *state)
{
    if (state)
        inflateEnd(&state->stream);
    free(state);
}

/* A copy of `from`, or the start of the stream if that is NULL. NULL for lack of memory. */
static struct state *state_new(struct state *from)
{
    struct state *state = calloc(1, sizeof *state);
    if (!state)
        return NULL;
    if (from)
        *state = *from;
    if ((from ? inflateCopy(&state->stream, &from->stream)
              : inflateInit2(&state->stream, -MAX_WBITS)) == Z_OK)
        return state;
    free(state);
    return NULL;
}

int inflater_new(int fd, const struct extent *extent, struct inflater **out_inflater)
{
    struct inflater *inflater = *out_inflater = malloc(sizeof *inflater);
    if (!inflater)
        return error_no_memory();
    uint64_t share = extent->size / FAR_MARKS + 1;
    uint64_t near_step = max_u64(MIN_STEP, share / NEAR_MARKS + 1);
    *inflater = (struct inflater){.owner = getpid(),
                                  .fd = fd,
                                  .extent = *extent,
                                  .near_step = near_step,
                                  .far_step = (share + near_step - 1) / near_step * near_step,
                                  .lock = PTHREAD_MUTEX_INITIALIZER};
    return 0;
}

void inflater_set_file(struct inflater *inflater, int fd)
{
    inflater->fd = fd;
}

bool inflater_is_inherited(const struct inflater *inflater)
{
    return inflater->owner != getpid();
}

void inflater_free(struct inflater *inflater)
{
    if (!inflater || inflater_is_inherited(inflater))
        return;
    for (size_t i = 0; i < STATES; i++)
        state_free(inflater->states[i]);
    pthread_mutex_destroy(&inflater->lock);
    free(inflater);
}

/* Inflates the next `size` bytes, at most a GiB. After a failure the state is of no use. */
static int state_inflate(const struct inflater *inflater, struct state *state, uint8_t *out,
                         size_t size)
{
    uint8_t packed[BUFFER_SIZE];
    z_stream *stream = &state->stream;
    stream->next_out = out;
    stream->avail_out = (uInt)size;
    while (stream->avail_out > 0) {
        /* What zlib leaves unused is read again next time, so take little more than is needed. */
        size_t count = min_u64(min_u64(sizeof packed, stream->avail_out + 256),
                               inflater->extent.packed_size - state->packed_position);
        int rc = file_read_at(inflater->fd, inflater->extent.offset + state->packed_position,
                              packed, count);
        if (rc < 0)
            return rc;
        stream->next_in = packed;
        stream->avail_in = (uInt)count;
        int status = inflate(stream, Z_NO_FLUSH);
        state->packed_position += count - stream->avail_in;
        stream->next_in = NULL;
        if (status == Z_MEM_ERROR)
            return error_no_memory();
        if (status != Z_OK && (status != Z_STREAM_END || stream->avail_out > 0))
            return error_set(EIO, "damaged deflate stream at byte %" PRIu64 " of %" PRIu64 ": %s",
                             state->position + size - stream->avail_out, inflater->extent.size,
                             stream->msg ? stream->msg : "it ends early");
    }
    state->crc = (uint32_t)crc32(state->crc, out, (uInt)size);
    state->position += size;
    return 0;
}

/* Leaves a copy of a state that stands on a step. Without memory, seeks are merely slower. */
static void leave_mark_locked(struct inflater *inflater, struct state *state, bool skipping)
{
    uint64_t position = state->position;
    struct state **mark = inflater->states + CURSORS;
    if (position % inflater->far_step == 0)
        mark += position / inflater->far_step;
    else if (skipping && position % inflater->near_step == 0)
        mark += FAR_MARKS + position / inflater->near_step % NEAR_MARKS;
    else
        return;
    if (!*mark || (*mark)->position != position) {
        state_free(*mark);
        *mark = state_new(state);
    }
}

/* Moves a cursor on by `size` bytes, which go to `out` unless that is NULL. */
static int advance_locked(struct inflater *inflater, struct state *cursor, uint8_t *out,
                          uint64_t size)
{
    uint8_t skipped[BUFFER_SIZE];
    for (uint64_t done = 0; done < size;) {
        uint64_t to_step = inflater->near_step - cursor->position % inflater->near_step;
        size_t count = min_u64(min_u64(size - done, to_step), out ? GIB : sizeof skipped);
        int rc = state_inflate(inflater, cursor, out ? out + done : skipped, count);
        if (rc < 0)
            return rc;
        done += count;
        if (inflater->seeking)
            leave_mark_locked(inflater, cursor, !out);
    }
    return 0;
}

/* Makes the first cursor the nearest state at or before `offset`. NULL for lack of memory. */
static struct state *choose_cursor_locked(struct inflater *inflater, uint64_t offset)
{
    struct state **states = inflater->states;
    struct state *best = NULL;
    size_t slot = 0;
    for (size_t i = 0; i < STATES; i++) {
        if (states[i] && states[i]->position <= offset &&
            (!best || states[i]->position > best->position)) {
            best = states[i];
            slot = i;
        }
    }
    /* A cursor that stands short of the offset may be another reader's, so it stays there. */
    if (!best || slot >= CURSORS || best->position < offset) {
        best = state_new(best);
        slot = CURSORS - 1;
        state_free(states[slot]);
    }
    for (; slot > 0; slot--)
        states[slot] = states[slot - 1];
    return states[0] = best;
}

static int read_locked(struct inflater *inflater, uint64_t offset, void *buffer, size_t size)
{
    struct state *cursor = choose_cursor_locked(inflater, offset);
    if (!cursor)
        return error_no_memory();
    uint64_t gap = offset - cursor->position;
    inflater->seeking |= gap >= MIN_STEP;

    int rc = advance_locked(inflater, cursor, NULL, gap);
    if (rc == 0)
        rc = advance_locked(inflater, cursor, buffer, size);
    bool finished = rc == 0 && cursor->position == inflater->extent.size;
    if (finished) {
        inflater->found_crc = cursor->crc;
        inflater->wrong_crc = cursor->crc != inflater->extent.crc;
    }
    if (finished || rc < 0) {
        state_free(cursor);
        inflater->states[0] = NULL;
    }
    return rc;
}

int inflater_read(struct inflater *inflater, uint64_t offset, void *buffer, size_t size)
{
    pthread_mutex_lock(&inflater->lock);
    int rc = inflater->wrong_crc ? 0 : read_locked(inflater, offset, buffer, size);
    if (inflater->wrong_crc)
        rc = extent_check_crc(&inflater->extent, inflater->found_crc);
    pthread_mutex_unlock(&inflater->lock);
    return rc;
}
