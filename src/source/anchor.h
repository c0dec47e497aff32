/*
 * The store under an overlay. It is not followed, since changes that were made to one model mean
 * nothing for another. But a file that was touched cannot be told from one that was rewritten, so
 * when a tensor no longer opens, what is there now takes over if it has the same fingerprint.
 */
#ifndef SOURCE_ANCHOR_H
#define SOURCE_ANCHOR_H

#include "provider/provider.h"

/* Retains `live`, and shows it as it is now. */
int anchor_new(npyfs_provider *live, uint64_t *out_fingerprint, npyfs_provider **out_provider);

#endif
