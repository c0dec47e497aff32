/*
 * The manifest of a distributed checkpoint is a pickle of PyTorch's class Metadata, with three
 * tables: the type, shape and chunks of each item by its name; the keys that were joined to make
 * each name; and the range of a file for each chunk, by its tensor's name and its first indices.
 *
 * It is the file ".metadata". Ranks that save without talking to each other write one each instead,
 * "__RANK.metadata", with only their own chunks.
 */
#include "base/util.h"
#include "stores/damage.h"
#include "stores/distributed/files.h"
#include "stores/torch/pickle_file.h"
#include "tensor/repr.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct load {
    struct checkpoint checkpoint;
    struct data_files files;
    /* The names of the items that are no tensors, of which the first rank's count. */
    struct map values;
    struct text key;

    /* Of the manifest that is being read. Both maps are of struct value. */
    struct map places, paths;
    /* How many more chunks it can rightly list. It could refer to one list many times. */
    size_t allowance;
};

static bool probe(const uint8_t *head, size_t size)
{
    static const char module[] = "checkpoint.metadata", class[] = "Metadata";
    const uint8_t *name = memmem(head, min_u64(size, 80), module, strlen(module));
    return pickle_probe(head, size) && name &&
           memmem(name, min_u64(size - (size_t)(name - head), 40), class, strlen(class));
}

/* A value that is no tensor has no indices. */
static int spell_place(struct load *load, struct value name, const int64_t *indices, size_t rank)
{
    text_truncate(&load->key, 0);
    text_add(&load->key, &name.size, sizeof name.size);
    text_add(&load->key, name.bytes, name.size);
    text_add(&load->key, indices, rank * sizeof *indices);
    return text_status(&load->key);
}

static int put(struct map *map, const char *key, size_t key_size, struct value value)
{
    struct value *kept;
    int rc = map_add(map, key, key_size, sizeof value, &kept);
    if (rc >= 0)
        *kept = value;
    return rc < 0 ? rc : 0;
}

static int list_places(struct load *load, struct value table)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < value_count(table); i += 2) {
        struct value name = value_field(value_item(table, i), "fqn");
        int64_t indices[NPYFS_MAX_RANK];
        size_t rank;
        if (!value_to_shape(value_field(value_item(table, i), "offset"), indices, &rank))
            rank = 0;
        if (name.kind == VALUE_STRING && (rc = spell_place(load, name, indices, rank)) == 0)
            rc = put(&load->places, load->key.data, load->key.size, value_item(table, i + 1));
    }
    return rc;
}

static int list_paths(struct load *load, struct value table)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && table.kind == VALUE_DICT && i < value_count(table); i += 2) {
        struct value name = value_item(table, i), keys = value_item(table, i + 1);
        if (name.kind == VALUE_STRING && keys.kind == VALUE_TUPLE && value_count(keys) > 0)
            rc = put(&load->paths, name.bytes, name.size, keys);
    }
    return rc;
}

static int find_place(struct load *load, struct value name, const int64_t *indices, size_t rank,
                      struct value *out_info)
{
    int rc = spell_place(load, name, indices, rank);
    if (rc < 0)
        return rc;
    const struct value *info = map_find(&load->places, load->key.data, load->key.size);
    if (info) {
        *out_info = *info;
        return 0;
    }
    char shown[REPR_SHAPE_SIZE];
    repr_shape(rank, indices, shown);
    return error_set(EIO, "a chunk is missing: no file holds the one at the indices %s", shown);
}

/* The keys of nested dicts and lists, as folders. They are as long as the name that joins them. */
static int spell_name(const struct load *load, struct value name, struct text *out)
{
    const struct value *keys = map_find(&load->paths, name.bytes, name.size);
    text_truncate(out, 0);
    for (size_t i = 0; keys && i < value_count(*keys) && out->size <= name.size; i++) {
        struct value key = value_item(*keys, i);
        text_add_string(out, i > 0 ? "/" : "");
        if (key.kind == VALUE_STRING)
            name_add_bytes(out, key.bytes, key.size);
        else
            text_add_string(out, value_text(key).text);
    }
    if (!keys || out->size != name.size) {
        text_truncate(out, 0);
        name_add_bytes(out, name.bytes, name.size);
    }
    text_add_string(out, "");
    return text_status(out);
}

