/* Reading, writing and truncating a draft. */
#include "vfs/piece.h"

#include "base/grow.h"
#include "base/util.h"
#include "tensor/convert.h"
#include "tensor/widen.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* While a header is due, bytes are spilled in steps, so that little of its data is copied twice. */
#define HEADER_STEP 512

int draft_init(struct draft *draft, npyfs_provider *provider, const char *path, enum npy_view view,
               struct content *current, bool keep)
{
    *draft = (struct draft){.provider = provider, .path = strdup(path), .view = view};
    spill_init(&draft->spill, 0);
    if (!draft->path)
        return error_no_memory();

    int rc = 0;
    if (current && current->entry.shared)
        rc = current->ops->array(current, 0, &draft->shared);
    if (rc < 0 || !current || !keep)
        return rc;

    draft->size = draft->base_size = draft->saved_size = current->entry.size[view];
    draft->base_count = current->entry.array_count;
    draft->spill.start = draft->size;
    const struct dtype *dtype = draft->shared ? draft->shared->layout.dtype : NULL;
    draft->patching = dtype && (!draft_widens(draft, dtype) || narrow_kernel(dtype->id));
    rc = reader_init(&draft->base, current, view);
    return rc < 0 ? rc : ranges_add(&draft->present, 0, draft->size);
}

void draft_deinit(struct draft *draft)
{
    pieces_cut(draft, 0);
    free(draft->pieces);
    reader_deinit(&draft->base);
    spill_deinit(&draft->spill);
    ranges_deinit(&draft->present);
    ranges_deinit(&draft->patch);
    npyfs_tensor_release(draft->shared);
    free(draft->path);
}

/*
 * Brings a range of our copy of a shared tensor up to date, except where it is patched. The copy
 * then knows what the kernel's pages held, which is how note_patch() tells what was stored in them.
 */
static int refresh_copy(struct draft *draft, uint64_t start, uint64_t limit)
{
    int rc = draft->base_size > 0 ? pieces_unfold(draft, 0, draft->base_size) : 0;
    if (rc < 0)
        return rc;
    struct piece *piece = &draft->pieces[0];
    uint64_t data_start = piece_data_start(piece);
    limit = min_u64(limit, piece_end(piece));
    npyfs_tensor *widened = NULL;
    rc = piece_make_own(draft, piece);
    if (rc == 0 && piece->narrow)
        rc = convert_widened(draft->shared, &widened);
    for (uint64_t at = max_u64(start, data_start), end; rc == 0 && at < limit; at = end)
        if (!ranges_probe(&draft->patch, at, limit, &end))
            rc = npyfs_tensor_read(widened ? widened : draft->shared, at - data_start,
                                   (char *)piece->tensor->data + (at - data_start), end - at);
    npyfs_tensor_release(widened);
    return rc;
}

int draft_read(struct draft *draft, uint64_t offset, void *buffer, size_t size)
{
    int rc = draft->patching ? refresh_copy(draft, offset, offset + size) : 0;
    if (!ranges_cover(&draft->present, offset, offset + size))
        memset(buffer, 0, size);
    return rc < 0 ? rc : pieces_read(draft, offset, buffer, size);
}

/* Of a mapping's pages only the elements that differ count: the job may have changed the rest. */
static int note_patch(struct draft *draft, const struct piece *piece, uint64_t offset,
                      const char *bytes, size_t size, bool mapped)
{
    if (!mapped)
        return ranges_add(&draft->patch, offset, offset + size);

    uint64_t data_start = piece_data_start(piece);
    uint64_t width = piece->tensor->layout.dtype->block_bytes;
    const char *old = (const char *)piece->tensor->data + (offset - data_start);
    int rc = 0;
    for (size_t at = 0, step; rc == 0 && at < size; at += step) {
        step = min_u64(width - (offset + at - data_start) % width, size - at);
        if (memcmp(old + at, bytes + at, step) != 0)
            rc = ranges_add(&draft->patch, offset + at, offset + at + step);
    }
    return rc;
}

/*
 * The kernel pads a file's last page with zeros, and writes them back with the page even if an
 * array was appended there meanwhile. No header begins with a zero.
 */
static bool is_stale_padding(const struct piece *piece, uint64_t offset, const char *bytes)
{
    return offset == piece->start && offset % (uint64_t)getpagesize() != 0 && bytes[0] == 0;
}

/* Writes into the header or the data that holds `offset`, and lowers `size` to what fits there. */
static int write_piece(struct draft *draft, uint64_t offset, const void *bytes, size_t *size,
                       bool mapped)
{
    struct piece *piece = &draft->pieces[pieces_find(draft, offset)];
    uint64_t data_start = piece_data_start(piece);
    if (mapped && is_stale_padding(piece, offset, bytes)) {
        *size = min_u64(*size, align_up(offset, (uint64_t)getpagesize()) - offset);
        return 0;
    }
    if (offset < data_start) {
        *size = min_u64(*size, data_start - offset);
        memcpy(piece->header.data + (offset - piece->start), bytes, *size);
        return 0;
    }
    *size = min_u64(*size, piece_end(piece) - offset);
    int rc = piece_make_own(draft, piece);
    if (rc == 0 && draft->patching && piece->start == 0)
        rc = note_patch(draft, piece, offset, bytes, *size, mapped);
    if (rc == 0)
        memcpy((char *)piece->tensor->data + (offset - data_start), bytes, *size);
    return rc;
}

/* npyz fills a length that it does not know yet with stars, and patches it at the end. */
static bool is_unfinished(const void *header, size_t size)
{
    return memmem(header, size, "(***", 4) != NULL;
}

