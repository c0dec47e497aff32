/*
 * What torch.save wrote before PyTorch 1.6: five pickles in a row (a magic number, a version, facts
 * about the machine, the object, and the keys of its storages), then for each of those keys a
 * 64-bit count of elements and the elements. These are little-endian on any machine.
 */
#include "stores/format.h"

#include "base/bytes.h"
#include "base/table.h"
#include "base/util.h"
#include "stores/damage.h"
#include "stores/torch/walk.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    PICKLE_MAGIC,
    PICKLE_VERSION,
    PICKLE_MACHINE,
    PICKLE_OBJECT,
    PICKLE_KEYS,
    PICKLE_COUNT
};

#define LEGACY_VERSION 1001

struct legacy_storage {
    struct table_link link;
    struct storage storage;
    struct extent extent; /* at offset 0 until its place is known */
};

struct legacy {
    struct storage_set storages;
    uint8_t *head;
    struct pickle pickles[PICKLE_COUNT];
    uint64_t data_offset;
    struct legacy_storage *list;
    struct table keys;
};

static bool is_tar(const uint8_t *head, size_t size)
{
    /* Python's tarfile puts an extended header before the first member, or else nothing. */
    return size >= FORMAT_HEAD_SIZE && memcmp(head + 257, "ustar", 5) == 0 &&
           (memcmp(head, "././@PaxHeader", 15) == 0 || memcmp(head, "sys_info", 9) == 0);
}

/* The magic number follows PROTO, and from protocol 4 on a FRAME. */
static bool probe(const uint8_t *head, size_t size)
{
    static const uint8_t magic[] = {0x8a, 0x0a, 0x6c, 0xfc, 0x9c, 0x46,
                                    0xf9, 0x20, 0x6a, 0xa8, 0x50, 0x19};
    size_t at = size > 2 && head[2] == 0x95 ? 11 : 2;
    return (size >= at + sizeof magic && head[0] == 0x80 &&
            memcmp(head + at, magic, sizeof magic) == 0) ||
           is_tar(head, size);
}

static int refuse_tar(const uint8_t *head, size_t size)
{
    if (!memmem(head, min_u64(size, 2 * KIB), "sys_info", 9))
        return error_set(EINVAL, "found a tar archive, expected a checkpoint; unpack it first");
    return error_set(EINVAL,
                     "found a checkpoint in the tar format of the first PyTorch releases; load "
                     "it with torch.load and save it again");
}

static void drop_pickles(struct legacy *legacy)
{
    for (size_t i = 0; i < PICKLE_COUNT; i++)
        pickle_deinit(&legacy->pickles[i]);
    free(legacy->head);
    legacy->head = NULL;
}

static int parse_head(struct legacy *legacy, size_t size)
{
    legacy->head = malloc(size + 1);
    if (!legacy->head)
        return error_no_memory();
    int rc = input_read(legacy->storages.input, 0, legacy->head, size);
    if (rc == 0 && is_tar(legacy->head, size))
        return refuse_tar(legacy->head, size);
    legacy->data_offset = 0;
    for (size_t i = 0; rc == 0 && i < PICKLE_COUNT; i++) {
        rc = pickle_parse(&legacy->pickles[i], legacy->head + legacy->data_offset,
                          size - legacy->data_offset);
        legacy->data_offset += legacy->pickles[i].size;
    }
    return rc;
}

/* Only parsing tells where a pickle ends, so read ever more of the file until all five are in. */
static int read_pickles(struct legacy *legacy)
{
    uint64_t file_size = legacy->storages.input->size, most = min_u64(file_size, INDEX_MAX_BYTES);
    for (uint64_t size = min_u64(64 * KIB, most);; size = min_u64(size * 4, most)) {
        int rc = parse_head(legacy, size);
        if (rc != -ENODATA)
            return rc;
        if (size == file_size)
            return error_cut_short(legacy->storages.input, size + 1);
        if (size == most)
            return error_index_too_long();
        drop_pickles(legacy);
    }
}

