#include "view/feed.h"

#include "provider/name.h"
#include "tensor/cast.h"
#include "tensor/convert.h"
#include "tensor/slice.h"
#include "tensor/widen.h"
#include "text/read.h"

#include <inttypes.h>
#include <string.h>

/* The same shape and order, with another type. */
static int retype(const struct layout *layout, const struct dtype *dtype, struct layout *out_layout)
{
    return layout_init(out_layout, dtype, layout->rank, layout->shape, layout->fortran);
}

/* The type in which single elements of a tensor can be replaced. */
static const struct dtype *type_of_items(const struct dtype *stored)
{
    return stored->block_items > 1 ? dtype_of(DTYPE_FLOAT32) : stored;
}

/* Floats can be packed again. Quantizing is not ours to do, so such a tensor becomes float32. */
static const struct dtype *type_to_store(const struct dtype *stored)
{
    return narrow_kernel(stored->id) ? stored : type_of_items(stored);
}

/* Converts all of `values` into private memory of the layout `to`. Floats are rounded to fit. */
static int conform(npyfs_tensor *values, const struct layout *to, npyfs_tensor **out_tensor)
{
    const struct layout *from = &values->layout;
    if (layout_equal(from, to) && tensor_memory(values)) {
        *out_tensor = npyfs_tensor_retain(values);
        return 0;
    }
    _Atomic uint64_t overflows = 0;
    npyfs_tensor *rounded = NULL;
    bool floats = cast_reads(from->dtype) && cast_reads(to->dtype) && layout_same_shape(from, to);
    int rc = floats ? cast_tensor(values, type_of_items(to->dtype), &overflows, &rounded)
                    : convert_check(from, to);
    if (rc == 0)
        rc = tensor_new(to, out_tensor);
    if (rc == 0)
        rc = convert_into(rounded ? rounded : values, to, (*out_tensor)->data);
    npyfs_tensor_release(rounded);
    if (rc == 0 && overflows > 0)
        return error_set(EINVAL, "found %" PRIu64 " values that overflow, expected none for %s",
                         (uint64_t)overflows, layout_describe(to).text);
    return rc;
}

/* `part` has the values of the feed's slice, and is NULL if that has no index. */
static int put(struct feed *feed, npyfs_tensor *tensor, npyfs_tensor *part, uint64_t expected_stamp)
{
    struct change change = {.kind = CHANGE_PUT,
                            .flags = CHANGE_PARENTS,
                            .path = feed->path,
                            .name = feed->name,
                            .expected_stamp = expected_stamp,
                            .index = feed->index,
                            .part = part,
                            .tensors = &tensor,
                            .tensor_count = 1};
    if (feed->created && feed->attributes) {
        change.set = SET_MODE | SET_UID | SET_GID;
        change.attributes = *feed->attributes;
    }
    int rc = provider_commit(feed->provider, &change, 1, NULL);
    if (rc == 0 && feed->stamp != 0)
        feed->stamp = change.result.stamp;
    return rc;
}

static int feed_new(struct feed *feed, const void *bytes, size_t size)
{
    npyfs_tensor *values = NULL;
    bool created_before = feed->created;
    feed->created = true;
    int rc = feed->kind->parse(bytes, size, NULL, feed->form, &values);
    if (rc == 0)
        rc = put(feed, values, NULL, feed->stamp);
    feed->created = rc == 0 || created_before;
    npyfs_tensor_release(values);
    return rc;
}

static int feed_whole(struct feed *feed, const struct layout *present, const void *bytes,
                      size_t size)
{
    npyfs_tensor *values = NULL, *stored = NULL;
    int rc = feed->kind->parse(bytes, size, present, feed->form, &values);
    if (rc != 0)
        return rc;
    struct layout layout;
    bool as_stored = dtype_equal(values->layout.dtype, present->dtype);
    rc = retype(present, as_stored ? present->dtype : type_to_store(present->dtype), &layout);
    if (rc == 0)
        rc = conform(values, &layout, &stored);
    if (rc == 0)
        rc = put(feed, stored, NULL, feed->stamp);
    npyfs_tensor_release(stored);
    npyfs_tensor_release(values);
    return rc;
}

/* The rest of a shared tensor is its job's to change meanwhile, so only the part is written. */
static int patch_in_place(const struct feed *feed, npyfs_tensor *shared, uint64_t stamp,
                          const struct slice *slice, npyfs_tensor *part)
{
    npyfs_tensor *selected = NULL, *before = NULL;
    int rc = slice_open(slice, shared, &selected);
    if (rc == 0)
        rc = tensor_new(&slice->layout, &before);
    if (rc == 0)
        rc = npyfs_tensor_read(selected, 0, before->data, slice->layout.bytes);
    if (rc == 0) {
        struct change change = {.kind = CHANGE_TOUCH, .path = feed->path, .expected_stamp = stamp};
        slice_store(slice, part->data, &shared->layout, shared->data);
        rc = provider_commit(feed->provider, &change, 1, NULL);
        if (rc < 0)
            slice_store(slice, before->data, &shared->layout, shared->data);
    }
    npyfs_tensor_release(before);
    npyfs_tensor_release(selected);
    return rc;
}

