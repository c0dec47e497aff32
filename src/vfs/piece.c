#include "vfs/piece.h"

#include "base/util.h"
#include "tensor/convert.h"
#include "tensor/widen.h"

#include <stdlib.h>
#include <string.h>

bool draft_widens(const struct draft *draft, const struct dtype *dtype)
{
    return draft->view == NPY_WIDE && dtype_widens(dtype);
}

void piece_deinit(struct piece *piece)
{
    text_deinit(&piece->header);
    npyfs_tensor_release(piece->tensor);
    npyfs_tensor_release(piece->narrow);
    piece->tensor = piece->narrow = NULL;
}

static int allocate(struct draft *draft, const struct layout *layout, size_t header_size,
                    npyfs_tensor **out_tensor)
{
    /* What fills a shared tensor is never adopted, so it need not take the arena's space. */
    int rc = draft->shared && layout->bytes <= 2 * draft->shared->layout.bytes
                 ? tensor_new(layout, out_tensor)
                 : provider_allocate(draft->provider, draft->path, layout, out_tensor);
    if (rc == 0)
        (*out_tensor)->header_size = (uint32_t)header_size;
    return rc;
}

int piece_make_own(struct draft *draft, struct piece *piece)
{
    if (piece->own)
        return 0;
    npyfs_tensor *copy;
    int rc = allocate(draft, &piece->tensor->layout, piece->header.size, &copy);
    if (rc < 0)
        return rc;
    rc = npyfs_tensor_read(piece->tensor, 0, copy->data, copy->layout.bytes);
    /* Rounding waits for the commit, since a write may end in the middle of a value. */
    npyfs_tensor *narrow = NULL;
    if (rc == 0 && piece->narrow)
        rc = convert_tensor(copy, &piece->narrow->layout, &narrow);
    if (rc < 0) {
        npyfs_tensor_release(copy);
        return rc;
    }
    npyfs_tensor_release(piece->tensor);
    npyfs_tensor_release(piece->narrow);
    piece->tensor = copy;
    piece->narrow = narrow;
    piece->own = true;
    return 0;
}

int piece_copy(struct draft *draft, uint64_t start, size_t header_size, const struct layout *layout,
               struct piece *out_piece)
{
    struct piece piece = {.start = start, .own = true};
    piece.header = (struct text){
        .data = calloc(1, header_size + 1), .size = header_size, .capacity = header_size + 1};
    int rc =
        piece.header.data ? allocate(draft, layout, header_size, &piece.tensor) : error_no_memory();
    if (rc == 0)
        rc = pieces_read(draft, start, piece.header.data, header_size);
    if (rc == 0)
        rc = pieces_read(draft, start + header_size, piece.tensor->data, layout->bytes);
    if (rc < 0)
        piece_deinit(&piece);
    *out_piece = piece;
    return rc;
}

size_t pieces_find(const struct draft *draft, uint64_t offset)
{
    size_t low = 0;
    for (size_t high = draft->piece_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (piece_end(&draft->pieces[middle]) <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void pieces_cut(struct draft *draft, size_t count)
{
    while (draft->piece_count > count)
        piece_deinit(&draft->pieces[--draft->piece_count]);
}

static int borrow(const struct draft *draft, uint64_t index, uint64_t start, struct piece *piece)
{
    *piece = (struct piece){.start = start};
    struct content *content = draft->base.content;
    int rc = content->ops->array(content, index, &piece->tensor);
    if (rc < 0)
        return rc;
    const struct layout *layout = &piece->tensor->layout;
    rc = npy_header_write(layout, draft->view, piece->tensor->header_size, &piece->header);
    if (rc < 0 || !draft_widens(draft, layout->dtype))
        return rc;
    if (!narrow_kernel(layout->dtype->id))
        return error_set(EINVAL,
                         "found a partial update of %s, which is shown widened; expected a whole "
                         "array, or an update under .raw",
                         layout_describe(layout).text);
    piece->narrow = piece->tensor;
    return convert_widened(piece->narrow, &piece->tensor);
}

int pieces_unfold(struct draft *draft, uint64_t start, uint64_t end)
{
    uint64_t first, first_start;
    int rc = reader_locate(&draft->base, start, &first, &first_start);
    if (rc < 0)
        return rc;
    size_t capacity = draft->base_count - first + draft->piece_count;
    struct piece *pieces = calloc(capacity, sizeof *pieces);
    if (!pieces)
        return error_no_memory();

    size_t count = 0;
    for (uint64_t at = first_start; at < end && first + count < draft->base_count; count++) {
        rc = borrow(draft, first + count, at, &pieces[count]);
        if (rc < 0) {
            for (size_t i = 0; i <= count; i++)
                piece_deinit(&pieces[i]);
            free(pieces);
            return rc;
        }
        at = piece_end(&pieces[count]);
    }

    pieces_cut(draft, end < draft->base_size ? 0 : draft->piece_count);
    for (size_t i = 0; i < draft->piece_count; i++)
        pieces[count++] = draft->pieces[i];
    free(draft->pieces);
    draft->pieces = pieces;
    draft->piece_count = count;
    draft->piece_capacity = capacity;
    draft->base_count = first;
    draft->base_size = first_start;
    if (first == 0)
        reader_deinit(&draft->base);
    return 0;
}

/* Copies from whatever holds `offset`, and lowers `end` to where that stops. */
static int read_stored(const struct draft *draft, uint64_t offset, uint64_t *end, void *buffer)
{
    if (offset >= draft->spill.start)
        return spill_read(&draft->spill, offset, buffer, *end - offset);
    if (offset < draft->base_size) {
        *end = min_u64(*end, draft->base_size);
        return reader_copy(&draft->base, offset, buffer, *end - offset);
    }
    const struct piece *piece = &draft->pieces[pieces_find(draft, offset)];
    uint64_t data_start = piece_data_start(piece);
    if (offset < data_start) {
        *end = min_u64(*end, data_start);
        memcpy(buffer, piece->header.data + (offset - piece->start), *end - offset);
        return 0;
    }
    *end = min_u64(*end, piece_end(piece));
    return npyfs_tensor_read(piece->tensor, offset - data_start, buffer, *end - offset);
}

int pieces_read(const struct draft *draft, uint64_t offset, void *buffer, size_t size)
{
    int rc = 0;
    for (uint64_t at = offset, end; rc == 0 && at < offset + size; at = end)
        if (ranges_probe(&draft->present, at, offset + size, &end))
            rc = read_stored(draft, at, &end, (char *)buffer + (at - offset));
    return rc;
}
