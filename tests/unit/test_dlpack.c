/* The legacy wrapper is DLPack's own here. tests/python has NumPy and PyTorch for the other. */
#include "unit.h"

#include "tensor/dlpack_abi.h"

#include <dlpack/dlpack.h>

static int32_t counting[] = {0, 1, 2, 3, 4, 5, 6, 7};

static void count_call(void *calls)
{
    ++*(int *)calls;
}

static void count_legacy(DLManagedTensor *self)
{
    count_call(self->manager_ctx);
}

static void count_versioned(struct dl_versioned *self)
{
    count_call(self->context);
}

static int import_versioned(struct dl_versioned *managed, npyfs_tensor **out_tensor)
{
    return npyfs_dlpack_import_versioned((struct DLManagedTensorVersioned *)managed, out_tensor);
}

static struct dl_versioned vector(uint8_t code, uint8_t bits, int64_t *size, int *calls)
{
    struct dl_tensor tensor = {counting, DL_CPU, 0, 1, code, bits, 1, size, NULL, 0};
    return (struct dl_versioned){1, 0, calls, count_versioned, 0, tensor};
}

START_TEST(an_import_counts_its_offset_in_bytes_and_its_strides_in_elements)
{
    int calls = 0;
    DLManagedTensor managed = {
        .dl_tensor =
            {counting, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, (int64_t[]){3}, (int64_t[]){-2}, 24},
        .manager_ctx = &calls,
        .deleter = count_legacy,
    };
    npyfs_tensor *tensor;
    int32_t found[3];
    assert_ok(npyfs_dlpack_import(&managed, &tensor));
    assert_ok(npyfs_tensor_read(tensor, 0, found, sizeof found));
    ck_assert(found[0] == 6 && found[1] == 4 && found[2] == 2);
    ck_assert(!(npyfs_tensor_flags(tensor) & NPYFS_TENSOR_WRITABLE));

    ck_assert_int_eq(calls, 0);
    npyfs_tensor_release(tensor);
    ck_assert_int_eq(calls, 1);
}
END_TEST

START_TEST(an_export_holds_the_tensor_until_its_deleter_runs)
{
    int calls = 0;
    npyfs_array array = {"bfloat16", 2, (int64_t[]){2, 3}, NULL, counting};
    npyfs_tensor *tensor;
    DLManagedTensor *managed;
    assert_ok(npyfs_tensor_wrap(&array, 0, count_call, &calls, &tensor));
    assert_ok(npyfs_dlpack_export(tensor, &managed));
    npyfs_tensor_release(tensor);

    const DLTensor *out = &managed->dl_tensor;
    ck_assert_ptr_eq((char *)out->data + out->byte_offset, counting);
    ck_assert_int_eq(out->device.device_type, kDLCPU);
    ck_assert(out->dtype.code == kDLBfloat && out->dtype.bits == 16 && out->dtype.lanes == 1);
    ck_assert_int_eq(out->ndim, 2);
    ck_assert(out->shape[0] == 2 && out->shape[1] == 3);
    ck_assert(out->strides[0] == 3 && out->strides[1] == 1);

    ck_assert_int_eq(calls, 0);
    managed->deleter(managed);
    ck_assert_int_eq(calls, 1);
}
END_TEST

static const struct {
    uint8_t code, bits;
    uint64_t flags;
    const char *dtype;
    uint64_t bytes_of_four;
} types[] = {
    {6, 8, 0, "bool", 4},           {1, 64, DL_READ_ONLY, "uint64", 32},
    {5, 64, 0, "complex64", 32},    {10, 8, DL_READ_ONLY, "float8_e4m3fn", 4},
    {12, 8, 0, "float8_e5m2", 4},   {15, 6, 0, "float6_e2m3fn", 3},
    {17, 4, 0, "float4_e2m1fn", 2}, {17, 4, DL_PADDED, "float4_e2m1fn_padded", 4},
};

