#include "stores/torch/exported.h"

#include "base/util.h"
#include "provider/name.h"
#include "stores/json.h"
#include "stores/torch/view.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define LAYOUT_STRIDED 7

/* The members that hold a model's tensors or list them. The model's name stands for the "*". */
static const struct role {
    const char *pattern;
    bool constants;
    /* Where a table's tensors lie; NULL for a member that torch.save wrote. */
    const char *folder;
} roles[] = {
    {"data/weights/*_weights_config.json", false, "data/weights/"},
    {"data/constants/*_constants_config.json", true, "data/constants/"},
    {"data/weights/*.pt", false, NULL},
    {"data/constants/*.pt", true, NULL},
    {"serialized_state_dict*.pt", false, NULL},
    {"serialized_constants*.pt", true, NULL},
};

/* These may hold tensors too, but not the model's, or in a form that only its code knows. */
#define PASSED_OVER                                                                                \
    "@(data/sample_inputs/*|*weights_config.json|*.@(so|blob|pkl|pt|np[yz]|safetensors))"

struct exported {
    struct index *index;
    struct archive archive;
    size_t model_count;
    const struct role *role; /* of the member that is being read */
    /* The folder of that member's tensors and a slash, if any; then a tensor's name. */
    struct text name;
    /* The bytes of nested archives that may still be read, so that none is read over and over. */
    uint64_t allowance;
};

const struct zip_entry *torch_exported_probe(const struct zip *zip)
{
    static const char old_mark[] = "serialized_exported_program.json";
    const struct zip_entry *mark = archive_probe(zip, "archive_format");
    return mark ? mark : zip_find(zip, old_mark, strlen(old_mark));
}

static enum dtype_id dtype_from_code(json_int_t code)
{
    static const enum dtype_id ids[] = {
        [1] = DTYPE_UINT8,
        [2] = DTYPE_INT8,
        [3] = DTYPE_INT16,
        [4] = DTYPE_INT32,
        [5] = DTYPE_INT64,
        [6] = DTYPE_FLOAT16,
        [7] = DTYPE_FLOAT32,
        [8] = DTYPE_FLOAT64,
        [9] = DTYPE_COMPLEX32,
        [10] = DTYPE_COMPLEX64,
        [11] = DTYPE_COMPLEX128,
        [12] = DTYPE_BOOL,
        [13] = DTYPE_BFLOAT16,
        [28] = DTYPE_UINT16,
        [29] = DTYPE_FLOAT8_E4M3FN,
        [30] = DTYPE_FLOAT8_E5M2,
        [31] = DTYPE_FLOAT8_E4M3FNUZ,
        [32] = DTYPE_FLOAT8_E5M2FNUZ,
        [33] = DTYPE_FLOAT8_E8M0FNU,
        [34] = DTYPE_UINT32,
        [35] = DTYPE_UINT64,
    };
    return (uint64_t)code < COUNT_OF(ids) ? ids[code] : DTYPE_OTHER;
}

/* Reads {"as_int": N}, times `unit`. Another form would be a symbol. */
static bool read_size(const json_t *value, uint64_t unit, int64_t *out_size)
{
    const json_t *number = json_object_get(value, "as_int");
    return json_is_integer(number) && json_integer_value(number) >= 0 &&
           !__builtin_mul_overflow(json_integer_value(number), unit, out_size);
}

static int parse_view(const json_t *meta, struct view *view)
{
    json_int_t code = json_integer_value(json_object_get(meta, "dtype"));
    if (!json_is_object(meta))
        return error_set(ENOTSUP, "found an object of a custom class, expected a tensor");
    if ((view->id = dtype_from_code(code)) == DTYPE_OTHER)
        return error_set(ENOTSUP, "found the unknown type number %lld", (long long)code);
    if (json_integer_value(json_object_get(meta, "layout")) != LAYOUT_STRIDED)
        return error_set(ENOTSUP, "found a tensor whose layout is not strided");

    const json_t *sizes = json_object_get(meta, "sizes"),
                 *strides = json_object_get(meta, "strides");
    uint64_t item_size = dtype_of(view->id)->block_bytes;
    int64_t offset = 0;
    view->rank = json_array_size(sizes);
    bool sound = json_is_array(sizes) && view->rank <= NPYFS_MAX_RANK &&
                 read_size(json_object_get(meta, "storage_offset"), item_size, &offset);
    for (size_t i = 0; sound && i < view->rank; i++)
        sound = read_size(json_array_get(sizes, i), 1, &view->shape[i]) &&
                read_size(json_array_get(strides, i), item_size, &view->strides[i]);
    view->offset = (uint64_t)offset;
    return sound ? 0 : error_set(EIO, "damaged: expected its sizes, strides and offset as numbers");
}

