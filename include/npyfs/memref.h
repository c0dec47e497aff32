/*
 * MLIR's memref descriptors, with 64-bit indices. See npyfs_memref(3).
 *
 * A descriptor holds no type, so these functions take `element`: MLIR's spelling ("f32", "bf16",
 * "i8", "complex<f64>") or the library's name ("float32"). NumPy descrs are not read here, since
 * "i8" and "f16" mean other types to NumPy.
 */
#ifndef NPYFS_MEMREF_H
#define NPYFS_MEMREF_H

#include <npyfs/tensor.h>

/* The descriptor of a rank above 0. The offset and the strides count elements. */
#define NPYFS_MEMREF(rank)                                                                         \
    struct {                                                                                       \
        void *allocated;                                                                           \
        void *aligned;                                                                             \
        int64_t offset;                                                                            \
        int64_t sizes[rank];                                                                       \
        int64_t strides[rank];                                                                     \
    }

/* The descriptor of rank 0, with which all others begin. */
typedef struct npyfs_memref0 {
    void *allocated;
    void *aligned;
    int64_t offset;
} npyfs_memref0;

typedef struct npyfs_memref_unranked {
    int64_t rank;
    void *descriptor;
} npyfs_memref_unranked;

/* Room for a descriptor of any rank. */
typedef struct npyfs_memref_storage {
    npyfs_memref0 head;
    int64_t sizes_and_strides[2 * NPYFS_MAX_RANK];
} npyfs_memref_storage;

/* Like npyfs_tensor_wrap(), for the memory that a descriptor shows. The descriptor is not kept. */
NPYFS_API int npyfs_memref_import(const void *descriptor, size_t rank, const char *element,
                                  uint32_t flags, void (*release)(void *context), void *context,
                                  npyfs_tensor **out_tensor);
NPYFS_API int npyfs_memref_import_unranked(const npyfs_memref_unranked *memref, const char *element,
                                           uint32_t flags, void (*release)(void *context),
                                           void *context, npyfs_tensor **out_tensor);

/*
 * Describes the memory of npyfs_tensor_view(), which lives as long as the tensor. -EINVAL if the
 * tensor has another rank or element type; a NULL `element` accepts any that MLIR has.
 */
NPYFS_API int npyfs_memref_export(npyfs_tensor *tensor, size_t rank, const char *element,
                                  void *out_descriptor);

/* Likewise at any rank. The result points into `storage`. */
NPYFS_API int npyfs_memref_export_unranked(npyfs_tensor *tensor, const char *element,
                                           npyfs_memref_storage *storage,
                                           npyfs_memref_unranked *out_memref);

#endif
