#include "index/inside.h"

#include "base/grow.h"
#include "base/util.h"
#include "provider/name.h"
#include "tensor/float_mode.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int index_new(const npyfs_options *options, struct index **out_index)
{
    /* No two indexes share a stamp, since a name may pass from one store to another. */
    static _Atomic uint64_t next_stamp = 1;

    struct index *index = *out_index = calloc(1, sizeof *index);
    if (!index || !(index->metadata = json_object())) {
        free(index);
        *out_index = NULL;
        return error_no_memory();
    }
    provider_init(&index->provider, &index_ops);
    index->version = 1;
    index->uid = geteuid();
    index->gid = getegid();
    index->first_stamp = atomic_fetch_add(&next_stamp, INDEX_MAX_TENSORS + 1);
    if (options) {
        index->warn = options->warn;
        index->warn_context = options->warn_context;
    }
    return 0;
}

npyfs_provider *index_provider(struct index *index)
{
    return &index->provider;
}

void index_release(struct index *index)
{
    npyfs_provider_release(index ? &index->provider : NULL);
}

void index_follow(struct index *index, const struct index *old)
{
    index->version = old->version + 1;
    watch_set_follow(&index->watches, &old->watches);
    if (index->aliases)
        index_follow(index->aliases, old);
}

void index_set_edition(struct index *index, enum edition edition)
{
    index->edition = edition;
}

bool index_allows_additions(const struct index *index)
{
    return index->edition != EDITION_FIRST;
}

bool index_renames(struct index *index)
{
    return index->renamed = index->edition < EDITION_FIRST_NAMES;
}

bool index_has_renamed(const struct index *index)
{
    return index->renamed;
}

void index_set_aliases(struct index *index, struct index *first)
{
    index->aliases = first;
}

size_t index_count(const struct index *index)
{
    return index->count;
}

const struct parts *index_parts(const struct index *index)
{
    return index->parts;
}

bool index_has_read(const struct index *index, const char *path)
{
    return watch_find(&index->watches, path) || parts_include(index->parts, path);
}

struct watch_set *index_watches(struct index *index)
{
    return &index->watches;
}

struct json_t *index_metadata(struct index *index)
{
    return index->metadata;
}

const char *index_set_scope(struct index *index, const char *scope)
{
    const char *before = index->scope;
    index->scope = scope;
    return before;
}

static bool form_is(const struct form *form, const struct layout *layout)
{
    return form->rank == layout->rank && form->fortran == layout->fortran &&
           memcmp(form->shape, layout->shape, layout->rank * sizeof *layout->shape) == 0 &&
           dtype_equal(form->dtype, layout->dtype);
}

static int intern_form(struct index *index, const struct layout *layout,
                       const struct form **out_form)
{
    size_t shape_size = layout->rank * sizeof *layout->shape;
    const struct dtype *dtype = layout->dtype;
    uint64_t hash = table_hash(layout->shape, shape_size) +
                    (dtype->id ? dtype->id : table_hash(dtype->descr, strlen(dtype->descr)));
    for (struct table_link *link = table_find(&index->forms, hash); link;
         link = table_find_next(link)) {
        *out_form = CONTAINER_OF(link, struct form, link);
        if (form_is(*out_form, layout))
            return 0;
    }

    struct form *form = malloc(sizeof *form + shape_size);
    int rc = form ? table_insert(&index->forms, &form->link, hash) : error_no_memory();
    if (rc < 0) {
        free(form);
        return rc;
    }
    form->dtype = dtype_retain(dtype);
    form->rank = (uint32_t)layout->rank;
    form->fortran = layout->fortran;
    form->items = layout->items;
    form->bytes = layout->bytes;
    for (enum npy_view view = 0; view < NPY_VIEW_COUNT; view++)
        form->file_size[view] = npy_header_size(layout, view, 0) + npy_data_size(layout, view);
    memcpy(form->shape, layout->shape, shape_size);
    *out_form = form;
    return 0;
}

static int spell_name(struct index *index, const char *bytes, size_t size)
{
    text_truncate(&index->name, 0);
    if (index->scope) {
        text_add_string(&index->name, index->scope);
        text_add(&index->name, "/", 1);
    }
    name_add_bytes(&index->name, bytes, size);
    return text_status(&index->name);
}

static int check_item(const struct index *index, const struct index_item *item)
{
    if (index->count == INDEX_MAX_TENSORS)
        return error_set(EFBIG, "found more than the limit of %d tensors", INDEX_MAX_TENSORS);
    if (index->paths.count > index->count + (size_t)INDEX_MAX_FOLDERS)
        return error_set(EFBIG, "found more than the limit of %d folders", INDEX_MAX_FOLDERS);
    if (item->extra_size > UINT32_MAX)
        return error_set(EFBIG, "found a description of %zu bytes", item->extra_size);
    if (!item->open && !range_fits(item->offset, item->layout->bytes, item->input->size))
        return error_set(EIO,
                         "the file is cut short: found %" PRIu64 " bytes, expected %" PRIu64
                         " at byte %" PRIu64 "; download or copy it again",
                         item->input->size, item->layout->bytes, item->offset);
    return 0;
}

