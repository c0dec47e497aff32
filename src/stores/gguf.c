/* GGUF: counts, keys, a table of tensors, padding, data. A split set is several such files. */
#include "stores/gguf.h"

#include "base/bytes.h"
#include "base/util.h"
#include "index/companions.h"
#include "provider/name.h"
#include "stores/damage.h"
#include "stores/format.h"
#include "stores/json.h"

#include <stdlib.h>
#include <string.h>

#define MAGIC "GGUF"
#define MAGIC_SIZE 4
#define DEFAULT_ALIGNMENT 32

/* One file, read as far as its table of tensors. */
struct gguf_file {
    struct input *input;
    uint64_t tensor_count;
    json_t *keys;
    struct gguf_cursor cursor;
};

static bool probe(const uint8_t *head, size_t size)
{
    return size >= MAGIC_SIZE && memcmp(head, MAGIC, MAGIC_SIZE) == 0;
}

static int read_version(struct gguf_cursor *cursor)
{
    uint32_t magic = (uint32_t)gguf_take_integer(cursor, MAGIC_SIZE);
    if (cursor->status == 0 && !probe((const uint8_t *)&magic, sizeof magic))
        return error_other_kind(cursor->input, "a GGUF file");
    uint32_t version = (uint32_t)gguf_take_integer(cursor, 4);
    if (cursor->status < 0)
        return cursor->status;
    /* Nothing else tells the byte order. */
    cursor->big_endian = (version & 0xffff) == 0;
    if (cursor->big_endian)
        version = __builtin_bswap32(version);
    if (version != 2 && version != 3)
        return error_set(EINVAL, "found GGUF version %" PRIu32 ", expected 2 or 3", version);
    return 0;
}

/* The caller releases `keys`, whatever the result. */
static int read_start(struct gguf_file *file, struct input *input)
{
    *file = (struct gguf_file){.input = input, .keys = json_object(), .cursor.input = input};
    int rc = file->keys ? read_version(&file->cursor) : error_no_memory();
    if (rc < 0)
        return rc;
    file->tensor_count = gguf_take_integer(&file->cursor, 8);
    if (file->tensor_count > INDEX_MAX_TENSORS)
        return error_too_many_tensors();
    return gguf_read_keys(&file->cursor, gguf_take_integer(&file->cursor, 8), file->keys);
}

/* `absent` without the key, and -1 if it holds no integer. */
static int64_t integer_key(const struct gguf_file *file, const char *key, int64_t absent)
{
    const json_t *value = json_object_get(file->keys, key);
    return !value ? absent : json_is_integer(value) ? json_integer_value(value) : -1;
}

static int read_record(struct gguf_cursor *cursor, struct gguf_record *record)
{
    gguf_take_string(cursor, &record->name);
    if (cursor->status < 0)
        return cursor->status;
    record->rank = gguf_take_integer(cursor, 4);
    if (record->rank > NPYFS_MAX_RANK)
        cursor->status = error_rank_too_high(record->rank);
    for (size_t i = record->rank; cursor->status == 0 && i-- > 0;)
        record->shape[i] = (int64_t)gguf_take_integer(cursor, 8);
    record->type = (uint32_t)gguf_take_integer(cursor, 4);
    record->offset = gguf_take_integer(cursor, 8);
    return cursor->status < 0 ? error_prefix(cursor->status, "tensor %s", record->name.data) : 0;
}

static int read_alignment(const struct gguf_file *file, uint64_t *out_alignment)
{
    int64_t alignment = integer_key(file, "general.alignment", DEFAULT_ALIGNMENT);
    if (alignment <= 0 || alignment > UINT32_MAX || (alignment & (alignment - 1)) != 0)
        return error_set(EINVAL, "found a general.alignment that is not a power of two");
    *out_alignment = (uint64_t)alignment;
    return 0;
}

/* The table is read twice, because only its end tells where the data begins. */
static int add_tensors(struct index *index, struct gguf_file *file)
{
    uint64_t alignment = 1;
    int rc = read_alignment(file, &alignment);
    struct gguf_cursor *cursor = &file->cursor;
    struct gguf_record record = {0};
    uint64_t table_offset = cursor->at;
    for (uint64_t i = 0; rc == 0 && i < file->tensor_count; i++)
        rc = read_record(cursor, &record);

    uint64_t data_offset = align_up(cursor->at, alignment);
    cursor->at = table_offset;
    for (uint64_t i = 0; rc == 0 && i < file->tensor_count; i++) {
        rc = read_record(cursor, &record);
        if (rc == 0)
            rc = gguf_add_tensor(index, file->input, cursor->big_endian, data_offset, &record);
    }
    text_deinit(&record.name);
    return rc;
}

