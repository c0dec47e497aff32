#include <npyfs/memref.h>

#include "base/error.h"
#include "base/util.h"
#include "tensor/elements.h"

#include <inttypes.h>
#include <string.h>

/* MLIR's plain integers have no sign: they are imported as signed, and match either kind. */
static const struct element {
    const char *spelling;
    enum dtype_id id;
} element_types[] = {
    /* clang-format off */
    {"i1", DTYPE_BOOL}, {"index", DTYPE_INT64},
    {"i8", DTYPE_INT8}, {"i8", DTYPE_UINT8}, {"si8", DTYPE_INT8}, {"ui8", DTYPE_UINT8},
    {"i16", DTYPE_INT16}, {"i16", DTYPE_UINT16}, {"si16", DTYPE_INT16}, {"ui16", DTYPE_UINT16},
    {"i32", DTYPE_INT32}, {"i32", DTYPE_UINT32}, {"si32", DTYPE_INT32}, {"ui32", DTYPE_UINT32},
    {"i64", DTYPE_INT64}, {"i64", DTYPE_UINT64}, {"si64", DTYPE_INT64}, {"ui64", DTYPE_UINT64},
    {"f16", DTYPE_FLOAT16}, {"bf16", DTYPE_BFLOAT16}, {"f32", DTYPE_FLOAT32},
    {"f64", DTYPE_FLOAT64}, {"complex<f16>", DTYPE_COMPLEX32}, {"complex<f32>", DTYPE_COMPLEX64},
    {"complex<f64>", DTYPE_COMPLEX128},
    {"f8E3M4", DTYPE_FLOAT8_E3M4}, {"f8E4M3", DTYPE_FLOAT8_E4M3},
    {"f8E4M3B11FNUZ", DTYPE_FLOAT8_E4M3B11FNUZ}, {"f8E4M3FN", DTYPE_FLOAT8_E4M3FN},
    {"f8E4M3FNUZ", DTYPE_FLOAT8_E4M3FNUZ}, {"f8E5M2", DTYPE_FLOAT8_E5M2},
    {"f8E5M2FNUZ", DTYPE_FLOAT8_E5M2FNUZ}, {"f8E8M0FNU", DTYPE_FLOAT8_E8M0FNU},
    /* clang-format on */
};

/* The first type that fits both `spelling` and `dtype`, of which either may be NULL for any. */
static const struct dtype *find_element(const char *spelling, const struct dtype *dtype)
{
    for (size_t i = 0; i < COUNT_OF(element_types); i++) {
        const struct dtype *candidate = dtype_of(element_types[i].id);
        if (dtype && !dtype_equal(dtype, candidate))
            continue;
        if (!spelling || strcmp(spelling, element_types[i].spelling) == 0 ||
            strcmp(spelling, candidate->name) == 0)
            return candidate;
    }
    return NULL;
}

static int refuse_element(const char *spelling)
{
    return error_set(EINVAL, "%s is no element type of a memref; expected one like f32, bf16 or i8",
                     spelling);
}

int npyfs_memref_import(const void *descriptor, size_t rank, const char *element, uint32_t flags,
                        void (*release)(void *context), void *context, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    if (!descriptor || !element)
        return error_set(EINVAL, "a memref needs a descriptor and an element type");
    if (rank > NPYFS_MAX_RANK)
        return error_set(EINVAL, "the memref has rank %zu; the limit is %d", rank, NPYFS_MAX_RANK);
    const struct dtype *dtype = find_element(element, NULL);
    if (!dtype)
        return refuse_element(element);

    /* The caller's struct is of a type of its own, so it is read and written as bytes. */
    npyfs_memref_storage memref;
    memcpy(&memref, descriptor, sizeof memref.head + 2 * rank * sizeof(int64_t));
    struct elements elements = {
        .dtype = dtype,
        .rank = rank,
        .shape = memref.sizes_and_strides,
        .strides = memref.sizes_and_strides + rank,
        .base = memref.head.aligned,
    };
    if (__builtin_mul_overflow(memref.head.offset, dtype->block_bytes, &elements.byte_offset))
        return error_set(EINVAL, "the memref has an offset of %" PRId64 ", which is too large",
                         memref.head.offset);
    return elements_wrap(&elements, flags, release, context, out_tensor);
}

int npyfs_memref_import_unranked(const npyfs_memref_unranked *memref, const char *element,
                                 uint32_t flags, void (*release)(void *context), void *context,
                                 npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    if (memref->rank < 0)
        return error_set(EINVAL, "the memref has rank %" PRId64 "; expected 0 to %d", memref->rank,
                         NPYFS_MAX_RANK);
    return npyfs_memref_import(memref->descriptor, (size_t)memref->rank, element, flags, release,
                               context, out_tensor);
}

static int check_export(const struct layout *layout, size_t rank, const char *element)
{
    if (element && !find_element(element, NULL))
        return refuse_element(element);
    if (!find_element(NULL, layout->dtype))
        return refuse_element(layout->dtype->name);
    if (layout->rank != rank || !find_element(element, layout->dtype))
        return error_set(EINVAL, "found %s, expected a memref of %s with rank %zu",
                         layout_describe(layout).text, element ? element : "any type", rank);
    return 0;
}

int npyfs_memref_export(npyfs_tensor *tensor, size_t rank, const char *element,
                        void *out_descriptor)
{
    int rc = check_export(&tensor->layout, rank, element);
    if (rc < 0)
        return rc;

    /* A kernel for the identity layout never reads the offset, so only 0 is right for all. */
    npyfs_memref_storage memref;
    memref.head.offset = 0;
    rc = elements_view(tensor, &memref.head.aligned, memref.sizes_and_strides + rank);
    if (rc < 0)
        return rc;
    memref.head.allocated = memref.head.aligned;
    memcpy(memref.sizes_and_strides, tensor->layout.shape, rank * sizeof(int64_t));
    memcpy(out_descriptor, &memref, sizeof memref.head + 2 * rank * sizeof(int64_t));
    return 0;
}

int npyfs_memref_export_unranked(npyfs_tensor *tensor, const char *element,
                                 npyfs_memref_storage *storage, npyfs_memref_unranked *out_memref)
{
    size_t rank = tensor->layout.rank;
    *out_memref = (npyfs_memref_unranked){0};
    int rc = npyfs_memref_export(tensor, rank, element, storage);
    if (rc == 0)
        *out_memref = (npyfs_memref_unranked){.rank = (int64_t)rank, .descriptor = storage};
    return rc;
}