static int load_nested(struct exported *self, const struct extent *extent, const char *folder)
{
    if (extent->size == 0)
        return 0;
    if (extent->deflated)
        return error_set(EINVAL, "found a compressed archive within the archive; save it again");
    if (extent->size > self->allowance)
        return error_set(EIO, "damaged: found one member under many names");
    self->allowance -= extent->size;
    return torch_archive_load_range(self->index, self->archive.zip->input, extent->offset,
                                    extent->size, folder);
}

static int add_tensor(struct exported *self, const json_t *entry)
{
    const char *member = json_string_value(json_object_get(entry, "path_name"));
    const json_t *meta = json_object_get(entry, "tensor_meta");
    struct view view = {.flags = self->archive.storages.big_endian ? VIEW_BIG_ENDIAN : 0};
    int rc = member ? archive_locate(&self->archive, self->role->folder, member, &view.storage)
                    : error_set(EIO, "damaged: found no path_name");
    if (rc == 0 && json_is_object(meta) && json_is_true(json_object_get(entry, "use_pickle")))
        return load_nested(self, &view.storage, self->name.data);
    if (rc < 0 || (rc = parse_view(meta, &view)) < 0)
        return rc;

    struct found found = {0};
    rc = view_describe(&view, &found);
    if (rc == -EIO && view.storage.size == 0)
        rc = error_set(ENOTSUP, "found a tensor that was exported without its data");
    struct index_item item = found_item(&found, self->archive.zip->input);
    item.name = self->name.data;
    item.name_size = self->name.size;
    if (rc == 0)
        rc = index_add(self->index, &item);
    found_deinit(&found);
    return rc;
}

static int read_entry(void *context, struct walk *walk, const char *key, size_t key_size)
{
    struct exported *self = context;
    size_t folder_size = self->name.size;
    json_t *entry = NULL;
    name_add_bytes(&self->name, key, key_size);
    int rc = self->name.failed ? text_status(&self->name) : walk_value(walk, &entry);
    if (rc == 0 && (rc = add_tensor(self, entry)) == -ENOTSUP) {
        index_skip(self->index, self->name.data, self->name.size, "%s", npyfs_last_error());
        rc = 0;
    }
    json_decref(entry);
    text_truncate(&self->name, folder_size);
    return rc < 0 ? error_prefix(rc, "%s", key) : 0;
}

static int read_table(void *context, struct walk *walk, const char *key, size_t key_size)
{
    (void)key_size;
    if (strcmp(key, "config") == 0)
        return walk_object(walk, read_entry, context);
    json_t *unused;
    int rc = walk_value(walk, &unused);
    json_decref(unused);
    return rc;
}

static int load_table(struct exported *self, const struct extent *extent)
{
    char *text;
    if (self->name.size > 0)
        text_add_string(&self->name, "/");
    int rc = archive_read(&self->archive, extent, &text);
    if (rc == 0)
        rc = walk_text(text, extent->size, 0, read_table, self);
    free(text);
    return rc;
}

static const struct role *role_of(const char *name)
{
    for (const struct role *role = roles; name && role < roles + COUNT_OF(roles); role++)
        if (fnmatch(role->pattern, name, 0) == 0)
            return role;
    return NULL;
}

static int load_member(struct exported *self, const struct zip_entry *entry)
{
    const char *name = archive_name(&self->archive, entry);
    if (!name)
        return error_no_memory();
    const struct role *role = self->role = role_of(name);
    if (!role) {
        if (entry->size > 0 && fnmatch(PASSED_OVER, name, FNM_EXTMATCH) == 0)
            index_note(self->index, "%s: passed over the member %s, which is not the model's state",
                       self->archive.zip->input->path, name);
        return 0;
    }

    /* Several models have a folder each. */
    text_truncate(&self->name, 0);
    text_add(&self->name, name + strcspn(role->pattern, "*"),
             self->model_count > 1 ? strlen(name) + 1 - strlen(role->pattern) : 0);
    if (role->constants)
        text_add_string(&self->name, self->name.size > 0 ? "/constants" : "constants");
    struct extent extent;
    int rc = text_status(&self->name);
    if (rc < 0 || (rc = zip_locate(self->archive.zip, entry, &extent)) < 0)
        return rc;
    return role->folder ? load_table(self, &extent) : load_nested(self, &extent, self->name.data);
}

int torch_exported_load(struct index *index, const struct zip *zip, const struct zip_entry *mark)
{
    struct exported self = {.index = index, .allowance = 4 * zip->size};
    int rc = archive_init(&self.archive, zip, mark);
    for (size_t i = 0; rc == 0 && i < zip->count; i++) {
        const struct role *role = role_of(archive_name(&self.archive, &zip->entries[i]));
        self.model_count += role && !role->constants;
    }
    for (size_t i = 0; rc == 0 && i < zip->count; i++)
        rc = load_member(&self, &zip->entries[i]);
    text_deinit(&self.name);
    archive_deinit(&self.archive);
    return rc;
}
