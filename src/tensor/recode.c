#include "tensor/recode.h"

#include "base/error.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

/* The largest block on either side: 256 floats. */
#define MAX_BLOCK_SIZE 1024

/* Stays in the cache between the read and the kernel, and is below malloc's mmap threshold. */
#define CHUNK_SIZE (96 * KIB)
/* A transposed source is read the faster, the more rows it is asked for at once. */
#define STRIDED_CHUNK_SIZE MIB

struct recoder recoder_widening(const struct dtype *dtype)
{
    return (struct recoder){widen_kernel(dtype->id), dtype->block_bytes,
                            dtype->block_items * sizeof(float)};
}

struct recoder recoder_narrowing(const struct dtype *dtype)
{
    return (struct recoder){narrow_kernel(dtype->id), dtype->block_items * sizeof(float),
                            dtype->block_bytes};
}

/* Makes `size` bytes, starting `skip` bytes into the result of the first block. */
static void run_kernel(const struct recoder *recoder, const char *in, size_t skip, char *out,
                       size_t size)
{
    while (size > 0) {
        size_t count = skip == 0 ? size / recoder->out_size : 0;
        size_t made = count * recoder->out_size;
        if (count > 0) {
            recoder->kernel(in, count, out);
        } else {
            char block[MAX_BLOCK_SIZE];
            count = 1;
            made = min_u64(size, recoder->out_size - skip);
            recoder->kernel(in, 1, block);
            memcpy(out, block + skip, made);
        }
        in += count * recoder->in_size;
        out += made;
        size -= made;
        skip = 0;
    }
}

int recode(const struct recoder *recoder, npyfs_tensor *source, uint64_t offset, void *buffer,
           size_t size)
{
    if (size == 0)
        return 0;
    uint64_t block = offset / recoder->out_size;
    size_t skip = offset % recoder->out_size;
    const char *memory = tensor_memory(source);
    if (memory) {
        run_kernel(recoder, memory + block * recoder->in_size, skip, buffer, size);
        return 0;
    }

    uint64_t end = (offset + size - 1) / recoder->out_size + 1;
    size_t chunk_size = source->strides ? STRIDED_CHUNK_SIZE : CHUNK_SIZE;
    size_t capacity = min_u64(end - block, chunk_size / recoder->in_size);
    char *chunk = malloc(capacity * recoder->in_size);
    if (!chunk)
        return error_no_memory();

    int rc = 0;
    for (size_t done = 0; block < end && rc == 0; skip = 0) {
        size_t count = min_u64(capacity, end - block);
        size_t made = min_u64(size - done, count * recoder->out_size - skip);
        rc = npyfs_tensor_read(source, block * recoder->in_size, chunk, count * recoder->in_size);
        if (rc == 0)
            run_kernel(recoder, chunk, skip, (char *)buffer + done, made);
        block += count;
        done += made;
    }
    free(chunk);
    return rc;
}
