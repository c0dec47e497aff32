#include "arena/describe.h"

#include "arena/array.h"
#include "arena/list.h"
#include "provider/name.h"

#include <string.h>

#define LAYOUT_HEAD offsetof(struct layout, shape)

struct description {
    const struct view *view;
    struct catalog *catalog;
    bool of_root;
    struct gathered gathered;
    /* The layout of each file of one array, in order, without its unused dimensions. */
    struct text layouts;
    size_t next_layout;
    layout_fn *visit;
    void *context;
};

static bool has_layout(const struct entry *entry)
{
    return !entry->folder && entry->array_count == 1;
}

static int gather_layout(struct description *description, const struct listed_record *listed)
{
    struct array_row row;
    struct layout layout;
    int rc = array_read(description->catalog, &listed->record, 0, &row, &layout);
    if (rc < 0)
        return error_prefix(rc, "%s", listed->path);
    text_add(&description->layouts, &layout, LAYOUT_HEAD + layout.rank * sizeof *layout.shape);
    rc = text_status(&description->layouts);
    if (rc < 0)
        dtype_release(layout.dtype);
    return rc;
}

static int gather(void *context, const struct listed_record *listed)
{
    struct description *description = context;
    if (description->of_root && path_within(listed->path, ARENA_HIDDEN))
        return 0;
    struct entry entry = record_entry(description->view, &listed->record, listed->moved);
    int rc = has_layout(&entry) ? gather_layout(description, listed) : 0;
    return rc < 0 ? rc : gathered_add(&description->gathered, listed->path, listed->name, &entry);
}

/* The caller releases its dtype. */
static void take_layout(struct description *description, struct layout *out_layout)
{
    const char *stored = description->layouts.data + description->next_layout;
    memcpy(out_layout, stored, LAYOUT_HEAD);
    size_t shape_size = out_layout->rank * sizeof *out_layout->shape;
    memcpy(out_layout->shape, stored + LAYOUT_HEAD, shape_size);
    description->next_layout += LAYOUT_HEAD + shape_size;
}

static int show(void *context, const char *path, const char *name, const struct entry *entry)
{
    struct description *description = context;
    if (!has_layout(entry))
        return description->visit(description->context, path, name, entry, NULL);
    struct layout layout;
    take_layout(description, &layout);
    int rc = description->visit(description->context, path, name, entry, &layout);
    dtype_release(layout.dtype);
    return rc;
}

int arena_describe(npyfs_provider *provider, const char *path, layout_fn *visit, void *context)
{
    const struct view *view = view_of(provider);
    struct description description = {view, .of_root = !*path, .visit = visit, .context = context};
    int rc = connections_read(view->pool, &description.catalog);
    if (rc < 0)
        return rc;
    struct lens lens = {description.catalog, &view->snapshot};
    struct spot spot;
    rc = record_lookup(lens, path, &spot);
    if (rc == 0 && record_is_folder(&spot.record))
        rc = list_records(lens, path, &spot, true, gather, &description);
    else if (rc == 0)
        rc = gather(&description,
                    &(struct listed_record){path, .moved = spot.moved, .record = spot.record});
    connections_give(view->pool, description.catalog);

    rc = gathered_finish(&description.gathered, rc, show, &description);
    while (description.next_layout < description.layouts.size) {
        struct layout unshown;
        take_layout(&description, &unshown);
        dtype_release(unshown.dtype);
    }
    text_deinit(&description.layouts);
    return rc;
}
