#include "unit.h"

#include "base/bytes.h"
#include "base/util.h"
#include "npy/describe.h"
#include "npy/image.h"

#include <stdlib.h>
#include <unistd.h>

/* Adds a version 2 header with no padding. */
static void add_header(struct text *file, const char *descr, const char *shape)
{
    size_t start = file->size;
    text_add(file, NPY_MAGIC "\2\0\0\0\0\0", NPY_PREFIX_SIZE);
    text_add_format(file, "{'descr':%s,'fortran_order':False,'shape':%s}", descr, shape);
    store_u32(file->data + start + 8, (uint32_t)(file->size - start - NPY_PREFIX_SIZE));
}

static int parse(const char *descr, const char *shape, struct layout *out_layout)
{
    struct text file = {0};
    add_header(&file, descr, shape);
    int rc = npy_header_parse(file.data, file.size, out_layout);
    text_deinit(&file);
    return rc;
}

static void assert_header(const struct layout *layout, enum npy_view view, size_t keep_size,
                          size_t size, const char *words)
{
    struct text header = {0};
    size_t measured;
    assert_ok(npy_header_write(layout, view, keep_size, &header));
    assert_ok(npy_header_measure(header.data, NPY_PREFIX_SIZE, &measured));
    ck_assert_uint_eq(header.size, size);
    ck_assert_uint_eq(measured, size);
    ck_assert_uint_eq(npy_header_size(layout, view, keep_size), size);
    ck_assert_int_eq(header.data[size - 1], '\n');
    ck_assert_ptr_nonnull(memmem(header.data, size, words, strlen(words)));
    text_deinit(&header);
}

START_TEST(padding_is_never_empty)
{
    struct layout layout;
    assert_ok(parse("'<f4'", "(1,1,1,1,1,1,1,1,1,1,1,1,1,1)", &layout));
    assert_header(&layout, NPY_WIDE, 0, 128,
                  "{'descr': '<f4', 'fortran_order': False, 'shape': (1, 1");
    assert_ok(parse("'<f4'", "(1,1,1,1,1,1,1,1,1,1,1,1,1,100)", &layout));
    assert_header(&layout, NPY_WIDE, 0, 192, "1, 100), }");
}
END_TEST

START_TEST(a_writers_header_length_is_kept_where_it_fits)
{
    struct layout layout;
    assert_ok(parse("'<V2'", "(2, 3)", &layout));
    assert_header(&layout, NPY_RAW, 70, 70, "(2, 3), }\n");
    assert_header(&layout, NPY_RAW, 69, 128, "'<V2'");
    assert_header(&layout, NPY_RAW, 65545, 65545, "NUMPY\1");
    assert_header(&layout, NPY_RAW, 65546, 65546, "NUMPY\2");
    assert_header(&layout, NPY_WIDE, 80, 128, "'<f4'");
}
END_TEST

START_TEST(raw_forms_count_blocks_on_the_last_axis)
{
    struct layout layout;
    assert_ok(parse("[('q4_0', '|V18')]", "(3, 2)", &layout));
    ck_assert_str_eq(layout_describe(&layout).text, "q4_0 (3, 64)");
    assert_header(&layout, NPY_RAW, 0, 128,
                  "[('q4_0', '|V18')], 'fortran_order': False, 'shape': (3, 2)");
    assert_header(&layout, NPY_WIDE, 0, 128, "'<f4', 'fortran_order': False, 'shape': (3, 64)");
    ck_assert_uint_eq(npy_data_size(&layout, NPY_RAW), 6 * 18);
    ck_assert_uint_eq(npy_data_size(&layout, NPY_WIDE), 3 * 64 * 4);

    assert_ok(layout_init(&layout, dtype_of(DTYPE_FLOAT4_E2M1FN), 2, (int64_t[]){2, 3}, false));
    assert_header(&layout, NPY_RAW, 0, 128, "'|u1')], 'fortran_order': False, 'shape': (3,)");
    assert_ok(parse("[('q8_1', '|V36')]", "(1,)", &layout));
    assert_header(&layout, NPY_WIDE, 0, 128, "[('q8_1', '|V36')]");
    assert_fails(parse("'q4_0'", "(32,)", &layout), EINVAL, "raw form [('q4_0', '|V18')]");
    assert_fails(parse("[('q4_0', '|V18')]", "(0x4000000000000000,)", &layout), EINVAL, "2^63");
}
END_TEST

START_TEST(a_subarray_joins_the_shape)
{
    struct layout layout;
    assert_ok(parse("('<f4', (4, 5))", "(3,)", &layout));
    ck_assert_str_eq(layout_describe(&layout).text, "float32 (3, 4, 5)");
}
END_TEST

