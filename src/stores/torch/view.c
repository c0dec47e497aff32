#include "stores/torch/view.h"

#include "base/util.h"
#include "tensor/strided.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The widest element, complex128. */
#define ITEM_MAX 16

/* What the index keeps of a view, with only as many strides as it has axes. */
struct view_item {
    struct extent storage;
    uint64_t offset;
    unsigned flags;
    bool dense;
    int64_t strides[NPYFS_MAX_RANK];
};

struct view_tensor {
    npyfs_tensor base;
    struct member member;
    struct view_item item;
};

static bool is_complex(enum dtype_id id)
{
    return id == DTYPE_COMPLEX32 || id == DTYPE_COMPLEX64 || id == DTYPE_COMPLEX128;
}

static bool is_integer(enum dtype_id id)
{
    return id >= DTYPE_INT8 && id <= DTYPE_UINT64;
}

static bool can_negate(enum dtype_id id)
{
    return id >= DTYPE_INT8 && id <= DTYPE_COMPLEX32;
}

static void reverse_bytes(uint8_t *number, size_t width)
{
    for (size_t low = 0, high = width - 1; low < high; low++, high--) {
        uint8_t byte = number[low];
        number[low] = number[high];
        number[high] = byte;
    }
}

static void negate(enum dtype_id id, uint8_t *number, size_t width)
{
    if (is_integer(id)) {
        uint64_t bits = 0;
        memcpy(&bits, number, width);
        bits = -bits;
        memcpy(number, &bits, width);
    } else {
        number[width - 1] ^= 0x80;
    }
}

/* Turns whole stored elements into values. Each part of a complex one is a number of its own. */
static void apply_flags(const struct dtype *dtype, unsigned flags, uint8_t *bytes, size_t size)
{
    size_t width = is_complex(dtype->id) ? dtype->block_bytes / 2 : dtype->block_bytes;
    bool negated = flags & VIEW_NEGATED, conjugated = flags & VIEW_CONJUGATED;
    bool imaginary = false;
    for (size_t at = 0; flags && at < size; at += width, imaginary = !imaginary) {
        if (flags & VIEW_BIG_ENDIAN)
            reverse_bytes(bytes + at, width);
        if (negated != (conjugated && imaginary))
            negate(dtype->id, bytes + at, width);
    }
}

/* The layout that strides apply to: packed elements can only be moved as the bytes they fill. */
static struct layout strided_layout(const struct layout *layout)
{
    struct layout bytes = *layout;
    if (layout->dtype->block_items > 1) {
        bytes.dtype = dtype_of(DTYPE_UINT8);
        bytes.shape[bytes.rank - 1] /= layout->dtype->block_items;
        bytes.items = bytes.bytes;
    }
    return bytes;
}

static int read_storage(void *member, uint64_t offset, void *buffer, size_t size)
{
    return member_read_unverified(member, offset, buffer, size);
}

static int read_elements(struct view_tensor *tensor, uint64_t offset, uint8_t *out, size_t size)
{
    const struct view_item *item = &tensor->item;
    struct layout layout = strided_layout(&tensor->base.layout);
    const uint8_t *mapping =
        item->storage.deflated ? NULL : tensor->member.input->map + item->storage.offset;
    struct strided_source source = {read_storage, &tensor->member, item->offset, mapping};
    int rc = item->dense ? read_storage(&tensor->member, item->offset + offset, out, size)
                         : strided_gather(&layout, item->strides, &source, offset, out, size);
    if (rc == 0)
        apply_flags(layout.dtype, item->flags, out, size);
    return rc;
}

static int view_read(npyfs_tensor *base, uint64_t offset, void *buffer, size_t size)
{
    struct view_tensor *tensor = CONTAINER_OF(base, struct view_tensor, base);
    size_t item_size = base->layout.dtype->block_bytes;
    int rc = 0;
    for (size_t done = 0, length; rc == 0 && done < size; done += length) {
        uint8_t *out = (uint8_t *)buffer + done;
        size_t within = (offset + done) % item_size, left = size - done;
        if (within == 0 && left >= item_size) {
            length = left - left % item_size;
            rc = read_elements(tensor, offset + done, out, length);
        } else {
            uint8_t item[ITEM_MAX];
            length = min_u64(left, item_size - within);
            if ((rc = read_elements(tensor, offset + done - within, item, item_size)) == 0)
                memcpy(out, item + within, length);
        }
    }
    int changed = input_verify(tensor->member.input);
    return changed < 0 ? changed : rc;
}

static void view_destroy(npyfs_tensor *base)
{
    struct view_tensor *tensor = CONTAINER_OF(base, struct view_tensor, base);
    member_deinit(&tensor->member);
    free(tensor);
}

