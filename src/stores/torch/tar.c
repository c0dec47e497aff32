/*
 * What the first releases of PyTorch saved: a tar archive with the members "storages", "tensors"
 * and "pickle". The first two are tables, each a pickled count and then for every row a pickled
 * tuple and raw numbers. The third refers to their rows by persistent ids.
 *
 * Each row becomes the value that later releases would have pickled in the id's place, so the rest
 * of the reader needs to know nothing of this format.
 */
#include "base/util.h"
#include "stores/damage.h"
#include "stores/format.h"
#include "stores/map.h"
#include "stores/torch/legacy.h"
#include "stores/torch/walk.h"

#include <stdlib.h>
#include <string.h>

#define BLOCK_SIZE 512
#define SIZE_FIELD 124
#define SIZE_DIGITS 12

enum {
    MEMBER_STORAGES,
    MEMBER_TENSORS,
    MEMBER_PICKLE,
    MEMBER_COUNT
};

struct row {
    struct value value;
    struct extent extent; /* of a storage */
};

struct tar {
    struct storage_set storages;
    struct member file;
    struct pickle_reader reader;
    struct extent members[MEMBER_COUNT];
    /* Of struct row, by their keys in decimal. */
    struct map rows;
    /* The latest that was read. Its pool is never emptied, and so holds the rows' values too. */
    struct pickle pickle;
};

/* Python's tarfile puts an extended header before the first member, or else nothing. */
static bool probe(const uint8_t *head, size_t size)
{
    return size >= BLOCK_SIZE && memcmp(head + 257, "ustar", 5) == 0 &&
           (memcmp(head, "././@PaxHeader", 15) == 0 || memcmp(head, "sys_info", 9) == 0);
}

static int find_members(struct tar *tar)
{
    static const char *const names[MEMBER_COUNT] = {"storages", "tensors", "pickle"};
    const struct input *input = tar->file.input;
    bool is_checkpoint = false;
    char block[BLOCK_SIZE];
    for (uint64_t at = 0; range_fits(at, BLOCK_SIZE, input->size);) {
        int rc = input_read(input, at, block, sizeof block);
        if (rc < 0)
            return rc;
        if (block[0] == '\0')
            break;
        block[SIZE_FIELD + SIZE_DIGITS] = '\0';
        struct extent extent = {.offset = at + BLOCK_SIZE,
                                .size = strtoull(block + SIZE_FIELD, NULL, 8)};
        is_checkpoint |= strcmp(block, "sys_info") == 0;
        if (!range_fits(extent.offset, extent.size, input->size))
            return error_cut_short(input, extent.offset + extent.size);
        for (size_t i = 0; i < MEMBER_COUNT; i++)
            if (strcmp(block, names[i]) == 0)
                tar->members[i] = extent;
        at = extent.offset + align_up(extent.size, BLOCK_SIZE);
    }
    if (!is_checkpoint)
        return error_set(EINVAL, "found a tar archive, expected a checkpoint; unpack it first");
    for (size_t i = 0; i < MEMBER_COUNT; i++)
        if (tar->members[i].size == 0)
            return error_set(EIO,
                             "found a checkpoint in the tar format of the first PyTorch releases "
                             "that is cut short: it has no \"%s\", which torch.load needs too",
                             names[i]);
    return 0;
}

static struct row *find_row(const struct tar *tar, struct value key)
{
    struct value_text text = value_text(key);
    return map_find(&tar->rows, text.text, strlen(text.text));
}

static int add_row(struct tar *tar, struct value key, struct row row)
{
    struct value_text text = value_text(key);
    struct row *kept;
    int rc = map_add(&tar->rows, text.text, strlen(text.text), sizeof row, &kept);
    if (rc >= 0)
        *kept = row;
    return rc < 0 ? rc : 0;
}

static int no_such_row(struct value key)
{
    return error_set(EIO, "damaged: the file has no tensor or storage %s", value_text(key).text);
}

static int next_pickle(struct tar *tar, struct value *out_root)
{
    int rc = pickle_read_more(&tar->pickle, &tar->reader);
    *out_root = tar->pickle.root;
    return rc;
}

static struct value integer(uint64_t number)
{
    return (struct value){.kind = VALUE_INT, .integer = (int64_t)number};
}

static struct value string(const char *text)
{
    return (struct value){.kind = VALUE_STRING, .size = (uint32_t)strlen(text), .bytes = text};
}

/* `id` is as storage_parse() reads it. */
static int add_storage(struct tar *tar, struct value key, const struct value id[STORAGE_ID_ITEMS],
                       struct extent extent)
{
    struct row row = {.extent = extent};
    struct value tuple;
    int rc = value_new(&tar->pickle.pool, VALUE_TUPLE, id, STORAGE_ID_ITEMS, &tuple);
    if (rc == 0)
        rc = value_new(&tar->pickle.pool, VALUE_PERSISTENT, &tuple, 1, &row.value);
    return rc < 0 ? rc : add_row(tar, key, row);
}

/* (key, device, class), and then what follows in later files too. */
static int read_storage(struct tar *tar, struct value tuple)
{
    struct storage storage = {.key = value_item(tuple, 0)};
    int rc = storage_parse_class(value_item(tuple, 2), &storage);
    if (rc < 0 || (rc = legacy_place_storage(&tar->reader, &storage, false)) < 0)
        return rc;
    const struct value id[STORAGE_ID_ITEMS] = {[STORAGE_ID_TAG] = string("storage"),
                                               [STORAGE_ID_CLASS] = value_item(tuple, 2),
                                               [STORAGE_ID_KEY] = storage.key,
                                               [STORAGE_ID_COUNT] = integer(storage.count)};
    return add_storage(tar, storage.key, id, storage.extent);
}