static int fill_pool(struct index *index, const struct index_item *item, struct record *record)
{
    static const char padding[alignof(uintmax_t)];
    struct text *pool = &index->pool;
    if (item->extra_size == 0 && !record->cut)
        return 0;
    text_add(pool, padding, align_up(pool->size, sizeof padding) - pool->size);
    record->pool_at = pool->size;
    record->extra_size = (uint32_t)item->extra_size;
    text_add(pool, item->extra, item->extra_size);
    if (record->cut)
        text_add(pool, index->name.data, index->name.size + 1);
    return text_status(pool);
}

static int watch(struct index *index, struct input *input, const struct watch **out_watch)
{
    int rc = watch_input(&index->watches, input, out_watch);
    if (rc == 0 && !index->origin)
        index->origin = *out_watch;
    return rc;
}

static int name_taken(const struct record *first, const struct watch *by)
{
    if (first->watch && by && first->watch != by)
        return error_set(EEXIST, "found it in both %s and %s", first->watch->path, by->path);
    return error_set(EEXIST, "found it twice");
}

static int add_record(struct index *index, const struct index_item *item)
{
    text_truncate(&index->path, 0);
    int cut = name_to_path(index->name.data, &index->path);
    struct record record = {.offset = item->offset, .open = item->open, .cut = cut > 0};
    int rc = cut < 0 ? cut : check_item(index, item);
    if (rc == 0 && item->input)
        rc = watch(index, item->input, &record.watch);
    if (rc == 0)
        rc = intern_form(index, item->layout, &record.form);
    if (rc == 0)
        rc = fill_pool(index, item, &record);
    if (rc == 0)
        rc = grow(&index->records, &index->capacity, index->count + 1);
    uint32_t node = 0;
    if (rc == 0)
        rc = tree_insert(&index->paths, index->path.data, &node);
    if (rc < 0)
        return rc;

    uint32_t *number = &index->paths.nodes[node].value;
    if (*number)
        return name_taken(&index->records[*number - 1], record.watch);
    index->records[index->count++] = record;
    *number = (uint32_t)index->count;
    if (!checked_add(index->bytes, item->layout->bytes, &index->bytes))
        index->bytes = INT64_MAX;
    return 0;
}

int index_add(struct index *index, const struct index_item *item)
{
    int rc = spell_name(index, item->name, item->name_size);
    if (rc == 0 && (rc = add_record(index, item)) < 0)
        return error_prefix(rc, "tensor %s", index->name.data);
    return rc;
}

int index_has(struct index *index, const char *name, size_t name_size)
{
    text_truncate(&index->path, 0);
    int rc = spell_name(index, name, name_size);
    if (rc == 0)
        rc = name_to_path(index->name.data, &index->path);
    return rc < 0 ? rc : tree_value(&index->paths, index->path.data) != 0;
}

int index_add_numbered(struct index *index, const struct index_item *item, struct text *name,
                       uint64_t *clashes)
{
    size_t size = name->size;
    int rc;
    while ((rc = index_has(index, name->data, name->size)) > 0) {
        text_truncate(name, size);
        text_add_format(name, "~%" PRIu64, ++*clashes);
        if ((rc = text_status(name)) < 0)
            return rc;
    }
    struct index_item named = *item;
    named.name = name->data;
    named.name_size = name->size;
    rc = rc < 0 ? error_prefix(rc, "tensor %s", name->data) : index_add(index, &named);
    text_truncate(name, size);
    return rc;
}

int index_item_open(const struct index_item *item, npyfs_tensor **out_tensor)
{
    if (!item->open)
        return tensor_from_input(item->layout, item->input, item->offset, out_tensor);
    fenv_t mode = float_mode_reset();
    int rc = item->open(item, out_tensor);
    float_mode_restore(&mode);
    return rc;
}

uint64_t *index_overdraft(struct index *index)
{
    return &index->overdraft;
}

void index_skip(struct index *index, const char *name, size_t name_size, const char *format, ...)
{
    if (!index->warn)
        return;
    char reason[ERROR_MESSAGE_MAX], message[2 * ERROR_MESSAGE_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(reason, sizeof reason, format, args);
    va_end(args);

    /* A lack of memory sticks to the name, and fails the next addition. */
    const char *shown = spell_name(index, name, name_size) == 0 ? index->name.data : "?";
    const struct watch *file = index->watches.latest;
    snprintf(message, sizeof message, "%.400s%stensor %.400s is left out: %s",
             file ? file->path : "", file ? ": " : "", shown, reason);
    index->warn(index->warn_context, message);
}

__attribute__((format(printf, 3, 0))) static void say(const struct index *index, const char *start,
                                                      const char *format, va_list args)
{
    char message[2 * ERROR_MESSAGE_MAX];
    size_t size = (size_t)snprintf(message, sizeof message, "%s", start);
    vsnprintf(message + size, sizeof message - size, format, args);
    if (index->warn)
        index->warn(index->warn_context, message);
}

void index_warn(struct index *index, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    say(index, "", format, args);
    va_end(args);
}

void index_note(struct index *index, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    say(index, INDEX_NOTE, format, args);
    va_end(args);
}

int index_watch(struct index *index, struct input *input)
{
    const struct watch *unused;
    return watch(index, input, &unused);
}

int index_watch_path(struct index *index, const char *path)
{
    const struct watch *added;
    int rc = watch_path(&index->watches, path, &added);
    if (rc == 0 && !index->origin)
        index->origin = added;
    return rc;
}