static int add_file(struct index *index, struct gguf_file *file)
{
    if (json_object_update_missing(index_metadata(index), file->keys) < 0)
        return error_no_memory();
    bool first = integer_key(file, "split.count", 1) <= 1 || integer_key(file, "split.no", 0) == 0;
    int rc = first ? index_keep_file(index, GGUF_COMPANION, file->input) : 0;
    return rc < 0 ? rc : add_tensors(index, file);
}

/* The file name of another part: the last "-00002-of-00003" of this one's gets a new number. */
static int name_part(const struct gguf_file *file, int64_t part, int64_t count, struct text *name)
{
    char own[64];
    snprintf(own, sizeof own, "-%05" PRIu64 "-of-%05" PRId64,
             (uint64_t)integer_key(file, "split.no", 0) + 1, count);
    const char *leaf = path_leaf(file->input->path), *mark = NULL;
    for (const char *next = leaf; (next = strstr(next, own)); next++)
        mark = next;
    if (!mark)
        return error_set(EINVAL,
                         "found one of %" PRId64 " parts of a split set; name it NAME%s.gguf and "
                         "keep the others beside it",
                         count, own);

    text_truncate(name, 0);
    text_add(name, leaf, (size_t)(mark - leaf));
    text_add_format(name, "-%05" PRId64 "-of-%05" PRId64 "%s", part + 1, count, mark + strlen(own));
    return text_status(name);
}

static int add_part(struct index *index, struct input *input, int64_t part, int64_t count,
                    uint64_t *tensor_count)
{
    struct gguf_file file;
    int rc = read_start(&file, input);
    if (rc == 0 && (integer_key(&file, "split.no", -1) != part ||
                    integer_key(&file, "split.count", 0) != count))
        rc = error_set(EINVAL,
                       "found a file that is not part %" PRId64 " of %" PRId64
                       "; download the set again",
                       part + 1, count);
    if (rc == 0)
        rc = add_file(index, &file);
    *tensor_count += file.tensor_count;
    json_decref(file.keys);
    return rc;
}

/* Goes through the parts in order, so that the result is the same from any of them. */
static int add_split_set(struct index *index, const struct gguf_file *given, int64_t count)
{
    struct text name = {0};
    uint64_t tensor_count = 0;
    int rc = 0;
    for (int64_t part = 0; rc == 0 && part < count; part++) {
        struct input *input = NULL;
        rc = name_part(given, part, count, &name);
        if (rc == 0)
            rc = index_open_sibling(index, given->input, name.data, &input);
        if (rc == 0 && (rc = add_part(index, input, part, count, &tensor_count)) < 0)
            rc = error_prefix(rc, "part %s", name.data);
        input_release(input);
    }
    text_deinit(&name);

    int64_t expected = integer_key(given, "split.tensors.count", (int64_t)tensor_count);
    if (rc == 0 && expected != (int64_t)tensor_count)
        rc = error_set(EINVAL,
                       "found %" PRIu64 " tensors in the split set, expected %" PRId64
                       "; download the set again",
                       tensor_count, expected);
    return rc;
}

static int load(struct index *index, struct input *input)
{
    struct gguf_file file;
    int rc = read_start(&file, input);
    if (rc == 0) {
        /* Merging a set leaves a count of 0. */
        int64_t count = integer_key(&file, "split.count", 1);
        rc = count > 1 ? add_split_set(index, &file, count) : add_file(index, &file);
    }
    json_decref(file.keys);
    return rc;
}

int gguf_copy_start(const struct input *input, uint64_t tensor_count, struct text *out,
                    uint64_t *out_alignment)
{
    struct gguf_file file;
    int rc = read_start(&file, (struct input *)input); /* It is only read. */
    if (rc == 0)
        rc = read_alignment(&file, out_alignment);
    bool split = integer_key(&file, "split.count", 1) > 1;
    json_decref(file.keys);
    if (rc < 0)
        return rc;

    struct gguf_cursor *cursor = &file.cursor;
    cursor->at = MAGIC_SIZE;
    text_add(out, MAGIC, MAGIC_SIZE);
    gguf_put_integer(out, gguf_take_integer(cursor, 4), 4);
    gguf_skip(cursor, 1, 8);
    gguf_put_integer(out, tensor_count, 8);
    size_t key_count_at = out->size;
    gguf_put_integer(out, 0, 8);
    uint64_t key_count = gguf_copy_keys(cursor, gguf_take_integer(cursor, 8), split, out);
    if (!out->failed)
        store_u64(out->data + key_count_at, key_count);
    return cursor->status < 0 ? cursor->status : text_status(out);
}

const struct format format_gguf = {.name = "GGUF", .probe = probe, .load = load};
