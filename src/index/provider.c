/* A filled index as a provider. Nothing in it changes any more, so it needs no lock. */
#include "base/util.h"
#include "index/inside.h"
#include "provider/name.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

struct index *index_of(npyfs_provider *provider)
{
    return CONTAINER_OF(provider, struct index, provider);
}

/* `number` is that of a record, or 0 for a folder. */
static struct entry entry_of(const struct index *index, uint32_t number)
{
    const struct record *record = number ? &index->records[number - 1] : NULL;
    const struct watch *file = record && record->watch ? record->watch : index->origin;
    int64_t time = file ? file->mtime_ns : 0;
    struct entry entry = {
        .folder = !record,
        .read_only = true,
        .attributes = {.mode = record ? 0644 : 0755,
                       .uid = index->uid,
                       .gid = index->gid,
                       .atime_ns = time,
                       .mtime_ns = time},
        .ctime_ns = file ? file->state.ctime_ns : 0,
        .version = index->version,
        .stamp = index->first_stamp + number,
    };
    if (record) {
        entry.array_count = 1;
        memcpy(entry.size, record->form->file_size, sizeof entry.size);
    }
    return entry;
}

/* Leaves in `*index` the one that has the path: itself, or that of its aliases. */
static int find(const struct index **index, const char *path, uint32_t *out_node,
                uint32_t *out_number)
{
    while (!tree_find(&(*index)->paths, path, out_node)) {
        if (!(*index)->aliases)
            return error_set(ENOENT, "there is no %s", path);
        *index = (*index)->aliases;
    }
    *out_number = *out_node == TREE_ROOT ? 0 : (*index)->paths.nodes[*out_node].value;
    return 0;
}

static int index_stat(npyfs_provider *provider, const char *path, struct entry *out_entry)
{
    const struct index *index = index_of(provider);
    uint32_t node, number;
    int rc = find(&index, path, &node, &number);
    if (rc == 0)
        *out_entry = entry_of(index, number);
    return rc;
}

static int open_tensor(const struct index *index, const struct record *record,
                       npyfs_tensor **out_tensor)
{
    const struct form *form = record->form;
    struct layout layout = {form->dtype, form->rank, form->fortran, form->items, form->bytes, {0}};
    memcpy(layout.shape, form->shape, form->rank * sizeof *form->shape);
    struct index_item item = {
        .layout = &layout,
        .offset = record->offset,
        .open = record->open,
        .extra = record->extra_size ? index->pool.data + record->pool_at : NULL,
        .extra_size = record->extra_size,
        .parts = index->parts,
    };
    int rc = record->watch ? watch_open(record->watch, &item.input) : 0;
    if (rc == 0)
        rc = index_item_open(&item, out_tensor);
    input_release(item.input);
    if (rc == 0) {
        (*out_tensor)->version = index->version;
        (*out_tensor)->header_size = 0;
    }
    return rc;
}

static int index_open(npyfs_provider *provider, const char *path, struct content **out_content)
{
    const struct index *index = index_of(provider);
    uint32_t node, number;
    int rc = find(&index, path, &node, &number);
    if (rc < 0)
        return rc;
    if (number == 0)
        return error_set(EISDIR, "%s is a folder", path);

    npyfs_tensor *tensor = NULL;
    rc = open_tensor(index, &index->records[number - 1], &tensor);
    if (rc != 0)
        return rc;
    struct entry entry = entry_of(index, number);
    rc = content_new(&entry, tensor, out_content);
    npyfs_tensor_release(tensor);
    return rc;
}

struct listing {
    const struct index *index;
    entry_fn *visit;
    void *context;
};

static int visit_node(void *context, const char *path, uint32_t number)
{
    const struct listing *listing = context;
    const struct index *index = listing->index;
    const struct record *record = number ? &index->records[number - 1] : NULL;
    const char *name =
        record && record->cut ? index->pool.data + record->pool_at + record->extra_size : NULL;
    struct entry entry = entry_of(index, number);
    return listing->visit(listing->context, path, name, &entry);
}

static int index_list(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
                      void *context)
{
    struct listing listing = {index_of(provider), visit, context};
    uint32_t node, number;
    int rc = find(&listing.index, folder, &node, &number);
    if (rc < 0)
        return rc;
    if (number)
        return error_set(ENOTDIR, "%s is no folder", folder);
    return tree_walk(&listing.index->paths, node, deep, visit_node, &listing);
}

static int index_give_metadata(npyfs_provider *provider, json_t **out_object)
{
    *out_object = json_incref(index_of(provider)->metadata);
    return 0;
}

static int index_usage(npyfs_provider *provider, struct usage *out_usage)
{
    const struct index *index = index_of(provider);
    *out_usage =
        (struct usage){.used = index->bytes, .capacity = index->bytes, .files = index->count};
    return 0;
}

static int index_notify(npyfs_provider *provider, npyfs_event event)
{
    if (event != NPYFS_EVENT_RESUME)
        watch_set_shed(&index_of(provider)->watches);
    return 0;
}

static int index_aspect(npyfs_provider *provider, enum aspect aspect, npyfs_provider **out_aspect)
{
    struct index *index = index_of(provider);
    if (aspect == ASPECT_FORMER_NAMES && index->aliases)
        *out_aspect = npyfs_provider_retain(&index->aliases->provider);
    return aspect == ASPECT_COMPANIONS ? companions_open(&index->companions, out_aspect) : 0;
}

static void index_destroy(npyfs_provider *provider)
{
    struct index *index = index_of(provider);
    for (struct table_link *link = table_next(&index->forms, NULL), *next; link; link = next) {
        next = table_next(&index->forms, link);
        struct form *form = CONTAINER_OF(link, struct form, link);
        dtype_release(form->dtype);
        free(form);
    }
    table_deinit(&index->forms);
    tree_deinit(&index->paths);
    watch_set_deinit(&index->watches);
    index_release(index->aliases);
    parts_release(index->parts);
    json_decref(index->metadata);
    companions_deinit(&index->companions);
    text_deinit(&index->pool);
    text_deinit(&index->name);
    text_deinit(&index->path);
    free(index->records);
    free(index);
}

const struct provider_ops index_ops = {
    .stat = index_stat,
    .open = index_open,
    .list = index_list,
    .metadata = index_give_metadata,
    .usage = index_usage,
    .notify = index_notify,
    .aspect = index_aspect,
    .destroy = index_destroy,
};
