#include "unit.h"

static int32_t counting[] = {0, 1, 2, 3, 4, 5, 6, 7};

static void count_call(void *calls)
{
    ++*(int *)calls;
}

static void assert_values(const void *descriptor, size_t rank, const int32_t *expected, size_t size)
{
    npyfs_tensor *tensor;
    int32_t found[8];
    assert_ok(npyfs_memref_import(descriptor, rank, "i32", 0, NULL, NULL, &tensor));
    ck_assert_uint_eq(npyfs_tensor_bytes(tensor), size);
    assert_ok(npyfs_tensor_read(tensor, 0, found, size));
    for (size_t i = 0; i < size / sizeof *found; i++)
        ck_assert_int_eq(found[i], expected[i]);
    npyfs_tensor_release(tensor);
}

static npyfs_tensor *wrap(const char *dtype, size_t rank, const int64_t *shape,
                          const int64_t *strides)
{
    npyfs_tensor *tensor;
    npyfs_array array = {dtype, rank, shape, strides, counting};
    assert_ok(npyfs_tensor_wrap(&array, 0, NULL, NULL, &tensor));
    return tensor;
}

START_TEST(the_offset_and_stride_count_elements_from_the_aligned_pointer)
{
    NPYFS_MEMREF(1) memref = {NULL, counting, 2, {3}, {2}};
    assert_values(&memref, 1, (int32_t[]){2, 4, 6}, 12);
}
END_TEST

START_TEST(strides_may_be_zero_or_negative)
{
    NPYFS_MEMREF(2) memref = {NULL, counting, 7, {2, 3}, {0, -3}};
    assert_values(&memref, 2, (int32_t[]){7, 4, 1, 7, 4, 1}, 24);
}
END_TEST

START_TEST(rank_zero_keeps_its_offset)
{
    npyfs_memref0 memref = {NULL, counting + 6, -1};
    assert_values(&memref, 0, (int32_t[]){5}, 4);
}
END_TEST

START_TEST(an_empty_memref_needs_no_memory)
{
    NPYFS_MEMREF(2) memref = {NULL, NULL, 0, {3, 0}, {INT64_MAX, 1}};
    assert_values(&memref, 2, counting, 0);
}
END_TEST

START_TEST(an_export_shows_the_same_memory)
{
    npyfs_tensor *tensor = wrap("int32", 2, (int64_t[]){2, 4}, NULL);
    NPYFS_MEMREF(2) memref;
    assert_ok(npyfs_memref_export(tensor, 2, "i32", &memref));
    ck_assert_ptr_eq(memref.aligned, counting);
    ck_assert_int_eq(memref.offset, 0);
    ck_assert(memref.sizes[0] == 2 && memref.sizes[1] == 4);
    ck_assert(memref.strides[0] == 4 && memref.strides[1] == 1);
    npyfs_tensor_release(tensor);
}
END_TEST

START_TEST(fortran_order_is_exported_as_strides)
{
    npyfs_tensor *tensor = wrap("uint32", 2, (int64_t[]){2, 3}, (int64_t[]){4, 8});
    NPYFS_MEMREF(2) memref;
    assert_ok(npyfs_memref_export(tensor, 2, "i32", &memref));
    ck_assert(memref.strides[0] == 1 && memref.strides[1] == 2);
    npyfs_tensor_release(tensor);
}
END_TEST

START_TEST(an_unranked_memref_goes_out_and_in_again)
{
    NPYFS_MEMREF(2) ranked = {NULL, counting, 7, {2, 2}, {-4, -1}};
    npyfs_memref_unranked in = {2, &ranked}, out;
    npyfs_memref_storage storage;
    npyfs_tensor *tensor;
    int calls = 0;
    assert_ok(npyfs_memref_import_unranked(&in, "int32", NPYFS_TENSOR_WRITABLE, count_call, &calls,
                                           &tensor));
    ck_assert(npyfs_tensor_flags(tensor) & NPYFS_TENSOR_WRITABLE);
    assert_ok(npyfs_memref_export_unranked(tensor, NULL, &storage, &out));
    ck_assert_int_eq(out.rank, 2);
    ck_assert_ptr_eq(storage.head.aligned, counting + 7);
    assert_values(out.descriptor, 2, (int32_t[]){7, 6, 3, 2}, 16);

    ck_assert_int_eq(calls, 0);
    npyfs_tensor_release(tensor);
    ck_assert_int_eq(calls, 1);
}
END_TEST

