/* Verifies an arena: everything that npyfs(5) says must hold. */
#ifndef ARENA_CHECK_H
#define ARENA_CHECK_H

#include "provider/provider.h"

int arena_check(npyfs_provider *provider, npyfs_visit_fn *report, void *context);

#endif
