/* Transactions: many tensors change in one commit. See npyfs_txn(3). */
#ifndef NPYFS_TRANSACTION_H
#define NPYFS_TRANSACTION_H

#include <npyfs/provider.h>

/* It holds no lock, and serves one thread at a time. Of two changes to a name the later counts. */
typedef struct npyfs_txn npyfs_txn;

/* -EROFS unless the provider is writable. */
NPYFS_API int npyfs_txn_begin(npyfs_provider *provider, npyfs_txn **out_txn);

/* Copies the array now. */
NPYFS_API int npyfs_txn_put(npyfs_txn *txn, const char *name, const npyfs_array *array);

/* Retains the tensor and copies it during the commit, which is quicker for many. */
NPYFS_API int npyfs_txn_put_tensor(npyfs_txn *txn, const char *name, npyfs_tensor *tensor);

/* Gives uninitialized memory, in C order, to fill in place. It is yours until the commit. */
NPYFS_API int npyfs_txn_draft(npyfs_txn *txn, const char *name, const char *dtype, size_t rank,
                              const int64_t *shape, void **out_data);

/* The same as a tensor, to export to a kernel, say. It stays readable until you release it. */
NPYFS_API int npyfs_txn_draft_tensor(npyfs_txn *txn, const char *name, const char *dtype,
                                     size_t rank, const int64_t *shape, npyfs_tensor **out_tensor);

/* Removes the name, if it exists at the commit. */
NPYFS_API int npyfs_txn_remove(npyfs_txn *txn, const char *name);

/* Merges the members of a JSON object into the metadata. Each replaces the whole of its key. */
NPYFS_API int npyfs_txn_set_metadata(npyfs_txn *txn, const char *json);

/* Removes a key of the metadata, if it exists at the commit. */
NPYFS_API int npyfs_txn_remove_metadata(npyfs_txn *txn, const char *key);

/* Makes all changes or none, and frees the transaction either way. `out_version` may be NULL. */
NPYFS_API int npyfs_txn_commit(npyfs_txn *txn, uint64_t *out_version);

/* Frees the transaction and changes nothing. Accepts NULL. */
NPYFS_API void npyfs_txn_abort(npyfs_txn *txn);

#endif
