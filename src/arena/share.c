/* Shared tensors: making one, and holding it as a job. */
#include "arena/array.h"
#include "arena/commit.h"
#include "arena/objects.h"
#include "tensor/convert.h"

#include <stdlib.h>
#include <string.h>

struct holding {
    const struct place *place;
    npyfs_tensor *tensor;
    uint64_t hold;
};

/* Under the writer lock, because that is where a removal looks for holds. */
static int run_hold(struct writer *writer, void *context)
{
    struct holding *holding = context;
    struct spot spot;
    int rc = record_lookup(lens_of(writer), holding->place->path, &spot);
    uint64_t stamp = holding->place->entry.stamp - writer->arena->stamp_base;
    if (rc == -ENOENT || (rc == 0 && spot.record.stamp != stamp))
        return error_set(ESTALE, "it keeps being replaced");
    if (rc == 0)
        rc = objects_find_hold(writer, spot.record.id, &holding->hold);
    if (rc == 0)
        rc = writer_lease(writer, holding->hold);
    spot.record.version = max_u64(spot.record.version, spot.moved);
    if (rc == 0 && !holding->tensor)
        rc = array_map(writer->arena, writer->catalog, &spot.record, 0, &holding->tensor);
    return rc;
}

static int require_layout(const struct layout *found, const struct layout *expected)
{
    if (dtype_equal(found->dtype, expected->dtype) && layout_same_shape(found, expected))
        return 0;
    return error_set(EINVAL, "found %s, expected %s", layout_describe(found).text,
                     layout_describe(expected).text);
}

static int hold(npyfs_arena *arena, const struct place *place, const struct layout *layout,
                npyfs_tensor **out_tensor)
{
    struct holding holding = {.place = place};
    int rc = arena_write(arena, &(struct write_job){.run = run_hold, .context = &holding});
    if (rc == 0) {
        array_adopt_hold(holding.tensor, holding.hold);
        rc = require_layout(&holding.tensor->layout, layout);
    }
    if (rc < 0)
        npyfs_tensor_release(holding.tensor);
    else
        *out_tensor = holding.tensor;
    return rc;
}

/* Gives the versioned tensor at the place, if any, and the stamp of whatever file is there. */
static int open_existing(npyfs_provider *provider, const struct place *place,
                         const struct layout *layout, npyfs_tensor **out_old, uint64_t *out_stamp)
{
    struct content *content;
    int rc = provider_open(provider, place->path, &content);
    if (rc < 0)
        return rc == -ENOENT ? 0 : rc;
    *out_stamp = content->entry.stamp;
    if (content->entry.shared)
        rc = error_set(ESTALE, "it keeps being replaced");
    else if (content->entry.array_count > 1)
        rc = error_set(EINVAL, "found a file of several arrays, expected a tensor");
    else if (content->entry.array_count == 1 &&
             (rc = content->ops->array(content, 0, out_old)) == 0)
        rc = require_layout(&(*out_old)->layout, layout);
    content_release(content);
    return rc;
}

/* Readers of a versioned tensor count on it never changing, so it is copied and replaced. */
static int make_shared(npyfs_provider *provider, const char *name, struct place *place,
                       const struct layout *layout)
{
    npyfs_tensor *old = NULL, *draft = NULL;
    struct change put = {.kind = CHANGE_PUT,
                         .flags = CHANGE_PARENTS | CHANGE_SHARE,
                         .path = place->path,
                         .name = place->cut ? name : NULL,
                         .tensors = &draft,
                         .tensor_count = 1};
    int rc = open_existing(provider, place, layout, &old, &put.expected_stamp);
    put.flags |= put.expected_stamp ? 0 : CHANGE_EXCLUSIVE;
    if (rc == 0)
        rc = provider_allocate(provider, place->path, layout, &draft);
    if (rc == 0 && old)
        rc = convert_into(old, layout, draft->data);
    else if (rc == 0)
        memset(draft->data, 0, layout->bytes);
    if (rc == 0)
        rc = provider_commit(provider, &put, 1, NULL);
    place->entry = put.result;
    npyfs_tensor_release(draft);
    npyfs_tensor_release(old);
    return rc;
}

static int share(npyfs_arena *arena, const char *name, const struct layout *layout,
                 npyfs_tensor **out_tensor)
{
    npyfs_provider *provider = &arena->present.provider;
    int rc = -ESTALE;
    for (int attempt = 0; (rc == -ESTALE || rc == -EEXIST) && attempt < PROVIDER_MAX_ATTEMPTS;
         attempt++) {
        struct place place;
        rc = provider_find(provider, name, &place);
        if (rc == 0 && !(place.exists && place.entry.shared))
            rc = make_shared(provider, name, &place, layout);
        if (rc == 0)
            rc = hold(arena, &place, layout, out_tensor);
        free(place.path);
    }
    return rc;
}

int npyfs_arena_share(npyfs_arena *arena, const char *name, const char *dtype, size_t rank,
                      const int64_t *shape, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    if (!name || !dtype || (rank > 0 && !shape))
        return error_set(EINVAL, "found NULL, expected a name, a dtype and a shape");
    const struct dtype *type;
    int rc = provider_writable(&arena->present.provider, "");
    if (rc == 0 && (rc = dtype_parse(dtype, &type)) == 0) {
        struct layout layout;
        rc = layout_init(&layout, type, rank, shape, false);
        if (rc == 0)
            rc = share(arena, name, &layout, out_tensor);
        dtype_release(type);
    }
    return rc < 0 ? error_prefix(rc, "cannot share %s", name) : 0;
}
