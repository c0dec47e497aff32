#include <npyfs/dlpack.h>

#include "base/error.h"
#include "base/util.h"
#include "tensor/dlpack_abi.h"
#include "tensor/elements.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const struct dl_type {
    enum dtype_id id;
    uint8_t code;
    uint8_t bits;
    bool padded; /* each element of under 8 bits has a byte to itself */
} types[] = {
    /* clang-format off */
    {DTYPE_INT8, 0, 8, false}, {DTYPE_INT16, 0, 16, false},
    {DTYPE_INT32, 0, 32, false}, {DTYPE_INT64, 0, 64, false},
    {DTYPE_UINT8, 1, 8, false}, {DTYPE_UINT16, 1, 16, false},
    {DTYPE_UINT32, 1, 32, false}, {DTYPE_UINT64, 1, 64, false},
    {DTYPE_FLOAT16, 2, 16, false}, {DTYPE_FLOAT32, 2, 32, false}, {DTYPE_FLOAT64, 2, 64, false},
    {DTYPE_BFLOAT16, 4, 16, false},
    {DTYPE_COMPLEX32, 5, 32, false}, {DTYPE_COMPLEX64, 5, 64, false},
    {DTYPE_COMPLEX128, 5, 128, false},
    {DTYPE_BOOL, 6, 8, false},
    {DTYPE_FLOAT8_E3M4, 7, 8, false}, {DTYPE_FLOAT8_E4M3, 8, 8, false},
    {DTYPE_FLOAT8_E4M3B11FNUZ, 9, 8, false}, {DTYPE_FLOAT8_E4M3FN, 10, 8, false},
    {DTYPE_FLOAT8_E4M3FNUZ, 11, 8, false}, {DTYPE_FLOAT8_E5M2, 12, 8, false},
    {DTYPE_FLOAT8_E5M2FNUZ, 13, 8, false}, {DTYPE_FLOAT8_E8M0FNU, 14, 8, false},
    {DTYPE_FLOAT6_E2M3FN, 15, 6, false}, {DTYPE_FLOAT6_E2M3FN_PADDED, 15, 6, true},
    {DTYPE_FLOAT6_E3M2FN, 16, 6, false}, {DTYPE_FLOAT6_E3M2FN_PADDED, 16, 6, true},
    {DTYPE_FLOAT4_E2M1FN, 17, 4, false}, {DTYPE_FLOAT4_E2M1FN_PADDED, 17, 4, true},
    /* clang-format on */
};

static int import_type(const struct dl_tensor *source, uint64_t dl_flags,
                       const struct dtype **out_dtype)
{
    bool padded = source->bits < 8 && (dl_flags & DL_PADDED);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (types[i].code != source->code || types[i].bits != source->bits ||
            types[i].padded != padded)
            continue;
        *out_dtype = dtype_of(types[i].id);
        if (source->lanes == 1 || source->lanes == (*out_dtype)->block_items)
            return 0;
    }
    return error_set(EINVAL, "DLPack's type of code %u, %u bits and %u lanes is not supported",
                     source->code, source->bits, source->lanes);
}

static int check_import(const struct dl_tensor *source)
{
    int32_t device = source->device_type;
    if (device != DL_CPU && device != DL_CUDA_HOST && device != DL_ROCM_HOST &&
        device != DL_CUDA_MANAGED)
        return error_set(EINVAL, "the tensor is on DLPack's device %" PRId32 ": copy it to the CPU",
                         device);
    if (source->rank < 0 || source->rank > NPYFS_MAX_RANK)
        return error_set(EINVAL, "the tensor has rank %" PRId32 "; expected 0 to %d", source->rank,
                         NPYFS_MAX_RANK);
    if (source->rank > 0 && !source->shape)
        return error_set(EINVAL, "the tensor has rank %" PRId32 " but no shape", source->rank);
    if (source->byte_offset > INT64_MAX)
        return error_set(EINVAL, "the tensor has an offset of %" PRIu64 ", which is too large",
                         source->byte_offset);
    return 0;
}

struct axes {
    int64_t shape[NPYFS_MAX_RANK];
    int64_t strides[NPYFS_MAX_RANK];
};

/* PyTorch counts a packed type in blocks, with a lane for each element. This counts elements. */
static int unpack_lanes(struct elements *elements, int64_t lanes, struct axes *axes)
{
    if (elements->rank == 0) {
        axes->shape[0] = lanes;
        elements->rank = 1;
        elements->shape = axes->shape;
        elements->strides = NULL;
        return 0;
    }

    size_t last = elements->rank - 1;
    memcpy(axes->shape, elements->shape, last * sizeof(int64_t));
    bool overflow = __builtin_mul_overflow(elements->shape[last], lanes, &axes->shape[last]);
    if (elements->strides) {
        for (size_t axis = 0; axis < last; axis++)
            overflow |=
                __builtin_mul_overflow(elements->strides[axis], lanes, &axes->strides[axis]);
        axes->strides[last] = elements->shape[last] > 1 ? elements->strides[last] : 1;
        elements->strides = axes->strides;
    }
    elements->shape = axes->shape;
    return overflow ? error_set(EINVAL, "the tensor's shape or strides are too large") : 0;
}