static struct legacy_storage *find_storage(const struct legacy *legacy, struct value key)
{
    if (key.kind != VALUE_STRING)
        return NULL;
    struct table_link *link = table_find(&legacy->keys, table_hash(key.bytes, key.size));
    for (; link; link = table_find_next(link)) {
        struct legacy_storage *found = CONTAINER_OF(link, struct legacy_storage, link);
        if (found->storage.key.size == key.size &&
            memcmp(found->storage.key.bytes, key.bytes, key.size) == 0)
            return found;
    }
    return NULL;
}

/* Only the object's pickle tells how large each storage's elements are. */
static int list_storages(struct legacy *legacy)
{
    const struct value_list *ids = &legacy->pickles[PICKLE_OBJECT].persistent;
    legacy->list = calloc((size_t)ids->count + 1, sizeof *legacy->list);
    if (!legacy->list)
        return error_no_memory();
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < ids->count; i++) {
        struct legacy_storage *next = &legacy->list[legacy->keys.count];
        if (!storage_probe(ids->items[i]) ||
            (rc = storage_parse(ids->items[i], &next->storage)) < 0)
            continue;
        struct value key = next->storage.key;
        if (!find_storage(legacy, key))
            rc = table_insert(&legacy->keys, &next->link, table_hash(key.bytes, key.size));
    }
    return rc;
}

static int place_storage(struct legacy *legacy, struct legacy_storage *found)
{
    const struct input *input = legacy->storages.input;
    const struct storage *storage = &found->storage;
    uint8_t count[sizeof(uint64_t)];
    uint64_t offset = legacy->data_offset + sizeof count;
    uint64_t size = storage->count * storage->item_size;
    if (!range_fits(offset, size, input->size))
        return error_cut_short(input, offset + size);
    int rc = input_read(input, legacy->data_offset, count, sizeof count);
    if (rc < 0)
        return rc;
    if (load_u64(count) != storage->count)
        return error_set(
            EIO, "damaged: found %" PRIu64 " elements in storage %.*s, expected %" PRIu64,
            load_u64(count), shown_size(storage->key.size), storage->key.bytes, storage->count);
    found->extent = (struct extent){.offset = offset, .size = size};
    legacy->data_offset = offset + size;
    return 0;
}

static int place_storages(struct legacy *legacy)
{
    struct value keys = legacy->pickles[PICKLE_KEYS].root;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < value_count(keys); i++) {
        struct legacy_storage *found = find_storage(legacy, value_item(keys, i));
        rc = found ? place_storage(legacy, found)
                   : error_set(EIO, "damaged: no tensor uses storage number %zu of the file", i);
    }
    return rc;
}

static int locate_storage(struct storage_set *storages, struct value key, struct extent *out_extent)
{
    const struct legacy_storage *found =
        find_storage(CONTAINER_OF(storages, struct legacy, storages), key);
    if (!found || found->extent.offset == 0)
        return error_set(EIO, "damaged: the file has no storage %.*s", shown_size(key.size),
                         key.bytes);
    *out_extent = found->extent;
    return 0;
}

static int load(struct index *index, struct input *input)
{
    struct legacy legacy = {.storages = {.input = input, .locate = locate_storage}};
    int rc = read_pickles(&legacy);
    struct value version = legacy.pickles[PICKLE_VERSION].root;
    if (rc == 0 && (version.kind != VALUE_INT || version.integer != LEGACY_VERSION))
        rc =
            error_set(EINVAL, "found a PyTorch checkpoint whose version is not %d", LEGACY_VERSION);
    if (rc == 0)
        rc = list_storages(&legacy);
    if (rc == 0)
        rc = place_storages(&legacy);
    if (rc == 0)
        rc = walk_pickle(index, &legacy.storages, &legacy.pickles[PICKLE_OBJECT], "");
    table_deinit(&legacy.keys);
    free(legacy.list);
    drop_pickles(&legacy);
    return rc;
}

const struct format format_torch_legacy = {.name = "PyTorch", .probe = probe, .load = load};
