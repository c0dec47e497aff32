/* Listings with layouts, in one transaction and with no leases. */
#ifndef ARENA_DESCRIBE_H
#define ARENA_DESCRIBE_H

#include "provider/provider.h"

int arena_describe(npyfs_provider *provider, const char *path, layout_fn *visit, void *context);

#endif
