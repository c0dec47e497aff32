/*
 * What fuzz targets share. A target is one fuzz_NAME.c that defines LLVMFuzzerTestOneInput(), and
 * a function seeds_NAME() in seeds.py.
 */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include "base/file.h"
#include "stores/format.h"

#include <npyfs.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Aborts unless the condition holds. */
#define fuzz_assert(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

/*
 * The path of a file that holds the bytes until the next call. Its folder is private, and holds
 * one other file for lists of shards and external entries to name: "shard.safetensors", with the
 * float32 tensors "a" and "b".
 */
const char *fuzz_file(const uint8_t *data, size_t size);

/* Reads the start, middle and end of a tensor's NPY file, widened and raw. */
void fuzz_read_tensor(npyfs_tensor *tensor);

/* Reads the metadata, and from the first tensors. */
void fuzz_read_provider(npyfs_provider *provider);

/*
 * Opens the bytes as a store and reads from its tensors. Return its result from the target: it
 * keeps inputs that the format's probe refuses out of the corpus.
 */
int fuzz_store(const struct format *format, const uint8_t *data, size_t size);

#endif
