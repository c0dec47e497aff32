/* libnpyfs: tensors in shared-memory arenas and checkpoint files. See libnpyfs(3). */
#ifndef NPYFS_H
#define NPYFS_H

#include <npyfs/arena.h>
#include <npyfs/base.h>
#include <npyfs/dlpack.h>
#include <npyfs/memref.h>
#include <npyfs/npy.h>
#include <npyfs/offer.h>
#include <npyfs/provider.h>
#include <npyfs/stats.h>
#include <npyfs/tensor.h>
#include <npyfs/transaction.h>

#endif
