/*
 * Hugging Face's list of shards: JSON whose "weight_map" gives the file of each tensor. The files
 * are whole safetensors or PyTorch stores.
 */
#include "stores/shards.h"

#include "base/grow.h"
#include "base/table.h"
#include "base/text.h"
#include "base/util.h"
#include "stores/damage.h"
#include "stores/format.h"
#include "stores/json.h"
#include "stores/safetensors.h"

#include <stdlib.h>
#include <string.h>

/* A member of the weight map. The strings are in the list's pool, and end in a NUL. */
struct placement {
    struct table_link link;
    uint32_t name, name_size, file;
    bool found;
};

struct shard_list {
    struct index *index; /* NULL where only the weight map is wanted */
    const struct input *input;
    bool has_map, has_metadata;
    struct placement *placements;
    size_t count, capacity;
    struct text pool;
    struct table by_name;
    const char *loading; /* the file whose tensors are being filtered */
};

static int add_placement(struct shard_list *list, const char *name, size_t name_size,
                         const json_t *file)
{
    const char *file_name = json_string_value(file);
    if (!file_name || strlen(file_name) != json_string_length(file))
        return error_set(EINVAL, "tensor %s: found no file name in the weight_map", name);
    if (list->count == INDEX_MAX_TENSORS)
        return error_too_many_tensors();
    if (grow(&list->placements, &list->capacity, list->count + 1) < 0)
        return error_no_memory();

    list->placements[list->count++] = (struct placement){
        .name = (uint32_t)list->pool.size,
        .name_size = (uint32_t)name_size,
        .file = (uint32_t)(list->pool.size + name_size + 1),
    };
    text_add(&list->pool, name, name_size + 1);
    text_add(&list->pool, file_name, strlen(file_name) + 1);
    return text_status(&list->pool);
}

static int read_placement(void *context, struct walk *walk, const char *key, size_t key_size)
{
    json_t *file;
    int rc = walk_value(walk, &file);
    if (rc == 0)
        rc = add_placement(context, key, key_size, file);
    json_decref(file);
    return rc;
}

static int read_member(void *context, struct walk *walk, const char *key, size_t key_size)
{
    struct shard_list *list = context;
    bool plain_key = strlen(key) == key_size;
    if (plain_key && strcmp(key, "weight_map") == 0) {
        list->has_map = true;
        return walk_object(walk, read_placement, list);
    }

    /* Only one value is kept, so the limit on a value also bounds the memory that it takes. */
    json_t *value;
    int rc = walk_value(walk, &value);
    if (plain_key && strcmp(key, "metadata") == 0 && json_is_object(value) && !list->has_metadata) {
        list->has_metadata = true;
        if (list->index && json_object_update_missing(index_metadata(list->index), value) < 0)
            rc = error_no_memory();
    }
    json_decref(value);
    return rc;
}

static struct placement *find(const struct shard_list *list, const char *name, size_t name_size)
{
    struct table_link *link = table_find(&list->by_name, table_hash(name, name_size));
    for (; link; link = table_find_next(link)) {
        struct placement *placement = CONTAINER_OF(link, struct placement, link);
        if (placement->name_size == name_size &&
            memcmp(list->pool.data + placement->name, name, name_size) == 0)
            return placement;
    }
    return NULL;
}

static int compare_files(const void *left, const void *right, void *pool)
{
    const struct placement *a = left, *b = right;
    return strcmp((char *)pool + a->file, (char *)pool + b->file);
}

/* Brings each file's placements together, and makes them ready to be found by name. */
static int arrange(struct shard_list *list)
{
    if (list->count > 0)
        qsort_r(list->placements, list->count, sizeof *list->placements, compare_files,
                list->pool.data);
    for (size_t i = 0; i < list->count; i++) {
        struct placement *placement = &list->placements[i];
        const char *name = list->pool.data + placement->name;
        if (find(list, name, placement->name_size))
            return error_set(EINVAL, "tensor %s: found it twice in the weight_map", name);
        int rc =
            table_insert(&list->by_name, &placement->link, table_hash(name, placement->name_size));
        if (rc < 0)
            return rc;
    }
    return 0;
}

/* A tensor that the list omits still shows, but of two copies only the one that it names. */
static bool belongs_here(void *context, const char *name, size_t name_size)
{
    const struct shard_list *list = context;
    struct placement *placement = find(list, name, name_size);
    if (placement && strcmp(list->pool.data + placement->file, list->loading) != 0)
        return false;
    if (placement)
        placement->found = true;
    return true;
}