static const struct {
    const char *element, *dtype;
    int size;
} types[] = {
    {"i1", "bool", 1},
    {"i8", "int8", 1},
    {"ui16", "uint16", 2},
    {"index", "int64", 8},
    {"f16", "float16", 2},
    {"bf16", "bfloat16", 2},
    {"f8E5M2", "float8_e5m2", 1},
    {"complex<f32>", "complex64", 8},
    {"complex<f64>", "complex128", 16},
};

START_TEST(element_types_are_spelled_as_in_mlir)
{
    npyfs_memref0 in = {NULL, counting, 1}, out;
    npyfs_tensor *tensor;
    assert_ok(npyfs_memref_import(&in, 0, types[_i].element, 0, NULL, NULL, &tensor));
    ck_assert_str_eq(npyfs_tensor_dtype(tensor), types[_i].dtype);
    assert_ok(npyfs_memref_export(tensor, 0, types[_i].element, &out));
    ck_assert_ptr_eq(out.aligned, (char *)counting + types[_i].size);
    npyfs_tensor_release(tensor);
}
END_TEST

START_TEST(a_bad_descriptor_is_refused_and_not_released)
{
    NPYFS_MEMREF(1) negative = {NULL, counting, 0, {-1}, {1}};
    NPYFS_MEMREF(1) far = {NULL, counting, INT64_MAX, {1}, {1}};
    NPYFS_MEMREF(1) wide = {NULL, counting, 0, {2}, {INT64_MAX}};
    npyfs_memref_unranked below = {-1, &far}, above = {65, &far};
    npyfs_tensor *t;
    int n = 0;
    assert_fails(npyfs_memref_import(&negative, 1, "i32", 0, count_call, &n, &t), EINVAL, "-1");
    assert_fails(npyfs_memref_import(&far, 1, "i32", 0, count_call, &n, &t), EINVAL, "offset");
    assert_fails(npyfs_memref_import(&wide, 1, "i32", 0, count_call, &n, &t), EINVAL, "stride");
    assert_fails(npyfs_memref_import(&wide, 1, "<f4", 0, count_call, &n, &t), EINVAL, "<f4");
    assert_fails(npyfs_memref_import_unranked(&below, "i8", 0, count_call, &n, &t), EINVAL, "-1");
    assert_fails(npyfs_memref_import_unranked(&above, "i8", 0, count_call, &n, &t), EINVAL, "65");
    ck_assert_ptr_null(t);
    ck_assert_int_eq(n, 0);
}
END_TEST

START_TEST(an_export_names_what_does_not_fit)
{
    npyfs_tensor *plain = wrap("int32", 1, (int64_t[]){3}, NULL);
    npyfs_tensor *swapped = wrap(">i4", 1, (int64_t[]){3}, NULL);
    npyfs_tensor *skewed = wrap("int32", 1, (int64_t[]){3}, (int64_t[]){6});
    npyfs_memref_storage memref;
    assert_fails(npyfs_memref_export(plain, 2, "i32", &memref), EINVAL,
                 "found int32 (3,), expected a memref of i32 with rank 2");
    assert_fails(npyfs_memref_export(plain, 1, "ui32", &memref), EINVAL, "ui32");
    assert_fails(npyfs_memref_export(swapped, 1, NULL, &memref), EINVAL, ">i4");
    assert_fails(npyfs_memref_export(skewed, 1, NULL, &memref), EINVAL, "6 bytes");
    npyfs_tensor_release(plain);
    npyfs_tensor_release(swapped);
    npyfs_tensor_release(skewed);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_test(tests, the_offset_and_stride_count_elements_from_the_aligned_pointer);
    tcase_add_test(tests, strides_may_be_zero_or_negative);
    tcase_add_test(tests, rank_zero_keeps_its_offset);
    tcase_add_test(tests, an_empty_memref_needs_no_memory);
    tcase_add_test(tests, an_export_shows_the_same_memory);
    tcase_add_test(tests, fortran_order_is_exported_as_strides);
    tcase_add_test(tests, an_unranked_memref_goes_out_and_in_again);
    tcase_add_loop_test(tests, element_types_are_spelled_as_in_mlir, 0,
                        sizeof types / sizeof types[0]);
    tcase_add_test(tests, a_bad_descriptor_is_refused_and_not_released);
    tcase_add_test(tests, an_export_names_what_does_not_fit);
    return "memref";
}