START_TEST(a_prefix_is_judged_as_soon_as_it_can_be)
{
    size_t size;
    for (size_t known = 0; known < NPY_PREFIX_SIZE; known++) {
        assert_ok(npy_header_measure(NPY_MAGIC "\3\0\0\0\x10\0", known, &size));
        ck_assert_uint_eq(size, 0);
    }
    assert_ok(npy_header_measure(NPY_MAGIC "\3\0\0\0\x10\0", 12, &size));
    ck_assert_uint_eq(size, 12 + MIB);
    assert_fails(npy_header_measure(NPY_MAGIC "\2\0\1\0\x10\0", 12, &size), EINVAL, "1 MiB");
    assert_fails(npy_header_measure(NPY_MAGIC "\1\0\1\0", 10, &size), EINVAL, "empty NPY header");
    assert_fails(npy_header_measure(NPY_MAGIC "\1\1", 8, &size), EINVAL, "version 1.1");
    assert_fails(npy_header_measure("h", 1, &size), EINVAL, "found text, expected an NPY array");
}
END_TEST

START_TEST(rank_and_text_end_at_their_limits)
{
    struct text shape = {0}, descr = {0};
    struct layout layout;
    text_add_string(&shape, "(");
    for (int i = 0; i < 65; i++)
        text_add_string(&shape, "1,");
    shape.data[shape.size - 1] = ')';
    assert_fails(parse("'u1'", shape.data, &layout), EINVAL, "limit of 64");
    shape.data[2] = '(';
    assert_ok(parse("'u1'", shape.data + 2, &layout));
    ck_assert_uint_eq(layout.rank, 64);

    /* Under the limit as it is written here, but not in NumPy's spelling. */
    text_add_string(&descr, "[");
    for (int i = 0; i < 70000; i++)
        text_add_format(&descr, "('%d','f'),", i);
    text_add_string(&descr, "]");
    ck_assert_uint_lt(descr.size, MIB - 100);
    assert_fails(parse(descr.data, "()", &layout), EINVAL, "dtype whose");
    text_deinit(&shape);
    text_deinit(&descr);
}
END_TEST

START_TEST(other_files_are_named)
{
    static const char zeros[600];
#define ASSERT_NAMED(bytes, phrase)                                                                \
    ck_assert_str_eq(describe_bytes(bytes, sizeof(bytes) - 1), phrase)
    ASSERT_NAMED("", "an empty file");
    ASSERT_NAMED("Entry not found \xcf\x80\n", "text");
    ASSERT_NAMED("\xef\xbb\xbf\n<!DOCTYPE html>", "an HTML page");
    ASSERT_NAMED("version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer");
    ASSERT_NAMED("{\"error\": 1}", "JSON text");
    ASSERT_NAMED("PK\3\4\0\0", "a zip archive, such as .npz or .pt");
    ASSERT_NAMED("\x80\4\x95", "a Python pickle");
    ASSERT_NAMED("\x39\0\0\0\0\0\0\0{\"a\"", "a safetensors file");
    ASSERT_NAMED("\1\2\3", "binary data of an unknown kind");
    ASSERT_NAMED(zeros, "a run of NUL bytes");
}
END_TEST

START_TEST(an_image_reads_alike_in_any_pieces)
{
    npyfs_array array = {"bfloat16", 1, (int64_t[]){3}, NULL, "\x80\x3f\x00\x40\x80\xbf"};
    npyfs_tensor *tensor;
    struct npy_image image;
    char whole[140], piece[sizeof whole];
    assert_ok(npyfs_tensor_wrap(&array, 0, NULL, NULL, &tensor));
    assert_ok(npy_image_init(&image, tensor, NPY_WIDE));
    npyfs_tensor_release(tensor);
    ck_assert_uint_eq(image.size, sizeof whole);
    assert_ok(npy_image_read(&image, 0, whole, sizeof whole));
    ck_assert_mem_eq(whole + 128, "\0\0\x80\x3f\0\0\0\x40\0\0\x80\xbf", 12);

    for (size_t offset = 120; offset <= sizeof whole; offset++) {
        for (size_t size = 0; offset + size <= sizeof whole; size++) {
            assert_ok(npy_image_read(&image, offset, piece, size));
            ck_assert_mem_eq(piece, whole + offset, size);
        }
    }
    assert_fails(npy_image_read(&image, 139, piece, 2), ERANGE, "has 140");
    npy_image_deinit(&image);
}
END_TEST

