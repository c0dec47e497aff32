/* DLPack tensors, in and out with no copy. Any version of dlpack.h will do. See npyfs_dlpack(3). */
#ifndef NPYFS_DLPACK_H
#define NPYFS_DLPACK_H

#include <npyfs/tensor.h>

struct DLManagedTensor;
struct DLManagedTensorVersioned;

/*
 * Takes `managed` over: the tensor's last release calls its deleter. After a failure it is still
 * the caller's. The tensor is writable if a versioned wrapper does not say read-only.
 */
NPYFS_API int npyfs_dlpack_import(struct DLManagedTensor *managed, npyfs_tensor **out_tensor);
NPYFS_API int npyfs_dlpack_import_versioned(struct DLManagedTensorVersioned *managed,
                                            npyfs_tensor **out_tensor);

/*
 * Describes the memory of npyfs_tensor_view(), and retains the tensor until the deleter is called.
 * Only the versioned wrapper can tell its consumer that the memory is read-only.
 */
NPYFS_API int npyfs_dlpack_export(npyfs_tensor *tensor, struct DLManagedTensor **out_managed);
NPYFS_API int npyfs_dlpack_export_versioned(npyfs_tensor *tensor,
                                            struct DLManagedTensorVersioned **out_managed);

#endif