static int add_chunk(struct load *load, struct value name, struct whole *whole, struct value chunk)
{
    int64_t box[2 * NPYFS_MAX_RANK];
    size_t rank = whole->rank, first_count, length_count;
    if (load->allowance-- == 0)
        return error_set(EIO, "damaged: found one list of chunks under many names");
    if (!value_to_shape(value_field(chunk, "offsets"), box, &first_count) ||
        !value_to_shape(value_field(chunk, "sizes"), box + rank, &length_count) ||
        first_count != rank || length_count != rank)
        return error_set(EIO, "damaged: expected a chunk with %zu offsets and sizes", rank);

    struct layout layout;
    struct value info;
    struct piece piece;
    int rc = layout_init(&layout, dtype_of(whole->id), rank, box + rank, false);
    if (rc < 0 || layout.items == 0 || (rc = find_place(load, name, box, rank, &info)) < 0 ||
        (rc = files_locate_chunk(&load->files, info, name, &layout, &piece)) < 0)
        return rc;
    return checkpoint_add_chunk(&load->checkpoint, whole, box, piece);
}

/* Its properties are a tuple that begins with the type. PyTorch counts pairs of float4. */
static int parse_type(struct value tensor, enum dtype_id *out_id)
{
    struct value properties = value_part(value_field(tensor, "properties"), OBJECT_STATE);
    int rc = storage_parse_dtype(value_item(properties, 0), out_id);
    if (rc == 0 && dtype_of(*out_id)->block_items > 1)
        rc = error_set(ENOTSUP, "found %s in chunks, expected a type of whole bytes",
                       dtype_of(*out_id)->name);
    if (rc < 0)
        *out_id = DTYPE_OTHER;
    return rc;
}

static int add_tensor(struct load *load, struct value name, struct value tensor)
{
    int64_t shape[NPYFS_MAX_RANK];
    size_t rank;
    enum dtype_id id;
    struct whole *whole;
    if (!value_to_shape(value_field(tensor, "size"), shape, &rank))
        return error_set(EIO, "damaged: expected a shape of rank %d at most", NPYFS_MAX_RANK);
    int rc = parse_type(tensor, &id);
    if (rc < 0 && rc != -ENOTSUP)
        return rc;
    rc = checkpoint_add_tensor(&load->checkpoint, name.bytes, name.size, id, rank, shape, &whole);
    if (rc == 0 && memcmp(whole->numbers, shape, rank * sizeof *shape) != 0)
        return error_set(EIO, "found another shape than an earlier file gives it");
    if (rc > 0 && (rc = spell_name(load, name, &whole->name)) == 0 && id == DTYPE_OTHER)
        index_skip(load->checkpoint.index, whole->name.data, whole->name.size, "%s",
                   npyfs_last_error());

    struct value chunks = value_field(tensor, "chunks");
    for (size_t i = 0; rc == 0 && id != DTYPE_OTHER && i < value_count(chunks); i++)
        rc = add_chunk(load, name, whole, value_item(chunks, i));
    return rc;
}

static int add_value(struct load *load, struct value name)
{
    void *unused;
    struct value info;
    struct piece piece;
    int rc = map_add(&load->values, name.bytes, name.size, 0, &unused);
    if (rc <= 0 || (rc = find_place(load, name, NULL, 0, &info)) < 0 ||
        (rc = files_locate(&load->files, info, &piece)) < 0 ||
        (rc = spell_name(load, name, &load->key)) < 0)
        return rc;
    return files_load_value(&load->files, piece, load->key.data);
}

