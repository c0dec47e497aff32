#include "stores/distributed/ranks.h"

#include "base/util.h"
#include "provider/name.h"
#include "stores/distributed/checkpoint.h"
#include "stores/json.h"
#include "stores/safetensors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SHARDING_KEY "DCP_SHARDING_INFO"

struct rank_file {
    struct checkpoint *checkpoint;
    uint32_t part;
    json_t *metadata;
    /* Of struct indices, by the tensor's name. It is filled when the first is met. */
    struct map firsts;
    bool has_firsts;
};

struct indices {
    size_t rank;
    int64_t numbers[];
};

/* The writer puts the metadata first, where its few other keys may come before this one. */
bool rank_file_probe(const struct input *input)
{
    char head[512];
    size_t size = min_u64(input->size, sizeof head);
    return input_read(input, 0, head, size) == 0 &&
           memmem(head, size, SHARDING_KEY, strlen(SHARDING_KEY));
}

static int read_indices(void *context, struct walk *walk, const char *key, size_t key_size)
{
    struct rank_file *file = context;
    json_t *value;
    int64_t numbers[NPYFS_MAX_RANK];
    size_t rank = 0;
    int rc = walk_value(walk, &value);
    if (rc == 0)
        rc = shape_from_json(json_object_get(value, "saved_offsets"), numbers, &rank);
    json_decref(value);
    struct indices *indices = NULL;
    if (rc == 0)
        rc = map_add(&file->firsts, key, key_size, sizeof *indices + rank * sizeof *numbers,
                     &indices);
    if (rc > 0) {
        indices->rank = rank;
        memcpy(indices->numbers, numbers, rank * sizeof *numbers);
    }
    return rc < 0 ? error_prefix(rc, "tensor %s", key) : 0;
}

static int read_firsts(struct rank_file *file)
{
    const json_t *text = json_object_get(file->metadata, SHARDING_KEY);
    file->has_firsts = true;
    int rc =
        text ? walk_text(json_string_value(text), json_string_length(text), 0, read_indices, file)
             : error_set(EINVAL, "found no such metadata, which the other ranks' files have");
    return rc < 0 ? error_prefix(rc, SHARDING_KEY) : 0;
}

/* Nothing records the whole's shape, so it is what its chunks reach. */
static int place_chunk(struct rank_file *file, const struct index_item *item)
{
    const struct layout *layout = item->layout;
    const struct indices *first = map_find(&file->firsts, item->name, item->name_size);
    if (!first || first->rank != layout->rank)
        return error_set(EIO, "damaged: found no %zu offsets for it in " SHARDING_KEY,
                         layout->rank);
    struct whole *whole;
    int rc = checkpoint_add_tensor(file->checkpoint, item->name, item->name_size, layout->dtype->id,
                                   layout->rank, layout->shape, &whole);
    if (rc < 0)
        return rc;
    int64_t box[2 * NPYFS_MAX_RANK];
    for (size_t i = 0; i < layout->rank; i++) {
        uint64_t end;
        if (!checked_add((uint64_t)first->numbers[i], (uint64_t)layout->shape[i], &end))
            return error_set(EIO, "damaged: found an impossible offset");
        whole->numbers[i] = (int64_t)max_u64((uint64_t)whole->numbers[i], end);
        box[i] = first->numbers[i];
        box[layout->rank + i] = layout->shape[i];
    }
    struct piece piece = {.part = file->part, .offset = item->offset, .size = layout->bytes};
    return checkpoint_add_chunk(file->checkpoint, whole, box, piece);
}

static int add_chunk(void *context, const struct index_item *item)
{
    struct rank_file *file = context;
    int rc = file->has_firsts ? 0 : read_firsts(file);
    if (rc == 0 && (rc = place_chunk(file, item)) < 0)
        return error_prefix(rc, "tensor %s", item->name);
    return rc;
}

/* With no manifest, only the files themselves can tell that the checkpoint has changed. */
static int read_file(struct checkpoint *checkpoint, const struct input *first, const char *name)
{
    struct index *index = checkpoint->index;
    struct rank_file file = {.checkpoint = checkpoint, .metadata = json_object()};
    struct input *input = NULL;
    int rc =
        file.metadata ? index_open_part(index, first, name, &file.part, &input) : error_no_memory();
    if (rc == 0)
        rc = index_watch(index, input);
    if (rc == 0)
        rc = safetensors_scan(index, input, 0, file.metadata, add_chunk, &file);
    json_object_del(file.metadata, SHARDING_KEY);
    if (rc == 0 && json_object_update_missing(index_metadata(index), file.metadata) < 0)
        rc = error_no_memory();
    input_release(input);
    json_decref(file.metadata);
    map_deinit(&file.firsts);
    return rc < 0 ? error_prefix(rc, "%s", name) : 0;
}

/* The numbers in "shard-RANK-model-PART-of-COUNT.safetensors", each from 1. */
struct numbers {
    long rank, part, count;
};

static long take_number(const char **name)
{
    char *end;
    long number = strtol(*name + strcspn(*name, "0123456789"), &end, 10);
    *name = end;
    return number < INT32_MAX ? number : INT32_MAX;
}

static struct numbers numbers_of(const char *name)
{
    struct numbers numbers;
    numbers.rank = take_number(&name);
    numbers.part = take_number(&name);
    numbers.count = take_number(&name);
    return numbers;
}

/* The first file that the others' numbers imply and that is not there; else rank 0. */
static struct numbers find_gap(const char *const *names, size_t count)
{
    struct numbers next = {1, 1, numbers_of(names[0]).count};
    for (size_t i = 0; i < count; i++) {
        struct numbers found = numbers_of(names[i]);
        if (found.rank > next.rank || (found.rank == next.rank && found.part > next.part))
            return next;
        bool last = found.part >= found.count;
        next = (struct numbers){found.rank + last, last ? 1 : found.part + 1, found.count};
    }
    return next.part > 1 ? next : (struct numbers){0};
}

int rank_files_load(struct index *index, struct input *first, const char *const *names,
                    size_t count)
{
    struct checkpoint checkpoint = {.index = index};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = read_file(&checkpoint, first, names[i]);
    struct numbers gap = rc == 0 ? find_gap(names, count) : (struct numbers){0};
    if (rc == 0)
        rc = checkpoint_finish(&checkpoint, first);
    checkpoint_deinit(&checkpoint);
    if (gap.rank == 0 || is_lack_of_resources(rc))
        return rc;

    char name[96];
    snprintf(name, sizeof name, "shard-%05ld-model-%05ld-of-%05ld.safetensors", gap.rank, gap.part,
             gap.count);
    if (rc < 0)
        return error_prefix(rc, "%s is missing", name);
    /* A rank that has nothing for a part writes no file, and that looks just the same. */
    index_warn(index,
               "%.*s/%s is missing; unless its rank had nothing to save there, tensors are "
               "absent or too short",
               (int)path_parent_size(first->path), first->path, name);
    return 0;
}
