/* One small store in each of safetensors, GGUF and IRPA, and a list of shards: whole and damaged.
 */
#include "unit.h"

#include "base/text.h"
#include "base/util.h"
#include "stores/format.h"
#include "stores/irpa.h"

#include <stdio.h>
#include <stdlib.h>

/* Each sample has the tensor "x", of shape (2, 3), with these values. */
static const float values[6] = {0, 1, 2, 3, 4, 5};

static void add_integer(struct text *file, uint64_t value, size_t size)
{
    text_add(file, &value, size);
}

static void add_string(struct text *file, const char *string)
{
    add_integer(file, strlen(string), 8);
    text_add_string(file, string);
}

static void pad(struct text *file, size_t alignment)
{
    while (file->size % alignment != 0)
        text_add(file, "", 1);
}

static void make_safetensors(struct text *file)
{
    add_string(file, "{\"__metadata__\":{\"weight_map\":\"v\"},"
                     "\"x\":{\"dtype\":\"F32\",\"shape\":[2,3],\"data_offsets\":[0,24]}}");
    text_add(file, values, sizeof values);
}

static void make_gguf(struct text *file)
{
    text_add_string(file, "GGUF");
    add_integer(file, 3, 4);
    add_integer(file, 1, 8);
    add_integer(file, 1, 8);

    add_string(file, "an array of one string");
    add_integer(file, 9, 4);
    add_integer(file, 8, 4);
    add_integer(file, 1, 8);
    add_string(file, "token");

    add_string(file, "x");
    add_integer(file, 2, 4);
    add_integer(file, 3, 8);
    add_integer(file, 2, 8);
    add_integer(file, 0, 4);
    add_integer(file, 0, 8);
    pad(file, 32);
    text_add(file, values, sizeof values);
}

static void make_irpa(struct text *file)
{
    const char *strings =
        "x" IRPA_BLOB_RUNTIME "{\"type\":\"Tensor\",\"dtype\":\"float32\",\"shape\":[2,3]}";
    struct irpa_data_entry entry = {
        .entry = {.entry_size = sizeof entry,
                  .type = IRPA_ENTRY_DATA,
                  .name = {0, 1},
                  .blob = {1, strlen(strings) - 1}},
        .data = {0, sizeof values},
    };
    struct irpa_header header = {
        .magic = {'I', 'R', 'P', 'A'},
        .header_size = sizeof header,
        .entry_count = 1,
        .entries = {96, sizeof entry},
        .metadata = {96 + sizeof entry, strlen(strings)},
        .storage = {256, sizeof values},
    };
    text_add(file, &header, sizeof header);
    pad(file, 96);
    text_add(file, &entry, sizeof entry);
    text_add_string(file, strings);
    pad(file, 256);
    text_add(file, values, sizeof values);
}

static void write_file(const char *path, const char *bytes, size_t size)
{
    remove(path);
    FILE *file = fopen(path, "wb");
    ck_assert_ptr_nonnull(file);
    ck_assert_uint_eq(fwrite(bytes, 1, size, file), size);
    ck_assert_int_eq(fclose(file), 0);
}

static void make_shard_list(struct text *file)
{
    make_safetensors(file);
    write_file(unit_path("shard"), file->data, file->size);
    text_truncate(file, 0);
    text_add_string(file,
                    "{\"metadata\": {\"total_size\": 24}, \"weight_map\": {\"x\": \"shard\"}}");
}

static const struct sample {
    const struct format *format;
    void (*make)(struct text *file);
    size_t telling_size; /* from here on, a part of it is known for what it is */
} samples[] = {
    {&format_safetensors, make_safetensors, 9},
    {&format_gguf, make_gguf, 4},
    {&format_irpa, make_irpa, 4},
    {&format_shard_list, make_shard_list, 11},
};

static const struct format *const all_formats[] = {
    &format_gguf,       &format_irpa, &format_npy,          &format_safetensors,
    &format_shard_list, &format_zip,  &format_torch_legacy,
};

static void assert_only_claim(const struct format *expected, const void *head, size_t size)
{
    for (size_t i = 0; i < COUNT_OF(all_formats); i++) {
        const char *name = all_formats[i]->name;
        bool claims = all_formats[i]->probe(head, size);
        ck_assert_msg(claims == (all_formats[i] == expected), "%s gave %d for %.*s", name, claims,
                      (int)size, (const char *)head);
    }
}

