/* What the files of the GGUF reader share. */
#ifndef STORES_GGUF_H
#define STORES_GGUF_H

#include "base/text.h"
#include "index/index.h"

/* Reads a file's index in order. Its first failure sticks, after which it gives zeros. */
struct gguf_cursor {
    const struct input *input;
    bool big_endian;
    int status;
    uint64_t at;
    uint64_t buffer_offset;
    size_t buffer_size;
    uint8_t buffer[16384];
};

/* Whether `count` items of at least `item_size` bytes can follow, within the file and the limit. */
bool gguf_expect(struct gguf_cursor *cursor, uint64_t count, uint64_t item_size);

/* An unsigned integer of up to eight bytes. */
uint64_t gguf_take_integer(struct gguf_cursor *cursor, size_t size);

/* Replaces `string` with the next one. */
void gguf_take_string(struct gguf_cursor *cursor, struct text *string);

void gguf_skip(struct gguf_cursor *cursor, uint64_t count, uint64_t item_size);

/* Adds the next `count` keys to an object. Of a repeated key the first counts, as in ggml. */
int gguf_read_keys(struct gguf_cursor *cursor, uint64_t count, struct json_t *keys);

/* Adds the next `count` keys to `out` as they are, but little-endian. Returns how many it added. */
uint64_t gguf_copy_keys(struct gguf_cursor *cursor, uint64_t count, bool drop_split,
                        struct text *out);

/* One tensor of the table. */
struct gguf_record {
    struct text name;
    size_t rank;
    int64_t shape[NPYFS_MAX_RANK]; /* slowest first, unlike the file */
    uint32_t type;
    uint64_t offset; /* in the data */
};

/* Adds the tensor to the index, or leaves it out with a warning. */
int gguf_add_tensor(struct index *index, struct input *input, bool big_endian, uint64_t data_offset,
                    const struct gguf_record *record);

/* Writing. A store keeps its file, or the first of a split set, as a companion of this name. */
#define GGUF_COMPANION "model.gguf"

/*
 * Adds the start of a file of `tensor_count` tensors to `out`, up to their table. It has the
 * version and the keys of `input`, less those that make that a part of a split set.
 */
int gguf_copy_start(const struct input *input, uint64_t tensor_count, struct text *out,
                    uint64_t *out_alignment);

/* A type's number in the file; -1 for a type that ggml lacks. */
int gguf_type_number(enum dtype_id id);

static inline void gguf_put_integer(struct text *out, uint64_t value, size_t size)
{
    text_add(out, &value, size);
}

static inline void gguf_put_string(struct text *out, const struct text *string)
{
    gguf_put_integer(out, string->size, 8);
    text_add(out, string->data, string->size);
    out->failed |= string->failed;
}

#endif
