#include "stores/hdf5/listing.h"

#include "base/bytes.h"
#include "stores/damage.h"
#include "stores/hdf5/chunked.h"

void listing_add_number(struct text *listing, uint64_t number)
{
    text_add(listing, &number, sizeof number);
}

void listing_add_string(struct text *listing, const void *bytes, size_t size)
{
    listing_add_number(listing, size);
    text_add(listing, bytes, size);
    text_add(listing, (char[8]){0}, 8 - size % 8);
}

static const char *take(struct listing_cursor *cursor, uint64_t size)
{
    cursor->broken |= size > cursor->size;
    if (cursor->broken)
        return NULL;
    cursor->at += size;
    cursor->size -= size;
    return cursor->at - size;
}

uint64_t listing_take_number(struct listing_cursor *cursor)
{
    const char *bytes = take(cursor, 8);
    return bytes ? load_u64(bytes) : 0;
}

struct listing_cursor listing_take_string(struct listing_cursor *cursor)
{
    uint64_t size = listing_take_number(cursor);
    const char *bytes = take(cursor, size), *padding = take(cursor, 8 - size % 8);
    cursor->broken |= !padding || *padding;
    return cursor->broken ? (struct listing_cursor){"", 0, true}
                          : (struct listing_cursor){bytes, size, false};
}

int error_broken_listing(void)
{
    return error_set(EIO, "damaged: what libhdf5 made of the file makes no sense");
}

static int open_compact(const struct index_item *item, npyfs_tensor **out_tensor)
{
    int rc = tensor_new(item->layout, out_tensor);
    if (rc == 0 && item->extra_size > 0)
        memcpy((*out_tensor)->data, item->extra, item->extra_size);
    if (rc == 0)
        (*out_tensor)->flags = 0;
    return rc;
}

/* Completes an item that has its layout. */
static int take_storage(struct listing_cursor *cursor, enum hdf5_record kind,
                        struct index_item *item)
{
    if (kind == HDF5_CONTIGUOUS) {
        item->offset = listing_take_number(cursor);
        return cursor->broken ? error_broken_listing() : 0;
    }
    struct listing_cursor extra = listing_take_string(cursor);
    item->extra = extra.at;
    item->extra_size = extra.size;
    item->open = kind == HDF5_COMPACT ? open_compact : hdf5_chunked_open;
    if (cursor->broken || (kind == HDF5_COMPACT && extra.size != item->layout->bytes))
        return error_broken_listing();
    return kind == HDF5_CHUNKED ? hdf5_chunked_check(item) : 0;
}

static int take_dataset(struct index *index, struct listing_cursor *cursor, enum hdf5_record kind,
                        struct index_item item)
{
    const char *type = listing_take_string(cursor).at;
    uint64_t rank = listing_take_number(cursor);
    int64_t shape[NPYFS_MAX_RANK];
    for (size_t axis = 0; axis < rank && axis < NPYFS_MAX_RANK; axis++)
        shape[axis] = (int64_t)listing_take_number(cursor);
    if (cursor->broken || rank > NPYFS_MAX_RANK)
        return error_broken_listing();

    const struct dtype *dtype = NULL;
    struct layout layout;
    item.layout = &layout;
    int rc = dtype_parse(type, &dtype);
    if (rc == 0)
        rc = layout_init(&layout, dtype, rank, shape, false);
    if (rc == -EINVAL) {
        index_skip(index, item.name, item.name_size, "%s", npyfs_last_error());
        if (kind == HDF5_CONTIGUOUS)
            listing_take_number(cursor);
        else
            listing_take_string(cursor);
        rc = 0;
    } else if (rc == 0) {
        rc = take_storage(cursor, kind, &item);
        rc = rc < 0 ? error_prefix(rc, "tensor %s", item.name) : index_add(index, &item);
    }
    dtype_release(dtype);
    return rc;
}

static int take_failure(struct listing_cursor *cursor)
{
    int code = listing_take_number(cursor) == ENOTSUP ? ENOTSUP : EIO;
    const char *message = listing_take_string(cursor).at;
    return *message ? error_set(code, "%s", message) : error_broken_listing();
}

int hdf5_load_listing(struct index *index, struct input *input, const char *listing, size_t size)
{
    struct listing_cursor cursor = {listing, size, false};
    for (;;) {
        uint64_t kind = listing_take_number(&cursor);
        if (cursor.broken || kind > HDF5_CHUNKED)
            return error_broken_listing();
        if (kind == HDF5_END || kind == HDF5_FAILURE)
            return kind == HDF5_END ? 0 : take_failure(&cursor);

        struct listing_cursor name = listing_take_string(&cursor);
        struct index_item item = {.name = name.at, .name_size = name.size, .input = input};
        int rc = 0;
        if (kind == HDF5_LEFT_OUT)
            index_skip(index, name.at, name.size, "%s", listing_take_string(&cursor).at);
        else if (kind == HDF5_NOTE)
            index_note(index, "%s: %.400s is not shown: %s", input->path, name.at,
                       listing_take_string(&cursor).at);
        else
            rc = take_dataset(index, &cursor, (enum hdf5_record)kind, item);
        if (rc < 0)
            return rc;
    }
}