enum carrier {
    IN_FILE,
    IN_MAPPED_FILE,
    IN_PIPE,
    CARRIER_COUNT
};

/* Empties `file`. */
static FILE *open_stream(enum carrier carrier, struct text *file)
{
    int ends[2];
    FILE *stream;
    if (carrier == IN_PIPE) {
        ck_assert_int_eq(pipe(ends), 0);
        if (fork() == 0) {
            close(ends[0]);
            _exit(file_write(ends[1], file->data, file->size) < 0);
        }
        close(ends[1]);
        stream = fdopen(ends[0], "r");
    } else {
        stream = fopen(unit_path("x.npy"), "w+");
        ck_assert_uint_eq(fwrite(file->data, 1, file->size, stream), file->size);
        rewind(stream);
    }
    text_deinit(file);
    return stream;
}

static int load(FILE *stream, enum carrier carrier, npyfs_tensor **out_tensor)
{
    return npyfs_npy_load(stream, carrier == IN_MAPPED_FILE ? NPYFS_NPY_MAP : 0, out_tensor);
}

START_TEST(arrays_load_in_turn_until_the_stream_ends)
{
    const enum carrier carrier = (enum carrier)_i;
    struct text file = {0};
    add_header(&file, "'u1'", "(5000000,)");
    text_add_format(&file, "%5000000s", "end");
    add_header(&file, "'f4'", "(0,)");
    add_header(&file, "'S3'", "()");
    text_add_string(&file, "abc");
    FILE *stream = open_stream(carrier, &file);

    npyfs_tensor *tensors[4];
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        ck_assert_int_eq(load(stream, carrier, &tensors[i]), i < 3);
    fclose(stream);
    ck_assert_mem_eq((char *)tensors[0]->data + 5000000 - 4, " end", 4);
    ck_assert_uint_eq(tensors[0]->flags, carrier == IN_MAPPED_FILE ? 0 : NPYFS_TENSOR_WRITABLE);
    ck_assert_uint_eq(npyfs_tensor_bytes(tensors[1]), 0);
    ck_assert_mem_eq(tensors[2]->data, "abc", 3);
    ck_assert_ptr_null(tensors[3]);
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        npyfs_tensor_release(tensors[i]);
}
END_TEST

START_TEST(a_stream_cut_anywhere_is_an_error)
{
    const enum carrier carrier = (enum carrier)_i;
    npyfs_tensor *tensor;
    for (size_t size = 1, whole = 2; size < whole; size++) {
        struct text file = {0};
        add_header(&file, "'S3'", "(2,)");
        text_add_string(&file, "abcdef");
        whole = file.size;
        text_truncate(&file, size);
        FILE *stream = open_stream(carrier, &file);
        assert_fails(load(stream, carrier, &tensor), EIO, "cut short");
        ck_assert_ptr_null(tensor);
        fclose(stream);
    }
}
END_TEST

START_TEST(a_header_that_declares_8_tb_allocates_nothing_like_it)
{
    const enum carrier carrier = (enum carrier)_i;
    struct text file = {0};
    npyfs_tensor *tensor;
    add_header(&file, "'<f8'", "(1000000, 1000000)");
    text_add_string(&file, "12345678");
    FILE *stream = open_stream(carrier, &file);
    assert_fails(load(stream, carrier, &tensor), EIO,
                 "found 8 bytes of data, expected 8000000000000");
    fclose(stream);
}
END_TEST

START_TEST(saving_appends_widens_and_reports_failures)
{
    npyfs_array array = {"<f1", 1, (int64_t[]){1}, NULL, "\x3e"};
    npyfs_tensor *tensor, *wide, *raw;
    assert_ok(npyfs_tensor_wrap(&array, 0, NULL, NULL, &tensor));
    FILE *stream = fopen(unit_path("x.npy"), "w+");
    assert_ok(npyfs_npy_save(stream, 0, tensor));
    rewind(stream);
    assert_ok(npyfs_npy_save(stream, NPYFS_NPY_APPEND | NPYFS_NPY_RAW, tensor));
    assert_fails(npyfs_npy_save(stream, NPYFS_NPY_MAP, tensor), EINVAL, "flags");
    assert_fails(npyfs_npy_load(stream, NPYFS_NPY_RAW, &raw), EINVAL, "flags");
    rewind(stream);
    ck_assert_int_eq(npyfs_npy_load(stream, 0, &wide), 1);
    ck_assert_int_eq(npyfs_npy_load(stream, 0, &raw), 1);
    ck_assert_float_eq(*(float *)wide->data, 1.5f);
    ck_assert_str_eq(npyfs_tensor_dtype(raw), "float8_e5m2");
    fclose(stream);

    stream = fopen("/dev/full", "w");
    assert_fails(npyfs_npy_save(stream, 0, tensor), ENOSPC, "cannot write");
    fclose(stream);
    npyfs_tensor_release(raw);
    npyfs_tensor_release(wide);
    npyfs_tensor_release(tensor);
}
END_TEST

