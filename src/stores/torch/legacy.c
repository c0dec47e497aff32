#include "stores/torch/legacy.h"

#include "base/util.h"
#include "stores/damage.h"
#include "stores/format.h"
#include "stores/map.h"
#include "stores/torch/series.h"
#include "stores/torch/walk.h"

#include <inttypes.h>

enum {
    PICKLE_MAGIC,
    PICKLE_VERSION,
    PICKLE_MACHINE,
    PICKLE_OBJECT,
    PICKLE_KEYS,
    PICKLE_COUNT
};

#define LEGACY_VERSION 1001

/* One call of torch.save. A file that was kept open may have several. */
struct legacy {
    struct storage_set storages;
    struct pickle pickles[PICKLE_COUNT];
    struct map by_key; /* of struct storage */
};

/* The magic number follows PROTO, and from protocol 4 on a FRAME. */
static bool probe(const uint8_t *head, size_t size)
{
    static const uint8_t magic[] = {0x8a, 0x0a, 0x6c, 0xfc, 0x9c, 0x46,
                                    0xf9, 0x20, 0x6a, 0xa8, 0x50, 0x19};
    size_t at = size > 2 && head[2] == 0x95 ? 11 : 2;
    return size >= at + sizeof magic && head[0] == 0x80 &&
           memcmp(head + at, magic, sizeof magic) == 0;
}

static int read_pickles(struct legacy *legacy, struct pickle_reader *reader)
{
    for (size_t i = 0; i < PICKLE_COUNT; i++) {
        int rc = pickle_read(&legacy->pickles[i], reader);
        if (rc < 0)
            return rc == -ENODATA ? error_cut_short(reader->member->input, reader->end + 1) : rc;
        struct value root = legacy->pickles[i].root;
        if (i == PICKLE_VERSION && (root.kind != VALUE_INT || root.integer != LEGACY_VERSION))
            return error_set(EINVAL, "found a PyTorch checkpoint whose version is not %d",
                             LEGACY_VERSION);
    }
    return 0;
}

static void legacy_deinit(struct legacy *legacy)
{
    for (size_t i = 0; i < PICKLE_COUNT; i++)
        pickle_deinit(&legacy->pickles[i]);
    map_deinit(&legacy->by_key);
}

static struct storage *find_storage(const struct legacy *legacy, struct value key)
{
    return key.kind == VALUE_STRING ? map_find(&legacy->by_key, key.bytes, key.size) : NULL;
}

/* Only the object's pickle tells how large each storage's elements are. */
static int list_storages(struct legacy *legacy)
{
    const struct value_list *ids = &legacy->pickles[PICKLE_OBJECT].persistent;
    int rc = 0;
    for (size_t i = 0; rc >= 0 && i < ids->count; i++) {
        struct storage storage, *kept;
        if (storage_probe(ids->items[i]) && (rc = storage_parse(ids->items[i], &storage)) == 0 &&
            storage.key.kind == VALUE_STRING &&
            (rc = map_add(&legacy->by_key, storage.key.bytes, storage.key.size, sizeof storage,
                          &kept)) > 0)
            *kept = storage;
    }
    return rc < 0 ? rc : 0;
}

int legacy_place_storage(struct pickle_reader *reader, struct storage *storage, bool count_is_known)
{
    const struct member *member = reader->member;
    uint64_t count = 0, size;
    int rc = pickle_reader_copy(reader, &count, sizeof count);
    if (rc < 0)
        return rc == -ENODATA ? error_cut_short(member->input, reader->at + sizeof count) : rc;
    if (count_is_known && count != storage->count)
        return error_set(EIO,
                         "damaged: found %" PRIu64 " elements in storage %s, expected %" PRIu64,
                         count, value_text(storage->key).text, storage->count);
    if (!checked_mul(count, storage->item_size, &size))
        return error_set(EIO, "damaged: storage %s has an impossible size",
                         value_text(storage->key).text);
    storage->count = count;
    storage->extent = member->extent;
    storage->start = reader->at;
    if (!member->extent.deflated) {
        storage->extent =
            (struct extent){.offset = member->extent.offset + reader->at, .size = size};
        storage->start = 0;
    }
    return pickle_reader_skip(reader, size) < 0 ? error_cut_short(member->input, reader->at + size)
                                                : 0;
}

static int place_storages(struct legacy *legacy, struct pickle_reader *reader)
{
    struct value keys = legacy->pickles[PICKLE_KEYS].root;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < value_count(keys); i++) {
        struct storage *storage = find_storage(legacy, value_item(keys, i));
        rc = storage ? legacy_place_storage(reader, storage, true)
                     : error_set(EIO, "damaged: no tensor uses storage number %zu of the file", i);
    }
    return rc;
}

static int locate_storage(struct storage_set *storages, struct value key, struct extent *out_extent)
{
    const struct storage *storage =
        find_storage(CONTAINER_OF(storages, struct legacy, storages), key);
    if (!storage || storage->extent.offset == 0)
        return error_set(EIO, "damaged: the file has no storage %s", value_text(key).text);
    *out_extent = storage->extent;
    return 0;
}

int legacy_read_storage(struct pickle_reader *reader, struct storage *out_storage)
{
    struct legacy legacy = {0};
    int rc = read_pickles(&legacy, reader);
    if (rc == 0)
        rc = storage_parse(legacy.pickles[PICKLE_OBJECT].root, out_storage);
    /* The key's bytes go with the pickle. */
    out_storage->key = (struct value){.kind = VALUE_INT};
    if (rc == 0)
        rc = legacy_place_storage(reader, out_storage, true);
    legacy_deinit(&legacy);
    return rc;
}

static int load_next(struct index *index, void *context, const char *folder)
{
    struct pickle_reader *reader = context;
    struct legacy legacy = {.storages = {.input = reader->member->input, .locate = locate_storage}};
    int rc = read_pickles(&legacy, reader);
    if (rc == 0)
        rc = list_storages(&legacy);
    if (rc == 0)
        rc = place_storages(&legacy, reader);
    if (rc == 0)
        rc = walk_pickle(index, &legacy.storages, &legacy.pickles[PICKLE_OBJECT], folder);
    legacy_deinit(&legacy);
    return rc;
}

static int load(struct index *index, struct input *input)
{
    struct member file;
    struct pickle_reader reader;
    member_init(&file, input, &(struct extent){.size = input->size});
    pickle_reader_init(&reader, &file);
    int rc = series_load(index, &reader, load_next, &reader);
    pickle_reader_deinit(&reader);
    member_deinit(&file);
    return rc;
}

const struct format format_torch_legacy = {.name = "PyTorch", .probe = probe, .load = load};