static int open_item(const struct index_item *item, npyfs_tensor **out_tensor)
{
    static const struct tensor_ops ops = {.read = view_read, .destroy = view_destroy};
    struct view_tensor *tensor = malloc(sizeof *tensor);
    if (!tensor)
        return error_no_memory();
    tensor_init(&tensor->base, &ops, item->layout);
    const struct view_item *view = memcpy(&tensor->item, item->extra, item->extra_size);
    member_init(&tensor->member, item->input, &view->storage);

    /* The file holds the very values, only not densely, so they can be viewed with no copy. */
    if (!view->storage.deflated && !view->flags && item->layout->dtype->block_items == 1) {
        tensor->base.data = (void *)(item->input->map + view->storage.offset + view->offset);
        tensor->base.strides = view->strides;
        tensor->base.input = item->input;
    }
    *out_tensor = &tensor->base;
    return 0;
}

/* Packed elements unfold along the last axis, as they do in safetensors. */
static int find_layout(const struct view *view, struct layout *out_layout)
{
    const struct dtype *dtype = dtype_of(view->id);
    int64_t shape[NPYFS_MAX_RANK] = {1};
    memcpy(shape, view->shape, view->rank * sizeof *shape);
    size_t rank = dtype->block_items > 1 ? max_u64(view->rank, 1) : view->rank;
    if (rank > 0 && __builtin_mul_overflow(shape[rank - 1], dtype->block_items, &shape[rank - 1]))
        return error_set(EIO, "damaged: its last dimension is impossibly long");
    return layout_init(out_layout, dtype, rank, shape, false);
}

/* Checks that a view with elements lies within its storage, and chooses its order. */
static int place(struct layout *layout, struct view_item *kept)
{
    struct layout strided = strided_layout(layout);
    uint64_t before, after;
    int rc = strided_reach(&strided, kept->strides, &before, &after);
    if (rc < 0)
        return rc;
    if (!range_fits(kept->offset, after, kept->storage.size))
        return error_set(EIO,
                         "damaged: found a storage of %" PRIu64 " bytes, expected %" PRIu64
                         " at byte %" PRIu64,
                         kept->storage.size, after, kept->offset);
    kept->dense = strided_pick_order(&strided, kept->strides);
    if (layout->dtype->block_items == 1)
        layout->fortran = strided.fortran;
    else if (strided.fortran)
        kept->dense = false;
    return 0;
}

int view_describe(const struct view *view, struct found *found)
{
    struct view_item kept = {
        .storage = view->storage, .offset = view->offset, .flags = view->flags};
    memcpy(kept.strides, view->strides, view->rank * sizeof *view->strides);
    if (dtype_of(view->id)->block_bytes == 1)
        kept.flags &= ~(unsigned)VIEW_BIG_ENDIAN;
    if (!is_complex(view->id))
        kept.flags &= ~(unsigned)VIEW_CONJUGATED;
    if (kept.flags & VIEW_NEGATED && !can_negate(view->id))
        return error_set(ENOTSUP, "found a negated view of %s", dtype_of(view->id)->name);

    struct layout *layout = &found->layout;
    int rc = find_layout(view, layout);
    if (rc < 0 || layout->items == 0 || (rc = place(layout, &kept)) < 0)
        return rc;
    if (kept.dense && !kept.storage.deflated && !kept.flags) {
        found->offset = kept.storage.offset + kept.offset;
        return 0;
    }
    text_add(&found->extra, &kept,
             offsetof(struct view_item, strides) + layout->rank * sizeof *kept.strides);
    found->open = open_item;
    return text_status(&found->extra);
}

int view_to_tensor(const struct view *view, struct input *input, npyfs_tensor **out_tensor)
{
    struct found found = {0};
    int rc = view_describe(view, &found);
    struct index_item item = found_item(&found, input);
    if (rc == 0)
        rc = index_item_open(&item, out_tensor);
    found_deinit(&found);
    return rc;
}

int view_pack(const struct view *view, struct text *bytes)
{
    struct found found = {0};
    int rc = view_describe(view, &found);
    found_deinit(&found);
    text_add(bytes, view, offsetof(struct view, strides));
    text_add(bytes, view->strides, view->rank * sizeof *view->strides);
    text_add(bytes, view->shape, view->rank * sizeof *view->shape);
    return rc < 0 ? rc : text_status(bytes);
}

const char *view_unpack(const char *bytes, struct view *out_view)
{
    *out_view = (struct view){0};
    memcpy(out_view, bytes, offsetof(struct view, strides));
    bytes += offsetof(struct view, strides);
    size_t size = out_view->rank * sizeof(int64_t);
    memcpy(out_view->strides, bytes, size);
    memcpy(out_view->shape, bytes + size, size);
    return bytes + 2 * size;
}