/* Opens `size` bytes as a store, and reads the start of "x" if there is one. */
static int read_store(const char *path, const char *bytes, size_t size, float out[6])
{
    write_file(path, bytes, size);
    npyfs_provider *store;
    int rc = npyfs_provider_open(path, NULL, &store);
    if (rc == 0)
        rc = npyfs_provider_read(store, NULL, "x", 0, out, sizeof values);
    npyfs_provider_release(store);
    return rc;
}

START_TEST(a_whole_store_has_its_type_shape_and_values)
{
    struct text file = {0};
    samples[_i].make(&file);
    assert_only_claim(samples[_i].format, file.data, file.size);
    write_file(unit_path("store"), file.data, file.size);

    npyfs_provider *store;
    npyfs_tensor *tensor;
    float found[6];
    assert_ok(npyfs_provider_open(unit_path("store"), NULL, &store));
    assert_ok(npyfs_provider_load(store, NULL, "x", &tensor));
    ck_assert_str_eq(npyfs_tensor_dtype(tensor), "float32");
    ck_assert_uint_eq(npyfs_tensor_rank(tensor), 2);
    ck_assert_int_eq(npyfs_tensor_shape(tensor)[1], 3);
    assert_ok(npyfs_tensor_read(tensor, 0, found, sizeof found));
    ck_assert_mem_eq(found, values, sizeof values);
    npyfs_tensor_release(tensor);
    npyfs_provider_release(store);
    text_deinit(&file);
}
END_TEST

START_TEST(a_store_cut_anywhere_is_said_to_be_cut_short)
{
    struct text file = {0};
    samples[_i].make(&file);
    const char *path = unit_path("store");
    for (size_t size = samples[_i].telling_size; size < file.size; size++) {
        float found[6];
        int rc = read_store(path, file.data, size, found);
        ck_assert_msg(rc < 0 && strstr(npyfs_last_error(), "cut short"), "at %zu bytes: %d, %s",
                      size, rc, npyfs_last_error());
    }
    text_deinit(&file);
}
END_TEST

/* No damage to so small a file may crash, or be believed so far that memory runs out. */
START_TEST(any_changed_byte_gives_values_or_an_error)
{
    static const uint8_t changes[] = {0x01, 0x80, 0xff};
    struct text file = {0};
    samples[_i].make(&file);
    const char *path = unit_path("store");
    uint8_t *bytes = (uint8_t *)file.data;
    size_t refused = 0;
    for (size_t at = 0; at < file.size; at++) {
        for (size_t i = 0; i < COUNT_OF(changes); i++) {
            float found[6];
            bytes[at] ^= changes[i];
            int rc = read_store(path, file.data, file.size, found);
            bytes[at] ^= changes[i];
            ck_assert_msg(rc != -ENOMEM, "at byte %zu", at);
            refused += rc < 0;
        }
    }
    ck_assert_uint_gt(refused, file.size);
    text_deinit(&file);
}
END_TEST

START_TEST(counts_that_look_like_json_fool_no_probe)
{
    static const uint64_t counts[] = {' ', '\n', '{', '{' | '"' << 8, '{' | '}' << 8};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        uint8_t head[24] = "GGUF\3";
        memcpy(head + 8, &counts[i], 8);
        assert_only_claim(&format_gguf, head, sizeof head);
    }
    static const char brace_long[] = "{\0\0\0\0\0\0\0{\"weight_map\":";
    assert_only_claim(&format_safetensors, brace_long, sizeof brace_long - 1);
}
END_TEST

START_TEST(other_text_is_no_store)
{
    static const char *const texts[] = {"", "{", "{\"a\":   {\"b\": 1}}", "        {\"a\": 1}",
                                        "<html>\"weight_map\"</html>"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_only_claim(NULL, texts[i], strlen(texts[i]));
}
END_TEST

const char *unit_tests(TCase *tests)
{
    int count = (int)COUNT_OF(samples);
    tcase_add_loop_test(tests, a_whole_store_has_its_type_shape_and_values, 0, count);
    tcase_add_loop_test(tests, a_store_cut_anywhere_is_said_to_be_cut_short, 0, count);
    tcase_add_loop_test(tests, any_changed_byte_gives_values_or_an_error, 0, count);
    tcase_add_test(tests, counts_that_look_like_json_fool_no_probe);
    tcase_add_test(tests, other_text_is_no_store);
    return "checkpoints";
}