static int add_items(struct load *load, const struct pickle *pickle)
{
    struct value items = value_field(pickle->root, "state_dict_metadata");
    struct value places = value_field(pickle->root, "storage_data");
    if (items.kind != VALUE_DICT || places.kind != VALUE_DICT)
        return error_set(EINVAL,
                         "found a manifest without the tables that FileSystemWriter writes");
    load->allowance = pickle->size;
    int rc = list_places(load, places);
    if (rc == 0)
        rc = list_paths(load, value_field(pickle->root, "planner_data"));
    for (size_t i = 0; rc == 0 && i < value_count(items); i += 2) {
        struct value name = value_item(items, i), item = value_item(items, i + 1);
        if (name.kind != VALUE_STRING)
            return error_set(EIO, "damaged: expected a name for item %zu", i / 2);
        bool is_tensor = !value_is_call(item, "torch", "BytesStorageMetadata");
        rc = is_tensor ? add_tensor(load, name, item) : add_value(load, name);
        if (rc < 0)
            return error_prefix(rc, "%s %s", is_tensor ? "tensor" : "value", value_text(name).text);
    }
    return rc;
}

static int read_manifest(struct load *load, struct input *input)
{
    struct pickle_file file;
    pickle_file_init(&file, input, &(struct extent){.size = input->size});
    int rc = pickle_file_read(&file, 0);
    if (rc == 0)
        rc = add_items(load, &file.pickle);
    map_deinit(&load->places);
    map_deinit(&load->paths);
    pickle_file_deinit(&file);
    return rc;
}

static int is_of_a_rank(const struct dirent *entry)
{
    return fnmatch("__+([0-9])@(.metadata|_+([0-9]).distcp)", entry->d_name, FNM_EXTMATCH) == 0;
}

/* No file tells how many ranks there were, but a rank's data shows that its manifest is missing. */
static int count_ranks(const struct input *input, long *out_count)
{
    char *folder = strndup(input->path, (size_t)(path_leaf(input->path) - input->path));
    if (!folder)
        return error_no_memory();
    struct dirent **entries = NULL;
    int count = scandir(*folder ? folder : ".", &entries, is_of_a_rank, NULL);
    int rc = count < 0 ? error_from_errno("cannot list %s", folder) : 0;
    *out_count = 0;
    for (int i = 0; i < count; i++) {
        long rank = strtol(entries[i]->d_name + strlen("__"), NULL, 10);
        if (rank >= *out_count && rank < INT32_MAX)
            *out_count = rank + 1;
        free(entries[i]);
    }
    free(entries);
    free(folder);
    return rc;
}

static int read_all_ranks(struct load *load, const struct input *any)
{
    long count;
    int rc = count_ranks(any, &count);
    for (long rank = 0; rc == 0 && rank < count; rank++) {
        char name[40];
        struct input *input;
        snprintf(name, sizeof name, "__%ld.metadata", rank);
        rc = index_open_sibling(load->checkpoint.index, any, name, &input);
        if (rc == 0 && (rc = read_manifest(load, input)) < 0)
            rc = error_prefix(rc, "%s", name);
        input_release(input);
    }
    return rc;
}

static int load_checkpoint(struct index *index, struct input *input)
{
    struct load load = {.checkpoint = {.index = index},
                        .files = {.index = index, .manifest = input}};
    bool by_rank = fnmatch("__+([0-9]).metadata", path_leaf(input->path), FNM_EXTMATCH) == 0;
    int rc = by_rank ? read_all_ranks(&load, input) : read_manifest(&load, input);
    if (rc == 0)
        rc = checkpoint_finish(&load.checkpoint, input);
    checkpoint_deinit(&load.checkpoint);
    files_deinit(&load.files);
    map_deinit(&load.values);
    text_deinit(&load.key);
    return rc;
}

const struct format format_distributed = {
    .name = "distributed checkpoint", .probe = probe, .load = load_checkpoint};