/* (key, key of the whole storage, first element, count) */
static int add_storage_view(struct tar *tar, struct value tuple)
{
    const struct row *whole = find_row(tar, value_item(tuple, 1));
    if (!whole)
        return no_such_row(value_item(tuple, 1));
    struct value id[STORAGE_ID_ITEMS];
    for (size_t i = 0; i < STORAGE_ID_ITEMS; i++)
        id[i] = value_item(value_item(whole->value, 0), i);
    const struct value view[] = {value_item(tuple, 0), value_item(tuple, 2), value_item(tuple, 3)};
    int rc = value_new(&tar->pickle.pool, VALUE_TUPLE, view, COUNT_OF(view), &id[STORAGE_ID_VIEW]);
    return rc < 0 ? rc : add_storage(tar, view[0], id, whole->extent);
}

static int read_numbers(struct tar *tar, uint32_t count, struct value *out_tuple)
{
    struct value items[NPYFS_MAX_RANK];
    for (uint32_t i = 0; i < count; i++) {
        items[i] = integer(0);
        int rc = pickle_reader_copy(&tar->reader, &items[i].integer, sizeof items[i].integer);
        if (rc < 0)
            return rc;
    }
    return value_new(&tar->pickle.pool, VALUE_TUPLE, items, count, out_tuple);
}

/* (key, key of its storage, class), and then its rank, shape, strides and offset in 64 bits. */
static int read_tensor(struct tar *tar, struct value tuple)
{
    const struct row *storage = find_row(tar, value_item(tuple, 1));
    if (!storage)
        return no_such_row(value_item(tuple, 1));
    uint32_t rank[2]; /* the upper half may be anything */
    int rc = pickle_reader_copy(&tar->reader, rank, sizeof rank);
    if (rc < 0)
        return rc;
    if (rank[0] > NPYFS_MAX_RANK)
        return error_rank_too_high(rank[0]);

    struct pool *pool = &tar->pickle.pool;
    struct value arguments[4] = {storage->value, integer(0)}, parts[OBJECT_PARTS] = {0};
    const struct value function[] = {string("torch._utils"), string("_rebuild_tensor")};
    struct row row = {0};
    if ((rc = read_numbers(tar, rank[0], &arguments[2])) < 0 ||
        (rc = read_numbers(tar, rank[0], &arguments[3])) < 0 ||
        (rc = pickle_reader_copy(&tar->reader, &arguments[1].integer, sizeof(int64_t))) < 0 ||
        (rc = value_new(pool, VALUE_GLOBAL, function, 2, &parts[OBJECT_CALLEE])) < 0 ||
        (rc = value_new(pool, VALUE_TUPLE, arguments, 4, &parts[OBJECT_ARGUMENTS])) < 0 ||
        (rc = value_new(pool, VALUE_OBJECT, parts, OBJECT_PARTS, &row.value)) < 0)
        return rc;
    return add_row(tar, value_item(tuple, 0), row);
}

static void enter_member(struct tar *tar, size_t member)
{
    tar->reader.at = tar->members[member].offset;
    tar->reader.end = tar->reader.at + tar->members[member].size;
}

static int read_table(struct tar *tar, size_t member, int (*read_row)(struct tar *, struct value))
{
    struct value count, tuple;
    enter_member(tar, member);
    int rc = next_pickle(tar, &count);
    if (rc == 0 && !value_is_size(count))
        return error_set(EIO, "damaged: expected a count of rows");
    for (int64_t i = 0; rc == 0 && i < count.integer; i++)
        if ((rc = next_pickle(tar, &tuple)) == 0)
            rc = read_row(tar, tuple);
    return rc;
}

/* A tuple stands for a module's class, which comes first in it, and its source code. */
static int resolve(struct pickle_reader *reader, struct value id, struct value *out_value)
{
    const struct row *row = find_row(CONTAINER_OF(reader, struct tar, reader), id);
    if (id.kind != VALUE_TUPLE && !row)
        return no_such_row(id);
    *out_value = id.kind == VALUE_TUPLE ? value_item(id, 0) : row->value;
    return 0;
}

static int locate_storage(struct storage_set *storages, struct value key, struct extent *out_extent)
{
    const struct row *row = find_row(CONTAINER_OF(storages, struct tar, storages), key);
    if (!row)
        return no_such_row(key);
    *out_extent = row->extent;
    return 0;
}

static int read_members(struct tar *tar)
{
    struct value views, root;
    int rc = read_table(tar, MEMBER_STORAGES, read_storage);
    if (rc < 0 || (rc = next_pickle(tar, &views)) < 0)
        return rc;
    for (size_t i = 0; rc == 0 && i < value_count(views); i++)
        rc = add_storage_view(tar, value_item(views, i));
    if (rc < 0 || (rc = read_table(tar, MEMBER_TENSORS, read_tensor)) < 0)
        return rc;
    enter_member(tar, MEMBER_PICKLE);
    tar->reader.resolve = resolve;
    return next_pickle(tar, &root);
}

static int load(struct index *index, struct input *input)
{
    struct tar tar = {.storages = {.input = input, .locate = locate_storage}};
    member_init(&tar.file, input, &(struct extent){.size = input->size});
    pickle_reader_init(&tar.reader, &tar.file);
    int rc = find_members(&tar);
    if (rc == 0)
        rc = read_members(&tar);
    if (rc == 0)
        rc = walk_pickle(index, &tar.storages, &tar.pickle, "");
    pickle_deinit(&tar.pickle);
    map_deinit(&tar.rows);
    pickle_reader_deinit(&tar.reader);
    member_deinit(&tar.file);
    return rc == -ENODATA ? -EIO : rc;
}

const struct format format_torch_tar = {.name = "PyTorch", .probe = probe, .load = load};
