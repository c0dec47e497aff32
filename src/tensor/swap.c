#include "tensor/swap.h"

#include "base/bytes.h"
#include "base/util.h"
#include "tensor/descr.h"

#include <stdlib.h>

/* The longest number, a long double. */
#define MAX_WORD 16

struct swapped_tensor {
    npyfs_tensor tensor;
    npyfs_tensor *source;
    /* Of all the items, with `big_endian` set for the numbers that have to be reversed. */
    struct descr plan;
};

/* The bytes of a tensor from `start` to `end`. */
struct range {
    char *bytes;
    uint64_t start, end;
};

static int split_orders(const struct dtype *dtype, struct descr *out_descr)
{
    *out_descr = (struct descr){.split_orders = true};
    struct literal literal = {.at = dtype->descr, .end = strchr(dtype->descr, '\0')};
    return descr_read(out_descr, &literal);
}

/* Returns like swap_possible(). The caller deinitializes the plan whatever the result. */
static int make_plan(const struct dtype *from, const struct dtype *to, struct descr *out_plan)
{
    struct descr other = {0};
    int rc = split_orders(from, out_plan);
    if (rc == 0)
        rc = split_orders(to, &other);
    if (rc == 0)
        rc = strcmp(out_plan->text.data, other.text.data) == 0;
    for (size_t i = 0; rc > 0 && i < other.run_count; i++)
        out_plan->runs[i].big_endian ^= other.runs[i].big_endian;
    descr_deinit(&other);
    return rc;
}

int swap_possible(const struct dtype *from, const struct dtype *to)
{
    if (from->id != DTYPE_OTHER || to->id != DTYPE_OTHER)
        return from->id == to->id;
    struct descr plan;
    int rc = make_plan(from, to, &plan);
    descr_deinit(&plan);
    return rc;
}

static void reverse_words(char *at, uint64_t count, uint64_t size)
{
    char *end = at + count * size;
    for (; size == 2 && at < end; at += 2)
        store_u16(at, __builtin_bswap16(load_u16(at)));
    for (; size == 4 && at < end; at += 4)
        store_u32(at, __builtin_bswap32(load_u32(at)));
    for (; size == 8 && at < end; at += 8)
        store_u64(at, __builtin_bswap64(load_u64(at)));
    for (; size == 16 && at < end; at += 16) {
        uint64_t low = load_u64(at);
        store_u64(at, __builtin_bswap64(load_u64(at + 8)));
        store_u64(at + 8, __builtin_bswap64(low));
    }
}

/* Reverses the numbers that lie wholly within the range. The runs count from `base`. */
static void reverse_runs(const struct descr_run *runs, size_t count, uint64_t base,
                         const struct range *range)
{
    for (const struct descr_run *run = runs; run < runs + count; run += 1 + run->inner) {
        uint64_t start = base + run->offset;
        if (start >= range->end)
            break;
        uint64_t skipped = range->start > start ? range->start - start : 0;
        uint64_t reached = min_u64(range->end - start, run->count * run->size);
        if (run->inner > 0) {
            for (uint64_t at = skipped - skipped % run->size; at < reached; at += run->size)
                reverse_runs(run + 1, run->inner, start + at, range);
        } else if (run->big_endian) {
            uint64_t first = align_up(skipped, run->size);
            if (first < reached)
                reverse_words(range->bytes + (start + first - range->start),
                              (reached - first) / run->size, run->size);
        }
    }
}

static int read_range(const struct swapped_tensor *self, const struct range *range)
{
    int rc = npyfs_tensor_read(self->source, range->start, range->bytes, range->end - range->start);
    if (rc == 0)
        reverse_runs(self->plan.runs, self->plan.run_count, 0, range);
    return rc;
}

/* Makes at most MAX_WORD bytes, from enough around them to hold each number that they cut. */
static int read_edge(const struct swapped_tensor *self, uint64_t offset, char *buffer, size_t size)
{
    char bytes[3 * MAX_WORD];
    struct range range = {bytes, offset - min_u64(offset, MAX_WORD),
                          min_u64(offset + size + MAX_WORD, self->tensor.layout.bytes)};
    int rc = read_range(self, &range);
    if (rc == 0)
        memcpy(buffer, bytes + (offset - range.start), size);
    return rc;
}

static int read_swapped(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    const struct swapped_tensor *self = CONTAINER_OF(tensor, struct swapped_tensor, tensor);
    uint64_t item_size = tensor->layout.dtype->block_bytes, end = offset + size;
    size_t edge = min_u64(size, MAX_WORD);
    int rc = read_range(self, &(struct range){buffer, offset, end});
    if (rc == 0 && offset % item_size != 0)
        rc = read_edge(self, offset, buffer, edge);
    if (rc == 0 && end % item_size != 0)
        rc = read_edge(self, end - edge, (char *)buffer + (size - edge), edge);
    return rc;
}

static void destroy_swapped(npyfs_tensor *tensor)
{
    struct swapped_tensor *self = CONTAINER_OF(tensor, struct swapped_tensor, tensor);
    npyfs_tensor_release(self->source);
    descr_deinit(&self->plan);
    free(self);
}

static const struct tensor_ops swapped_ops = {.read = read_swapped, .destroy = destroy_swapped};

int swap_tensor(npyfs_tensor *source, const struct dtype *to, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    struct swapped_tensor *self = malloc(sizeof *self);
    if (!self)
        return error_no_memory();
    struct layout layout = source->layout;
    layout.dtype = to;
    tensor_init(&self->tensor, &swapped_ops, &layout);
    self->source = npyfs_tensor_retain(source);

    int rc = make_plan(source->layout.dtype, to, &self->plan);
    if (rc >= 0)
        rc = descr_repeat(&self->plan, layout.items);
    if (rc < 0)
        npyfs_tensor_release(&self->tensor);
    else
        *out_tensor = &self->tensor;
    return rc;
}