#define REMEDY "download the list and its shards again, from one revision"

static int load_safetensors(struct shard_list *list, struct input *shard,
                            const struct placement *placements, size_t count)
{
    int rc = safetensors_load(list->index, shard, belongs_here, list);
    for (size_t i = 0; rc == 0 && i < count; i++)
        if (!placements[i].found)
            rc = error_set(EINVAL, "found no tensor %.400s, which the list places there; " REMEDY,
                           list->pool.data + placements[i].name);
    return rc;
}

/* A name that does not turn up only warns, since it may be one that a pickle's reader left out. */
static int load_torch(struct shard_list *list, struct input *shard, const struct format *format,
                      const struct placement *placements, size_t count)
{
    int rc = format->load(list->index, shard);
    for (size_t i = 0; rc >= 0 && i < count; i++) {
        const char *name = list->pool.data + placements[i].name;
        rc = index_has(list->index, name, placements[i].name_size);
        if (rc == 0)
            index_skip(list->index, name, placements[i].name_size,
                       "found no such array in %s, where the list places it; " REMEDY,
                       list->loading);
    }
    return rc < 0 ? rc : 0;
}

static int load_shard(struct shard_list *list, struct input *shard,
                      const struct placement *placements, size_t count)
{
    uint8_t head[FORMAT_HEAD_SIZE];
    size_t size = min_u64(shard->size, sizeof head);
    int rc = input_read(shard, 0, head, size);
    if (rc < 0)
        return rc;
    if (format_safetensors.probe(head, size))
        return load_safetensors(list, shard, placements, count);
    if (format_zip.probe(head, size))
        return load_torch(list, shard, &format_zip, placements, count);
    if (format_torch_legacy.probe(head, size))
        return load_torch(list, shard, &format_torch_legacy, placements, count);
    return error_other_kind(shard, "a safetensors or PyTorch file");
}

/* Loads the one file that `count` placements name. */
static int load_file(struct shard_list *list, const struct placement *placements, size_t count)
{
    list->loading = list->pool.data + placements->file;
    struct input *shard;
    int rc = index_open_sibling(list->index, list->input, list->loading, &shard);
    if (rc < 0)
        return rc;
    rc = load_shard(list, shard, placements, count);
    input_release(shard);
    return rc < 0 ? error_prefix(rc, "shard %s", list->loading) : 0;
}

static void list_deinit(struct shard_list *list)
{
    table_deinit(&list->by_name);
    text_deinit(&list->pool);
    free(list->placements);
}

static int load(struct index *index, struct input *input)
{
    struct shard_list list = {.index = index, .input = input};
    int rc = walk_file(input, 0, input->size, read_member, &list);
    if (rc == 0 && !list.has_map)
        rc = error_set(EINVAL, "found JSON with no weight_map, expected a list of shards");
    if (rc == 0)
        rc = index_watch(index, input);
    if (rc == 0)
        rc = arrange(&list);

    for (size_t first = 0, end = 0; rc == 0 && first < list.count; first = end) {
        while (end < list.count &&
               compare_files(&list.placements[first], &list.placements[end], list.pool.data) == 0)
            end++;
        rc = load_file(&list, &list.placements[first], end - first);
    }
    list_deinit(&list);
    return rc;
}

bool shard_list_is_orphan(struct index *index, const struct input *input)
{
    struct shard_list list = {.input = input};
    bool orphan = walk_file(input, 0, input->size, read_member, &list) == 0 && list.count > 0;
    for (size_t i = 0; orphan && i < list.count; i++) {
        struct input *shard;
        const char *file = list.pool.data + list.placements[i].file;
        orphan = index_open_sibling(index, input, file, &shard) == -ENOENT;
        input_release(shard);
    }
    list_deinit(&list);
    return orphan;
}

static bool begins_with(const uint8_t *text, size_t size, const char *word)
{
    return size >= strlen(word) && memcmp(text, word, strlen(word)) == 0;
}

/* The weight map may lie past the head, behind long metadata. */
static bool probe(const uint8_t *head, size_t size)
{
    size_t at = space_size(head, size);
    if (!begins_with(head + at, size - at, "{") || memchr(head, 0, size))
        return false;
    at += 1 + space_size(head + at + 1, size - at - 1);
    static const char map_key[] = "\"weight_map\"";
    return begins_with(head + at, size - at, "\"metadata\"") ||
           memmem(head, size, map_key, strlen(map_key));
}

const struct format format_shard_list = {.name = "list of shards", .probe = probe, .load = load};
