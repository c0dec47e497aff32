/* Tensors: a type, a shape and bytes. See npyfs_tensor(3). */
#ifndef NPYFS_TENSOR_H
#define NPYFS_TENSOR_H

#include <npyfs/base.h>

#define NPYFS_MAX_RANK 64

/* Describes an array in memory. It owns nothing. */
typedef struct npyfs_array {
    /* A name ("float32", "bfloat16", "q4_k") or a NumPy descr (">f8", "[('a', '<i4')]"). */
    const char *dtype;
    size_t rank;
    /* In elements, also for types that are stored in blocks. */
    const int64_t *shape;
    /* In bytes, of any sign. NULL means C order, the only one for types stored in blocks. */
    const int64_t *strides;
    /* The element whose indices are all zero. */
    void *data;
} npyfs_array;

/* One version of a tensor. It stays whole, and outlives its source, until the last release. */
typedef struct npyfs_tensor npyfs_tensor;

/* Bits of npyfs_tensor_flags(). */
#define NPYFS_TENSOR_FORTRAN 0x1u  /* byte ranges count in Fortran order, not in C order */
#define NPYFS_TENSOR_WRITABLE 0x2u /* the memory of its view may be written */
#define NPYFS_TENSOR_SHARED 0x4u   /* a job may change its bytes at any time */
#define NPYFS_TENSOR_WIDENS 0x8u   /* NumPy lacks its type, which reads as exact float32 */

/*
 * Makes a tensor of the caller's memory, with no copy. `flags` is 0 or NPYFS_TENSOR_WRITABLE. The
 * last release calls `release(context)` unless that is NULL; a failure does not call it.
 */
NPYFS_API int npyfs_tensor_wrap(const npyfs_array *array, uint32_t flags,
                                void (*release)(void *context), void *context,
                                npyfs_tensor **out_tensor);

NPYFS_API npyfs_tensor *npyfs_tensor_retain(npyfs_tensor *tensor);
NPYFS_API void npyfs_tensor_release(npyfs_tensor *tensor);

/* The pointers that these return live as long as the tensor. */
NPYFS_API const char *npyfs_tensor_dtype(const npyfs_tensor *tensor);
NPYFS_API size_t npyfs_tensor_rank(const npyfs_tensor *tensor);
NPYFS_API const int64_t *npyfs_tensor_shape(const npyfs_tensor *tensor);
NPYFS_API uint64_t npyfs_tensor_bytes(const npyfs_tensor *tensor);
NPYFS_API uint32_t npyfs_tensor_flags(const npyfs_tensor *tensor);

/* The Python literal that describes one stored block to NumPy, and the elements in that block. */
NPYFS_API const char *npyfs_tensor_descr(const npyfs_tensor *tensor);
NPYFS_API uint32_t npyfs_tensor_block_items(const npyfs_tensor *tensor);

/* The commit that made this version; 0 for a tensor that no provider gave. */
NPYFS_API uint64_t npyfs_tensor_version(const npyfs_tensor *tensor);

/*
 * Describes the tensor's memory, which lives as long as the tensor. Nothing is copied unless the
 * source holds no such memory (a compressed member, say). As with any mapped file, touching a
 * store's memory after its file was cut short raises SIGBUS; the read functions give -EIO instead.
 */
NPYFS_API int npyfs_tensor_view(npyfs_tensor *tensor, npyfs_array *out_array);

/* Copies a range of the stored bytes, as if they were dense. -ERANGE if it passes their end. */
NPYFS_API int npyfs_tensor_read(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size);

/* The same range as a uint8 tensor of rank 1, which shares the memory if that is dense. */
NPYFS_API int npyfs_tensor_slice(npyfs_tensor *tensor, uint64_t offset, uint64_t size,
                                 npyfs_tensor **out_tensor);

/*
 * NumPy's basic indexing, spelled as in Python: "[42]", "[:8, ::2]". The result is in C order, and
 * reads only what it selects. -EINVAL for a malformed index, -ERANGE for one that does not fit.
 */
NPYFS_API int npyfs_tensor_select(npyfs_tensor *tensor, const char *index,
                                  npyfs_tensor **out_tensor);

/* Decodes `count` elements from the `first` on. -EINVAL without NPYFS_TENSOR_WIDENS. */
NPYFS_API int npyfs_tensor_widen(npyfs_tensor *tensor, uint64_t first, float *values, size_t count);

#endif
