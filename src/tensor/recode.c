#include "tensor/recode.h"

#include "base/error.h"
#include "base/parallel.h"
#include "base/util.h"
#include "tensor/float_mode.h"

#include <stdlib.h>
#include <string.h>

/* The largest block on either side: 256 floats. */
#define MAX_BLOCK_SIZE 1024

/* Stays in the cache between the read and the kernel, and is below malloc's mmap threshold. */
#define CHUNK_SIZE (96 * KIB)
/* A transposed source is read the faster, the more rows it is asked for at once. */
#define STRIDED_CHUNK_SIZE MIB

/* Of the result: what a thread takes at a time, and the least that is worth starting one for. */
#define PIECE_SIZE (2 * MIB)
#define WORKER_SIZE (4 * MIB)
/* A result this large would only push itself out of the cache. */
#define UNCACHED_SIZE (32 * MIB)

struct recoder recoder_widening(const struct dtype *dtype)
{
    return (struct recoder){widen_kernel(dtype->id), dtype->block_bytes,
                            dtype->block_items * sizeof(float), widen_kernel_uncached(dtype->id)};
}

struct recoder recoder_narrowing(const struct dtype *dtype)
{
    return (struct recoder){narrow_kernel(dtype->id), dtype->block_items * sizeof(float),
                            dtype->block_bytes, NULL};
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

static int recode_range(const struct recoder *recoder, npyfs_tensor *source, uint64_t offset,
                        void *buffer, size_t size)
{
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

struct recoding {
    struct recoder recoder;
    npyfs_tensor *source;
    uint64_t offset;
    char *buffer;
    size_t size;
};

static int recode_piece(void *context, size_t worker, uint64_t piece)
{
    (void)worker;
    const struct recoding *work = context;
    uint64_t start = piece * PIECE_SIZE;
    return recode_range(&work->recoder, work->source, work->offset + start, work->buffer + start,
                        min_u64(PIECE_SIZE, work->size - start));
}

int recode(const struct recoder *recoder, npyfs_tensor *source, uint64_t offset, void *buffer,
           size_t size)
{
    if (size == 0)
        return 0;
    struct recoding work = {*recoder, source, offset, buffer, size};
    if (size >= UNCACHED_SIZE && recoder->uncached_kernel)
        work.recoder.kernel = recoder->uncached_kernel;
    /* What is not mapped, such as a deflated member, may be quick to read only in order. */
    size_t workers =
        source->data && !source->ops->in_order ? parallel_workers(size, WORKER_SIZE) : 1;
    fenv_t mode = float_mode_reset();
    int rc = workers == 1 ? recode_range(&work.recoder, source, offset, buffer, size)
                          : parallel_run(workers, (size - 1) / PIECE_SIZE + 1, recode_piece, &work);
    float_mode_restore(&mode);
    return rc;
}
