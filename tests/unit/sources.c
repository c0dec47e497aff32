#include "sources.h"

#include <stdio.h>
#include <stdlib.h>

#define MOST_ITEMS 64

struct items {
    npyfs_provider *provider;
    const char *scope;
    char text[MOST_ITEMS][1024];
    size_t count;
};

const char *write_bytes(const char *file, const void *bytes, size_t size)
{
    const char *path = unit_path(file);
    FILE *stream = fopen(path, "w");
    ck_assert_ptr_nonnull(stream);
    ck_assert_uint_eq(fwrite(bytes, 1, size, stream), size);
    assert_ok(fclose(stream));
    return path;
}

const char *write_store(const char *file, const char *tensors)
{
    struct text header = {0}, data = {0}, all = {0};
    char *copy = strdup(tensors);
    text_add_string(&header, "{\"__metadata__\":{\"made\":\"here\"}");
    for (char *rest = copy, *item; (item = strsep(&rest, " "));) {
        const char *name = strsep(&item, "=");
        text_add_format(&header,
                        ",\"%s\":{\"dtype\":\"I32\",\"shape\":[],\"data_offsets\":[%zu,%zu]}", name,
                        data.size, data.size + 4);
        text_add(&data, &(int32_t){(int32_t)strtol(item, NULL, 10)}, 4);
    }
    text_add_string(&header, "}");
    text_add(&all, &(uint64_t){header.size}, 8);
    text_add(&all, header.data, header.size);
    text_add(&all, data.data, data.size);
    const char *path = write_bytes(file, all.data, all.size);
    text_deinit(&header);
    text_deinit(&data);
    text_deinit(&all);
    free(copy);
    return path;
}

npyfs_provider *open_source(const char *path)
{
    npyfs_provider *provider;
    assert_ok(npyfs_provider_open(path, NULL, &provider));
    return provider;
}

npyfs_provider *open_new_arena(const char *folder)
{
    npyfs_options options = {.struct_size = sizeof options, .flags = NPYFS_OPEN_CREATE};
    npyfs_arena *arena;
    assert_ok(npyfs_arena_open(unit_path(folder), &options, &arena));
    npyfs_provider *provider = npyfs_provider_retain(npyfs_arena_provider(arena));
    npyfs_arena_close(arena);
    return provider;
}

npyfs_tensor *new_value(int32_t value)
{
    struct layout layout;
    npyfs_tensor *tensor;
    assert_ok(layout_init(&layout, dtype_of(DTYPE_INT32), 0, NULL, false));
    assert_ok(tensor_new(&layout, &tensor));
    memcpy(tensor->data, &value, sizeof value);
    return tensor;
}

int32_t value_in(npyfs_tensor *tensor)
{
    int32_t value;
    assert_ok(npyfs_tensor_read(tensor, 0, &value, sizeof value));
    return value;
}

int32_t value_of(npyfs_provider *provider, const char *name)
{
    int32_t value;
    assert_ok(npyfs_provider_read(provider, NULL, name, 0, &value, sizeof value));
    return value;
}

int commit_values(npyfs_provider *provider, const char *changes)
{
    npyfs_txn *txn;
    char *copy = strdup(changes);
    int rc = npyfs_txn_begin(provider, &txn);
    for (char *rest = copy, *item; rc == 0 && (item = strsep(&rest, " "));) {
        const char *name = strsep(&item, "=");
        int32_t value = item ? (int32_t)strtol(item, NULL, 10) : 0;
        rc = item ? npyfs_txn_put(txn, name, &(npyfs_array){.dtype = "int32", .data = &value})
                  : npyfs_txn_remove(txn, name);
    }
    free(copy);
    if (rc == 0)
        return npyfs_txn_commit(txn, NULL);
    npyfs_txn_abort(txn);
    return rc;
}

void put_file(npyfs_provider *provider, const char *path, const char *digits)
{
    npyfs_tensor *tensors[MOST_ITEMS];
    struct change put = {
        .kind = CHANGE_PUT, .flags = CHANGE_PARENTS, .path = path, .tensors = tensors};
    for (; *digits; digits++)
        tensors[put.tensor_count++] = new_value(*digits - '0');
    assert_ok(provider_commit(provider, &put, 1, NULL));
    while (put.tensor_count > 0)
        npyfs_tensor_release(tensors[--put.tensor_count]);
}

int change_one(npyfs_provider *provider, enum change_kind kind, const char *path,
               const char *target)
{
    struct change change = {.kind = kind, .path = path, .target = target};
    return provider_commit(provider, &change, 1, NULL);
}

static int add_item(void *context, const char *key)
{
    struct items *items = context;
    ck_assert_uint_lt(items->count, MOST_ITEMS);
    int32_t value = 0;
    if (items->provider)
        assert_ok(npyfs_provider_read(items->provider, items->scope, key, 0, &value, sizeof value));
    snprintf(items->text[items->count++], sizeof items->text[0], items->provider ? "%s=%d" : "%s",
             key, value);
    return 0;
}

static int compare_items(const void *a, const void *b)
{
    return strcmp(a, b);
}

static const char *join_items(struct items *items, bool sort)
{
    static char joined[sizeof items->text];
    if (sort)
        qsort(items->text, items->count, sizeof items->text[0], compare_items);
    char *end = joined;
    *end = '\0';
    for (size_t i = 0; i < items->count; i++)
        end = stpcpy(stpcpy(end, i ? " " : ""), items->text[i]);
    return joined;
}

static const char *list_scope(npyfs_provider *provider, const char *scope, bool sort)
{
    struct items items = {.provider = provider, .scope = scope};
    assert_ok(npyfs_provider_list(provider, scope, add_item, &items));
    return join_items(&items, sort);
}

const char *listed(npyfs_provider *provider, const char *scope)
{
    return list_scope(provider, scope, false);
}

const char *sorted(npyfs_provider *provider, const char *scope)
{
    return list_scope(provider, scope, true);
}

const char *scopes_of(npyfs_provider *provider)
{
    struct items items = {0};
    assert_ok(npyfs_provider_scopes(provider, add_item, &items));
    return join_items(&items, true);
}
