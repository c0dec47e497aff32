#include "stores/distributed/checkpoint.h"

#include "base/grow.h"
#include "base/util.h"
#include "index/parts.h"
#include "stores/damage.h"
#include "stores/torch/archive.h"
#include "tensor/chunks.h"

#include <stdlib.h>
#include <string.h>

int checkpoint_add_tensor(struct checkpoint *checkpoint, const char *name, size_t name_size,
                          enum dtype_id id, size_t rank, const int64_t *shape,
                          struct whole **out_whole)
{
    int added = map_add(&checkpoint->wholes, name, name_size, sizeof **out_whole, out_whole);
    struct whole *whole = *out_whole;
    if (added == 0 && (whole->id != id || whole->rank != rank))
        return error_set(EIO, "found another type or rank than an earlier file gives it");
    if (added <= 0)
        return added;
    if (checkpoint->wholes.count > INDEX_MAX_TENSORS)
        return error_too_many_tensors();
    whole->id = id;
    whole->rank = rank;
    text_add(&whole->name, name, name_size);
    if (grow(&whole->numbers, &whole->number_capacity, rank + 1) < 0 || whole->name.failed)
        return error_no_memory();
    memcpy(whole->numbers, shape, rank * sizeof *shape);
    return 1;
}

int checkpoint_add_chunk(struct checkpoint *checkpoint, struct whole *whole, const int64_t *box,
                         struct piece piece)
{
    size_t rank = whole->rank, box_size = 2 * rank * sizeof *box;
    struct text *key = &checkpoint->key;
    uintptr_t identity = (uintptr_t)whole;
    void *unused;
    text_truncate(key, 0);
    text_add(key, &identity, sizeof identity);
    text_add(key, box, box_size);
    int added = key->failed ? text_status(key)
                            : map_add(&checkpoint->boxes, key->data, key->size, 0, &unused);
    if (added <= 0)
        return added;

    size_t used = rank + 2 * rank * whole->count;
    if (grow(&whole->numbers, &whole->number_capacity, used + 2 * rank) < 0 ||
        grow(&whole->pieces, &whole->piece_capacity, whole->count + 1) < 0)
        return error_no_memory();
    memcpy(whole->numbers + used, box, box_size);
    whole->pieces[whole->count++] = piece;
    return 0;
}

/* The chunks of an open tensor. Its copy of the item's extra bytes has the pieces, then the boxes.
 */
struct pieces {
    struct chunk_source source;
    struct parts *parts;
    const struct dtype *dtype;
    size_t rank;
    const int64_t *boxes;
    struct piece list[];
};

static int open_in_file(const struct pieces *pieces, size_t number, struct input *input,
                        npyfs_tensor **out_chunk)
{
    const struct piece *piece = &pieces->list[number];
    const int64_t *lengths = pieces->boxes + (2 * number + 1) * pieces->rank;
    struct layout layout;
    int rc = layout_init(&layout, pieces->dtype, pieces->rank, lengths, false);
    if (rc < 0)
        return rc;
    if (!piece->archived)
        return tensor_from_input(&layout, input, piece->offset, out_chunk);

    if ((rc = torch_archive_open_tensor(input, piece->offset, piece->size, out_chunk)) < 0)
        return rc;
    const struct layout *found = &(*out_chunk)->layout;
    if (layout_same_shape(found, &layout) && dtype_equal(found->dtype, layout.dtype))
        return 0;
    rc = error_set(EIO, "damaged: found %s, expected %s", layout_describe(found).text,
                   layout_describe(&layout).text);
    npyfs_tensor_release(*out_chunk);
    *out_chunk = NULL;
    return rc;
}

static int open_piece(struct chunk_source *source, size_t number, npyfs_tensor **out_chunk)
{
    const struct pieces *pieces = CONTAINER_OF(source, struct pieces, source);
    struct input *input;
    int rc = parts_open(pieces->parts, pieces->list[number].part, &input);
    if (rc < 0)
        return rc;
    rc = open_in_file(pieces, number, input, out_chunk);
    if (rc < 0)
        rc = error_prefix(is_lack_of_resources(rc) ? rc : -EIO,
                          "the chunk at byte %" PRIu64 " of %s", pieces->list[number].offset,
                          input->path);
    input_release(input);
    return rc;
}

static void destroy_pieces(struct chunk_source *source)
{
    struct pieces *pieces = CONTAINER_OF(source, struct pieces, source);
    parts_release(pieces->parts);
    free(pieces);
}

static int open_whole(const struct index_item *item, npyfs_tensor **out_tensor)
{
    const struct layout *layout = item->layout;
    struct pieces *pieces = malloc(sizeof *pieces + item->extra_size);
    if (!pieces)
        return error_no_memory();
    size_t count = item->extra_size / (sizeof(struct piece) + 2 * layout->rank * sizeof(int64_t));
    *pieces = (struct pieces){.source = {open_piece, destroy_pieces},
                              .parts = parts_retain(item->parts),
                              .dtype = layout->dtype,
                              .rank = layout->rank,
                              .boxes = (const void *)(pieces->list + count)};
    if (count > 0)
        memcpy(pieces->list, item->extra, item->extra_size);
    struct tiling tiling = {.count = count, .boxes = pieces->boxes};
    return tensor_from_chunks(layout, &tiling, &pieces->source, out_tensor);
}

static int add_whole(struct checkpoint *checkpoint, struct whole *whole, struct input *origin,
                     uint64_t *clashes)
{
    struct layout layout;
    struct tiling tiling = {.count = whole->count, .boxes = whole->numbers + whole->rank};
    int rc = layout_init(&layout, dtype_of(whole->id), whole->rank, whole->numbers, false);
    if (rc == 0 && (rc = tiling_check(&layout, &tiling)) == -ENOTSUP) {
        index_skip(checkpoint->index, whole->name.data, whole->name.size, "%s", npyfs_last_error());
        return 0;
    }
    if (rc < 0)
        return error_prefix(rc, "tensor %s", whole->name.data);

    struct text *extra = &checkpoint->key;
    text_truncate(extra, 0);
    text_add(extra, whole->pieces, whole->count * sizeof *whole->pieces);
    text_add(extra, tiling.boxes, whole->count * 2 * whole->rank * sizeof *tiling.boxes);
    struct index_item item = {.layout = &layout,
                              .input = origin,
                              .open = open_whole,
                              .extra = extra->data,
                              .extra_size = extra->size};
    return extra->failed ? text_status(extra)
                         : index_add_numbered(checkpoint->index, &item, &whole->name, clashes);
}

int checkpoint_finish(struct checkpoint *checkpoint, struct input *origin)
{
    uint64_t clashes = 0;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < checkpoint->wholes.count; i++) {
        struct whole *whole = map_at(&checkpoint->wholes, i);
        if (whole->id != DTYPE_OTHER)
            rc = add_whole(checkpoint, whole, origin, &clashes);
    }
    return rc;
}

void checkpoint_deinit(struct checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->wholes.count; i++) {
        struct whole *whole = map_at(&checkpoint->wholes, i);
        text_deinit(&whole->name);
        free(whole->numbers);
        free(whole->pieces);
    }
    map_deinit(&checkpoint->wholes);
    map_deinit(&checkpoint->boxes);
    text_deinit(&checkpoint->key);
}