static char warning[1024];

static void keep_warning(void *context, const char *message)
{
    (void)context;
    snprintf(warning, sizeof warning, "%s", message);
}

static int open_store(struct text *file, npyfs_provider **out_provider)
{
    fclose(open_stream(IN_FILE, file));
    npyfs_options options = {.struct_size = sizeof options, .warn = keep_warning};
    return npyfs_provider_open(unit_path("x.npy"), &options, out_provider);
}

static void assert_stored(npyfs_provider *store, const char *key, const char *expected)
{
    char found[2];
    assert_ok(npyfs_provider_read(store, NULL, key, 0, found, sizeof found));
    ck_assert_mem_eq(found, expected, sizeof found);
}

START_TEST(a_store_names_one_array_by_its_stem_and_several_by_number)
{
    struct text file = {0};
    npyfs_provider *store;
    add_header(&file, "'S2'", "()");
    text_add_string(&file, "ab");
    assert_ok(open_store(&file, &store));
    assert_stored(store, "x", "ab");
    npyfs_provider_release(store);

    for (int i = 0; i < 12; i++) {
        add_header(&file, "'S2'", "()");
        text_add_format(&file, "%02d", i);
    }
    assert_ok(open_store(&file, &store));
    assert_stored(store, "0", "00");
    assert_stored(store, "11", "11");
    npyfs_provider_release(store);
}
END_TEST

START_TEST(a_store_says_what_is_wrong_with_it)
{
    struct text file = {0};
    npyfs_provider *store;
    add_header(&file, "'|O'", "(1,)");
    assert_fails(open_store(&file, &store), EINVAL, "object dtype '|O'");
    add_header(&file, "'u1'", "(1,)");
    assert_fails(open_store(&file, &store), EIO, "found 0 bytes of data, expected 1");
    add_header(&file, "'u1'", "(0,)");
    text_add_string(&file, NPY_MAGIC);
    assert_fails(open_store(&file, &store), EIO, "array 1: cut short");
}
END_TEST

START_TEST(what_follows_the_last_array_of_a_store_is_left_out)
{
    struct text file = {0};
    npyfs_provider *store;
    add_header(&file, "'S2'", "()");
    text_add_string(&file, "ab and some text");
    assert_ok(open_store(&file, &store));
    assert_stored(store, "x", "ab");
    ck_assert_ptr_nonnull(strstr(warning, "found text"));
    npyfs_provider_release(store);

    add_header(&file, "'S2'", "()");
    text_add_string(&file, "cd");
    add_header(&file, "'|O'", "()");
    assert_ok(open_store(&file, &store));
    assert_stored(store, "0", "cd");
    ck_assert_ptr_nonnull(strstr(warning, "object dtype"));
    npyfs_provider_release(store);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_test(tests, padding_is_never_empty);
    tcase_add_test(tests, a_writers_header_length_is_kept_where_it_fits);
    tcase_add_test(tests, raw_forms_count_blocks_on_the_last_axis);
    tcase_add_test(tests, a_subarray_joins_the_shape);
    tcase_add_test(tests, a_prefix_is_judged_as_soon_as_it_can_be);
    tcase_add_test(tests, rank_and_text_end_at_their_limits);
    tcase_add_test(tests, other_files_are_named);
    tcase_add_test(tests, an_image_reads_alike_in_any_pieces);
    tcase_add_loop_test(tests, arrays_load_in_turn_until_the_stream_ends, 0, CARRIER_COUNT);
    tcase_add_loop_test(tests, a_stream_cut_anywhere_is_an_error, 0, CARRIER_COUNT);
    tcase_add_loop_test(tests, a_header_that_declares_8_tb_allocates_nothing_like_it, 0,
                        CARRIER_COUNT);
    tcase_add_test(tests, saving_appends_widens_and_reports_failures);
    tcase_add_test(tests, a_store_names_one_array_by_its_stem_and_several_by_number);
    tcase_add_test(tests, a_store_says_what_is_wrong_with_it);
    tcase_add_test(tests, what_follows_the_last_array_of_a_store_is_left_out);
    return "npy";
}