START_TEST(the_type_and_flags_come_out_as_they_went_in)
{
    int calls = 0;
    struct dl_versioned in = vector(types[_i].code, types[_i].bits, (int64_t[]){4}, &calls);
    in.flags = types[_i].flags;
    npyfs_tensor *tensor;
    struct DLManagedTensorVersioned *managed;
    assert_ok(import_versioned(&in, &tensor));
    ck_assert_str_eq(npyfs_tensor_dtype(tensor), types[_i].dtype);
    ck_assert_uint_eq(npyfs_tensor_bytes(tensor), types[_i].bytes_of_four);
    assert_ok(npyfs_dlpack_export_versioned(tensor, &managed));
    npyfs_tensor_release(tensor);

    struct dl_versioned *out = (struct dl_versioned *)managed;
    ck_assert_uint_eq(out->major, 1);
    ck_assert_uint_eq(out->flags, in.flags);
    ck_assert(out->tensor.code == in.tensor.code && out->tensor.bits == in.tensor.bits);
    out->deleter(out);
    ck_assert_int_eq(calls, 1);
}
END_TEST

START_TEST(pairs_of_float4_are_counted_in_elements)
{
    int calls = 0;
    struct dl_versioned in = vector(17, 4, (int64_t[]){2, 3}, &calls);
    in.tensor.rank = 2;
    in.tensor.lanes = 2;
    in.tensor.strides = (int64_t[]){3, 1};
    npyfs_tensor *tensor;
    assert_ok(import_versioned(&in, &tensor));
    ck_assert(npyfs_tensor_shape(tensor)[0] == 2 && npyfs_tensor_shape(tensor)[1] == 6);
    npyfs_tensor_release(tensor);

    in.tensor.strides = (int64_t[]){4, 1};
    assert_fails(import_versioned(&in, &tensor), EINVAL, "cannot be strided");
}
END_TEST

START_TEST(a_refused_import_stays_the_callers)
{
    int calls = 0;
    const struct dl_versioned good = vector(kDLInt, 32, (int64_t[]){4}, &calls);
    struct dl_versioned bad[] = {good, good, good, good, good, good, good};
    bad[0].major = 2;
    bad[1].tensor.device_type = kDLCUDA;
    bad[2].tensor.lanes = 4;
    bad[3].tensor.bits = 24;
    bad[4].tensor.rank = 65;
    bad[5].tensor.shape = NULL;
    bad[6].tensor.byte_offset = UINT64_MAX;
    npyfs_tensor *tensor;
    assert_fails(import_versioned(&bad[0], &tensor), EPROTONOSUPPORT, "2.x");
    assert_fails(import_versioned(&bad[1], &tensor), EINVAL, "copy it to the CPU");
    assert_fails(import_versioned(&bad[2], &tensor), EINVAL, "4 lanes");
    assert_fails(import_versioned(&bad[3], &tensor), EINVAL, "24 bits");
    assert_fails(import_versioned(&bad[4], &tensor), EINVAL, "rank 65");
    assert_fails(import_versioned(&bad[5], &tensor), EINVAL, "no shape");
    assert_fails(import_versioned(&bad[6], &tensor), EINVAL, "offset");
    ck_assert_ptr_null(tensor);
    ck_assert_int_eq(calls, 0);
}
END_TEST

static const char *const foreign[] = {">f4", "|S3", "q8_0", "float4_e2m1fn_padded"};

START_TEST(a_type_that_the_wrapper_lacks_is_refused_by_name)
{
    npyfs_array array = {foreign[_i], 1, (int64_t[]){0}, NULL, counting};
    npyfs_tensor *tensor;
    DLManagedTensor *managed;
    assert_ok(npyfs_tensor_wrap(&array, 0, NULL, NULL, &tensor));
    assert_fails(npyfs_dlpack_export(tensor, &managed), EINVAL, foreign[_i]);
    ck_assert_ptr_null(managed);
    npyfs_tensor_release(tensor);
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_test(tests, an_import_counts_its_offset_in_bytes_and_its_strides_in_elements);
    tcase_add_test(tests, an_export_holds_the_tensor_until_its_deleter_runs);
    tcase_add_loop_test(tests, the_type_and_flags_come_out_as_they_went_in, 0,
                        sizeof types / sizeof types[0]);
    tcase_add_test(tests, pairs_of_float4_are_counted_in_elements);
    tcase_add_test(tests, a_refused_import_stays_the_callers);
    tcase_add_loop_test(tests, a_type_that_the_wrapper_lacks_is_refused_by_name, 0,
                        sizeof foreign / sizeof foreign[0]);
    return "dlpack";
}