static int patch_copy(struct feed *feed, npyfs_tensor *present, uint64_t stamp,
                      const struct slice *slice, npyfs_tensor *part)
{
    struct layout items, stored;
    npyfs_tensor *copy = NULL, *result = NULL;
    int rc = retype(&present->layout, part->layout.dtype, &items);
    if (rc == 0)
        rc = retype(&present->layout, type_to_store(present->layout.dtype), &stored);
    if (rc == 0)
        rc = provider_allocate(feed->provider, feed->path, &items, &copy);
    if (rc == 0)
        rc = convert_into(present, &items, copy->data);
    if (rc == 0) {
        slice_store(slice, part->data, &items, copy->data);
        rc = convert_tensor(copy, &stored, &result);
    }
    if (rc == 0)
        rc = put(feed, result, part, stamp);
    npyfs_tensor_release(result);
    npyfs_tensor_release(copy);
    return rc;
}

/* Gives the values for a slice, dense and in the type of single items, which the slice takes too.
 */
static int parse_part(const struct feed *feed, const struct layout *present, const void *bytes,
                      size_t size, struct slice *slice, npyfs_tensor **out_part)
{
    if (present->dtype->block_items > 1 && (feed->form == NPY_RAW || !dtype_widens(present->dtype)))
        return error_set(EINVAL,
                         "found a write to a slice of the raw blocks of %s, expected values",
                         layout_describe(present).text);
    npyfs_tensor *values = NULL;
    struct layout like;
    int rc = slice_init(slice, feed->index, present);
    if (rc == 0)
        rc = retype(&slice->layout, text_type_for(present->dtype), &like);
    if (rc == 0)
        rc = retype(&slice->layout, type_of_items(present->dtype), &slice->layout);
    if (rc == 0)
        rc = feed->kind->parse(bytes, size, &like, feed->form, &values);
    if (rc == 0)
        rc = conform(values, &slice->layout, out_part);
    npyfs_tensor_release(values);
    return rc == -ERANGE ? -EINVAL : rc;
}

/* A job patches its own tensor, so an offer is not waited for: its outline is enough. */
static int load_to_patch(const struct feed *feed, struct entry *out_entry,
                         npyfs_tensor **out_tensor)
{
    int rc = view_load(feed->provider, feed->path, false, out_entry, out_tensor);
    if (rc != 0 || out_entry->offered)
        return rc;
    npyfs_tensor_release(*out_tensor);
    return view_load(feed->provider, feed->path, true, out_entry, out_tensor);
}

/* -ESTALE if someone else replaced the tensor meanwhile. */
static int try_part(struct feed *feed, const void *bytes, size_t size)
{
    struct entry entry;
    struct slice slice;
    npyfs_tensor *present, *part = NULL;
    int rc = load_to_patch(feed, &entry, &present);
    if (rc != 0)
        return rc;
    rc = parse_part(feed, &present->layout, bytes, size, &slice, &part);
    if (rc == 0 && entry.offered)
        rc = put(feed, present, part, entry.stamp);
    else if (rc == 0 && entry.shared && present->layout.dtype->block_items == 1)
        rc = patch_in_place(feed, present, entry.stamp, &slice, part);
    else if (rc == 0)
        rc = patch_copy(feed, present, entry.stamp, &slice, part);
    npyfs_tensor_release(part);
    npyfs_tensor_release(present);
    return rc;
}

static int feed_part(struct feed *feed, const void *bytes, size_t size)
{
    int rc = -ESTALE;
    for (int attempt = 0; rc == -ESTALE && attempt < PROVIDER_MAX_ATTEMPTS; attempt++)
        rc = try_part(feed, bytes, size);
    return rc;
}

/* A model's own file, such as merges.txt, hides the view of that name, and so cannot feed. */
static int check_writable(const struct feed *feed)
{
    int rc = provider_writable(feed->provider, feed->path);
    if (rc < 0 || feed->index)
        return rc;
    struct text path = {0};
    struct entry entry = {0};
    text_add(&path, feed->path, strlen(feed->path) - strlen(NAME_SUFFIX));
    text_add_format(&path, ".%s", feed->kind->ending);
    rc = text_status(&path);
    if (rc == 0 && view_companion.stat(feed->provider, path.data, feed->form, &entry) == 0)
        rc = error_set(EROFS, "found a write to one of the model's own files, which are read-only");
    text_deinit(&path);
    return rc;
}

int feed_commit(struct feed *feed, const void *bytes, size_t size)
{
    int rc = check_writable(feed);
    if (rc < 0)
        return rc;
    if (feed->index)
        return feed_part(feed, bytes, size);

    struct entry entry = {0};
    npyfs_tensor *present;
    rc = view_load(feed->provider, feed->path, false, &entry, &present);
    if (entry.array_count > 1)
        return -EINVAL;
    if (rc == -ENOENT || (rc == 0 && feed->created))
        rc = feed_new(feed, bytes, size);
    else if (rc == 0)
        rc = feed_whole(feed, &present->layout, bytes, size);
    npyfs_tensor_release(present);
    return rc;
}

int feed_check_lines(const struct feed *feed, const void *bytes, size_t size)
{
    struct entry entry;
    struct slice slice;
    npyfs_tensor *present = NULL;
    int rc = check_writable(feed);
    if (rc == 0 && !feed->created &&
        view_load(feed->provider, feed->path, false, &entry, &present) == 0 &&
        slice_init(&slice, feed->index, &present->layout) == 0)
        rc = text_check_start(bytes, size, &slice.layout);
    npyfs_tensor_release(present);
    return rc;
}
