/*
 * w.txt and w.csv. The text is made a piece at a time, and only the last piece is kept. Where each
 * piece begins is remembered, so that a reader can go back at the cost of one piece.
 */
#include "view/kind.h"

#include "base/grow.h"
#include "base/util.h"
#include "text/read.h"
#include "text/write.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define NO_PIECE UINT64_MAX

struct text_view {
    struct view view;
    struct text_writer writer;

    pthread_mutex_t lock; /* for all that follows */
    uint64_t piece;       /* the one that `text` holds */
    struct text text;
    /* Where each piece that has been made so far ends. */
    uint64_t *ends;
    size_t end_count;
    size_t end_capacity;
};

static uint64_t start_of(const struct text_view *self, uint64_t piece)
{
    return piece > 0 ? self->ends[piece - 1] : 0;
}

/* Makes a piece that was made before, or the one after those. */
static int make_piece(struct text_view *self, uint64_t piece)
{
    self->piece = NO_PIECE;
    text_truncate(&self->text, 0);
    int rc = grow(&self->ends, &self->end_capacity, self->end_count + 1);
    if (rc == 0)
        rc = text_writer_add_piece(&self->writer, piece, &self->text);
    if (rc < 0)
        return rc;
    uint64_t end = start_of(self, piece) + self->text.size;
    if (piece == self->end_count)
        self->ends[self->end_count++] = end;
    if (self->ends[piece] != end)
        return error_set(EIO, "found that the job changed this shared tensor between two reads of "
                              "the same text");
    self->piece = piece;
    return 0;
}

/* The first piece that is known to end after `offset`; else the first that is not known. */
static uint64_t find_piece(const struct text_view *self, uint64_t offset)
{
    size_t low = 0, high = self->end_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (self->ends[middle] > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static ssize_t read_locked(struct text_view *self, uint64_t offset, char *buffer, size_t size)
{
    size_t done = 0;
    for (uint64_t piece;
         done < size && (piece = find_piece(self, offset)) < self->writer.piece_count;) {
        int rc = piece == self->piece ? 0 : make_piece(self, piece);
        if (rc < 0)
            return rc;
        if (offset >= self->ends[piece])
            continue;
        size_t step = min_u64(size - done, self->ends[piece] - offset);
        memcpy(buffer + done, self->text.data + (offset - start_of(self, piece)), step);
        done += step;
        offset += step;
    }
    return (ssize_t)done;
}

static ssize_t read_text(struct view *view, uint64_t offset, void *buffer, size_t size)
{
    struct text_view *self = CONTAINER_OF(view, struct text_view, view);
    pthread_mutex_lock(&self->lock);
    ssize_t done = read_locked(self, offset, buffer, size);
    pthread_mutex_unlock(&self->lock);
    return done;
}

static void destroy_text(struct view *view)
{
    struct text_view *self = CONTAINER_OF(view, struct text_view, view);
    text_writer_deinit(&self->writer);
    pthread_mutex_destroy(&self->lock);
    text_deinit(&self->text);
    free(self->ends);
    free(self);
}

static int open_text(npyfs_tensor *tensor, char separator, struct view **out_view)
{
    static const struct view_ops ops = {.read = read_text, .destroy = destroy_text};
    struct text_view *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    view_init(&self->view, &ops, VIEW_SIZE_UNKNOWN);
    pthread_mutex_init(&self->lock, NULL);
    int rc = text_writer_init(&self->writer, tensor, separator);
    if (rc == 0)
        rc = make_piece(self, 0);
    if (rc < 0) {
        destroy_text(&self->view);
        return rc;
    }
    if (self->writer.piece_count == 1)
        self->view.size = self->text.size;
    *out_view = &self->view;
    return 0;
}

static int open_txt(const struct view_subject *subject, struct view **out_view)
{
    return open_text(subject->tensor, ' ', out_view);
}

static int open_csv(const struct view_subject *subject, struct view **out_view)
{
    return open_text(subject->tensor, ',', out_view);
}

static int parse_text(const void *bytes, size_t size, const struct layout *like, enum npy_view form,
                      npyfs_tensor **out_tensor)
{
    (void)form;
    return text_read(bytes, size, like, out_tensor);
}

const struct view_kind view_txt = {.ending = "txt", .open = open_txt, .parse = parse_text};
const struct view_kind view_csv = {.ending = "csv", .open = open_csv, .parse = parse_text};