static int import(const struct dl_tensor *source, uint64_t dl_flags, void (*release)(void *),
                  void *managed, npyfs_tensor **out_tensor)
{
    struct axes axes;
    struct elements elements = {
        .rank = (size_t)source->rank,
        .shape = source->shape,
        .strides = source->strides,
        .base = source->data,
        .byte_offset = (int64_t)source->byte_offset,
    };
    int rc = check_import(source);
    if (rc == 0)
        rc = import_type(source, dl_flags, &elements.dtype);
    if (rc == 0 && source->lanes > 1)
        rc = unpack_lanes(&elements, source->lanes, &axes);
    if (rc < 0)
        return rc;
    uint32_t flags = dl_flags & DL_READ_ONLY ? 0 : NPYFS_TENSOR_WRITABLE;
    return elements_wrap(&elements, flags, release, managed, out_tensor);
}

static void release_legacy(void *context)
{
    struct dl_legacy *managed = context;
    if (managed->deleter)
        managed->deleter(managed);
}

static void release_versioned(void *context)
{
    struct dl_versioned *managed = context;
    if (managed->deleter)
        managed->deleter(managed);
}

int npyfs_dlpack_import(struct DLManagedTensor *managed, npyfs_tensor **out_tensor)
{
    struct dl_legacy *legacy = (struct dl_legacy *)managed;
    *out_tensor = NULL;
    return import(&legacy->tensor, DL_READ_ONLY, release_legacy, legacy, out_tensor);
}

int npyfs_dlpack_import_versioned(struct DLManagedTensorVersioned *managed,
                                  npyfs_tensor **out_tensor)
{
    struct dl_versioned *versioned = (struct dl_versioned *)managed;
    *out_tensor = NULL;
    if (versioned->major != DL_MAJOR)
        return error_set(EPROTONOSUPPORT, "the tensor is of DLPack %" PRIu32 ".x; expected %d.x",
                         versioned->major, DL_MAJOR);
    return import(&versioned->tensor, versioned->flags, release_versioned, versioned, out_tensor);
}

/* One allocation, which starts with the wrapper that its deleter is given. */
struct exported {
    union {
        struct dl_legacy legacy;
        struct dl_versioned versioned;
    };
    int64_t shape_and_strides[];
};

static void delete_legacy(struct dl_legacy *self)
{
    npyfs_tensor_release(self->context);
    free(self);
}

static void delete_versioned(struct dl_versioned *self)
{
    npyfs_tensor_release(self->context);
    free(self);
}

static int export_type(const struct dtype *dtype, bool versioned, const struct dl_type **out_type)
{
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (!dtype_equal(dtype, dtype_of(types[i].id)))
            continue;
        if (types[i].padded && !versioned)
            return error_set(EINVAL, "%s needs DLPack's versioned wrapper", dtype->name);
        *out_type = &types[i];
        return 0;
    }
    return error_set(EINVAL, "DLPack has no type for %s", dtype->name);
}

static int export(npyfs_tensor *tensor, bool versioned, struct exported **out_exported)
{
    const struct dl_type *type;
    int rc = export_type(tensor->layout.dtype, versioned, &type);
    if (rc < 0)
        return rc;

    size_t rank = tensor->layout.rank;
    struct exported *exported = malloc(sizeof *exported + 2 * rank * sizeof(int64_t));
    if (!exported)
        return error_no_memory();
    struct dl_tensor described = {
        .device_type = DL_CPU,
        .rank = (int32_t)rank,
        .code = type->code,
        .bits = type->bits,
        .lanes = 1,
        .shape = memcpy(exported->shape_and_strides, tensor->layout.shape, rank * sizeof(int64_t)),
        .strides = exported->shape_and_strides + rank,
    };
    rc = elements_view(tensor, &described.data, described.strides);
    if (rc < 0) {
        free(exported);
        return rc;
    }

    npyfs_tensor_retain(tensor);
    if (versioned) {
        uint64_t flags = type->padded ? DL_PADDED : 0;
        if (!(npyfs_tensor_flags(tensor) & NPYFS_TENSOR_WRITABLE))
            flags |= DL_READ_ONLY;
        exported->versioned =
            (struct dl_versioned){DL_MAJOR, DL_MINOR, tensor, delete_versioned, flags, described};
    } else {
        exported->legacy = (struct dl_legacy){described, tensor, delete_legacy};
    }
    *out_exported = exported;
    return 0;
}

int npyfs_dlpack_export(npyfs_tensor *tensor, struct DLManagedTensor **out_managed)
{
    struct exported *exported = NULL;
    int rc = export(tensor, false, &exported);
    *out_managed = (struct DLManagedTensor *)exported;
    return rc;
}

int npyfs_dlpack_export_versioned(npyfs_tensor *tensor,
                                  struct DLManagedTensorVersioned **out_managed)
{
    struct exported *exported = NULL;
    int rc = export(tensor, true, &exported);
    *out_managed = (struct DLManagedTensorVersioned *)exported;
    return rc;
}
