/* Small sources for tests of providers. Their tensors are single int32 values. */
#ifndef TESTS_SOURCES_H
#define TESTS_SOURCES_H

#include "unit.h"

#include "base/util.h"
#include "provider/provider.h"

/* Writes, or overwrites in place, a safetensors file from "NAME=VALUE NAME=VALUE". Gives its path.
 */
const char *write_store(const char *file, const char *tensors);
const char *write_bytes(const char *file, const void *bytes, size_t size);

npyfs_provider *open_source(const char *path);
npyfs_provider *open_new_arena(const char *folder);

npyfs_tensor *new_value(int32_t value);
int32_t value_in(npyfs_tensor *tensor);
int32_t value_of(npyfs_provider *provider, const char *name);

/* Commits "NAME=VALUE NAME" as one transaction. A name with no value is removed. */
int commit_values(npyfs_provider *provider, const char *changes);

/* Puts a file with an array for each of the digits. */
void put_file(npyfs_provider *provider, const char *path, const char *digits);

int change_one(npyfs_provider *provider, enum change_kind kind, const char *path,
               const char *target);

/* A scope as "KEY=VALUE KEY=VALUE", as listed or sorted. It lasts until the next call of any. */
const char *listed(npyfs_provider *provider, const char *scope);
const char *sorted(npyfs_provider *provider, const char *scope);
const char *scopes_of(npyfs_provider *provider);

#endif