/* Parses the header of the array at `start`, and checks it against a shared target. */
static int judge_header(const struct draft *draft, uint64_t start, const void *header, size_t size,
                        struct layout *out_layout)
{
    int rc = npy_header_parse(header, size, out_layout);
    if (rc < 0 || start > 0 || !draft->shared)
        return rc;
    rc = convert_check(out_layout, &draft->shared->layout);
    if (rc < 0)
        dtype_release(out_layout->dtype);
    return rc;
}

/* Refuses a write over the first header if its own bytes show that it would spoil the file. */
static int judge_overwrite(const struct draft *draft, const void *bytes, size_t size)
{
    size_t header_size;
    int rc = npy_header_measure(bytes, size, &header_size);
    if (rc < 0 || header_size == 0 || header_size > size || is_unfinished(bytes, header_size))
        return rc;
    struct layout layout;
    rc = judge_header(draft, 0, bytes, header_size, &layout);
    if (rc == 0)
        dtype_release(layout.dtype);
    return rc;
}

static int add_piece(struct draft *draft, const void *header, size_t header_size)
{
    uint64_t start = draft->spill.start;
    struct layout layout;
    int rc = grow(&draft->pieces, &draft->piece_capacity, draft->piece_count + 1);
    if (rc == 0)
        rc = judge_header(draft, start, header, header_size, &layout);
    if (rc != 0)
        return rc;

    struct piece *piece = &draft->pieces[draft->piece_count];
    rc = piece_copy(draft, start, header_size, &layout, piece);
    dtype_release(layout.dtype);
    if (rc < 0)
        return rc;
    draft->piece_count++;
    if (piece_end(piece) >= draft->size)
        spill_reset(&draft->spill, piece_end(piece));
    else
        spill_advance(&draft->spill, piece_end(piece));
    return 0;
}

/* Makes a piece if the spill begins with a whole header. Returns 1 if it did. */
static int take_header(struct draft *draft)
{
    uint64_t start = draft->spill.start, end;
    if (draft->no_header || !ranges_probe(&draft->present, start, UINT64_MAX, &end))
        return 0;

    char prefix[64];
    size_t header_size, prefix_size = min_u64(end - start, sizeof prefix);
    int rc = spill_read(&draft->spill, start, prefix, prefix_size);
    if (rc < 0)
        return rc;
    rc = npy_header_measure(prefix, prefix_size, &header_size);
    if (rc < 0 && start == 0)
        return rc;
    /* Behind an array, anything may be data that a rewritten header is about to claim. */
    draft->no_header = rc < 0;
    if (rc < 0 || header_size == 0 || header_size > end - start)
        return 0;

    char *header = malloc(header_size);
    rc = header ? spill_read(&draft->spill, start, header, header_size) : error_no_memory();
    if (rc == 0)
        rc = add_piece(draft, header, header_size);
    draft->no_header = rc == -EINVAL && is_unfinished(header, header_size);
    free(header);
    return draft->no_header ? 0 : rc < 0 ? rc : 1;
}

static void note_change_at(struct draft *draft, uint64_t offset)
{
    if (offset < draft->saved_size)
        draft->saved_size = 0;
    if (offset < draft->checked_size)
        draft->checked_size = 0;
}

static int write_step(struct draft *draft, uint64_t offset, const void *bytes, size_t *size,
                      bool mapped)
{
    bool spilled = offset >= draft->spill.start;
    if (spilled && !draft->no_header && ranges_cover(&draft->present, draft->spill.start, offset))
        *size = min_u64(*size, HEADER_STEP);
    int rc = spilled ? spill_write(&draft->spill, draft->provider, offset, bytes, *size)
                     : write_piece(draft, offset, bytes, size, mapped);
    if (rc == 0)
        rc = ranges_add(&draft->present, offset, offset + *size);
    if (rc < 0)
        return rc;

    draft->size = max_u64(draft->size, offset + *size);
    note_change_at(draft, offset);
    if (spilled)
        while ((rc = take_header(draft)) > 0)
            continue;
    return rc;
}

int draft_write(struct draft *draft, uint64_t offset, const void *bytes, size_t size, bool mapped)
{
    uint64_t end;
    if (!checked_add(offset, size, &end))
        return error_set(EFBIG, "found a write past the largest offset of a file");
    if (mapped && end > draft->size)
        size = draft->size - min_u64(offset, draft->size);
    int rc = offset == 0 && draft->spill.start > 0 ? judge_overwrite(draft, bytes, size) : 0;
    if (rc == 0 && offset < draft->base_size)
        rc = pieces_unfold(draft, offset, draft->base_size);

    for (size_t done = 0, step; rc == 0 && done < size; done += step) {
        step = size - done;
        rc = write_step(draft, offset + done, (const char *)bytes + done, &step, mapped);
    }
    return rc;
}

int draft_truncate(struct draft *draft, uint64_t size)
{
    if (size < draft->base_size) {
        int rc = pieces_unfold(draft, size, size);
        if (rc < 0)
            return rc;
    }
    if (size <= draft->spill.start) {
        size_t count = size > draft->base_size ? pieces_find(draft, size - 1) + 1 : 0;
        pieces_cut(draft, count);
        draft->patching &= size == draft->spill.start;
        spill_reset(&draft->spill, count ? piece_end(&draft->pieces[count - 1]) : draft->base_size);
        draft->no_header = false;
    }
    note_change_at(draft, size);
    ranges_cut(&draft->present, size);
    draft->size = size;
    return 0;
}

bool draft_has_gaps(const struct draft *draft)
{
    return !ranges_cover(&draft->present, 0, draft->size);
}

bool draft_is_bare_header(const struct draft *draft)
{
    return draft->base_count == 0 && draft->piece_count == 1 &&
           draft->size == draft->pieces[0].header.size;
}
