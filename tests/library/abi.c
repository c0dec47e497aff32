/*
 * What programs have compiled into them. Within one soname a line may be added here, and none may
 * change, except the size of a struct that begins with `struct_size` and grows at its end.
 */
#include <npyfs.h>

#define PIN(expression, value) _Static_assert((expression) == (value), #expression " has changed")
#define MEMBER(type, member, offset, size)                                                         \
    _Static_assert(offsetof(type, member) == (offset) &&                                           \
                       sizeof(__typeof__(((type *)0)->member)) == (size),                          \
                   #type "." #member " has changed")

PIN(NPYFS_MAX_RANK, 64);
PIN(NPYFS_TENSOR_FORTRAN, 1);
PIN(NPYFS_TENSOR_WRITABLE, 2);
PIN(NPYFS_TENSOR_SHARED, 4);
PIN(NPYFS_TENSOR_WIDENS, 8);
PIN(NPYFS_NPY_MAP, 1);
PIN(NPYFS_NPY_APPEND, 2);
PIN(NPYFS_NPY_RAW, 4);
PIN(NPYFS_OPEN_CREATE, 1);
PIN(NPYFS_OPEN_READ_ONLY, 2);
PIN(NPYFS_OPEN_NO_SYNC, 4);
PIN(NPYFS_OPEN_DEQUANTIZE, 8);

PIN(sizeof(npyfs_event), 4);
PIN(NPYFS_EVENT_SUSPEND, 1);
PIN(NPYFS_EVENT_RESUME, 2);
PIN(NPYFS_EVENT_LOW_MEMORY, 3);

PIN(sizeof(npyfs_array), 40);
MEMBER(npyfs_array, dtype, 0, 8);
MEMBER(npyfs_array, rank, 8, 8);
MEMBER(npyfs_array, shape, 16, 8);
MEMBER(npyfs_array, strides, 24, 8);
MEMBER(npyfs_array, data, 32, 8);

PIN(sizeof(npyfs_options), 56);
MEMBER(npyfs_options, struct_size, 0, 4);
MEMBER(npyfs_options, flags, 4, 4);
MEMBER(npyfs_options, capacity, 8, 8);
MEMBER(npyfs_options, timeout_ms, 16, 8);
MEMBER(npyfs_options, overlay, 24, 8);
MEMBER(npyfs_options, warn, 32, 8);
MEMBER(npyfs_options, warn_context, 40, 8);
MEMBER(npyfs_options, wait_ms, 48, 8);

PIN(sizeof(npyfs_member), 16);
MEMBER(npyfs_member, scope, 0, 8);
MEMBER(npyfs_member, provider, 8, 8);

PIN(sizeof(npyfs_span), 32);
MEMBER(npyfs_span, key, 0, 8);
MEMBER(npyfs_span, offset, 8, 8);
MEMBER(npyfs_span, buffer_offset, 16, 8);
MEMBER(npyfs_span, size, 24, 8);

PIN(sizeof(npyfs_provider_ops), 48);
MEMBER(npyfs_provider_ops, struct_size, 0, 8);
MEMBER(npyfs_provider_ops, list, 8, 8);
MEMBER(npyfs_provider_ops, load, 16, 8);
MEMBER(npyfs_provider_ops, commit, 24, 8);
MEMBER(npyfs_provider_ops, notify, 32, 8);
MEMBER(npyfs_provider_ops, destroy, 40, 8);

PIN(sizeof(npyfs_summary), 64);
MEMBER(npyfs_summary, struct_size, 0, 8);
MEMBER(npyfs_summary, finite_count, 8, 8);
MEMBER(npyfs_summary, nan_count, 16, 8);
MEMBER(npyfs_summary, inf_count, 24, 8);
MEMBER(npyfs_summary, min, 32, 8);
MEMBER(npyfs_summary, max, 40, 8);
MEMBER(npyfs_summary, mean, 48, 8);
MEMBER(npyfs_summary, std, 56, 8);

PIN(sizeof(npyfs_diff_status), 4);
PIN(NPYFS_DIFF_SAME, 0);
PIN(NPYFS_DIFF_CLOSE, 1);
PIN(NPYFS_DIFF_DIFFERENT, 2);
PIN(NPYFS_DIFF_SHAPE, 3);
PIN(NPYFS_DIFF_ONLY_A, 4);
PIN(NPYFS_DIFF_ONLY_B, 5);

PIN(sizeof(npyfs_difference), 64);
MEMBER(npyfs_difference, struct_size, 0, 8);
MEMBER(npyfs_difference, status, 8, 4);
MEMBER(npyfs_difference, mismatched, 16, 8);
MEMBER(npyfs_difference, mismatched_nonfinite, 24, 8);
MEMBER(npyfs_difference, max_abs, 32, 8);
MEMBER(npyfs_difference, worst_index, 40, 8);
MEMBER(npyfs_difference, rel_l2, 48, 8);
MEMBER(npyfs_difference, cosine, 56, 8);

PIN(sizeof(npyfs_memref0), 24);
MEMBER(npyfs_memref0, allocated, 0, 8);
MEMBER(npyfs_memref0, aligned, 8, 8);
MEMBER(npyfs_memref0, offset, 16, 8);

PIN(sizeof(npyfs_memref_unranked), 16);
MEMBER(npyfs_memref_unranked, rank, 0, 8);
MEMBER(npyfs_memref_unranked, descriptor, 8, 8);

PIN(sizeof(npyfs_memref_storage), 1048);
MEMBER(npyfs_memref_storage, head, 0, 24);
MEMBER(npyfs_memref_storage, sizes_and_strides, 24, 1024);

typedef NPYFS_MEMREF(2) memref2;
PIN(sizeof(memref2), 56);
MEMBER(memref2, allocated, 0, 8);
MEMBER(memref2, aligned, 8, 8);
MEMBER(memref2, offset, 16, 8);
MEMBER(memref2, sizes, 24, 16);
MEMBER(memref2, strides, 40, 16);
