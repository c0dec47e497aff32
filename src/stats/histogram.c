#include "stats/histogram.h"

#include "stats/kernels.h"

#include <math.h>

/* The least float32 that is not below a number. */
static float round_up(double number)
{
    float nearest = (float)number;
    return nearest < number ? nextafterf(nearest, INFINITY) : nearest;
}

/* A vector pass for each edge is quicker than finding the bin of each value. */
static void count_floats(const struct histogram *histogram, const struct batch *batch,
                         uint64_t *counts)
{
    const struct kernels *kernels = kernels_best();
    size_t above = kernels->count_at_least(batch->elements, batch->count, INFINITY);
    for (size_t bin = histogram->bin_count; bin-- > 0;) {
        size_t from =
            kernels->count_at_least(batch->elements, batch->count, round_up(histogram->edges[bin]));
        /* A job may change a shared tensor between two passes. */
        counts[bin] += from > above ? from - above : 0;
        above = from;
    }
}

static void count_any(const struct histogram *histogram, const struct batch *batch,
                      uint64_t *counts)
{
    double values[BATCH_SIZE];
    values_decode_reals(batch->dtype, batch->elements, batch->count, values);
    const double *edges = histogram->edges;
    size_t last = histogram->bin_count - 1;
    /* Halves keep the widest range from overflowing. */
    double scale = (double)histogram->bin_count / (edges[last + 1] / 2 - edges[0] / 2);
    for (size_t i = 0; i < batch->count; i++) {
        double value = values[i];
        if (!isfinite(value))
            continue;
        /* A guess, which the edges then settle. */
        double guess = (value / 2 - edges[0] / 2) * scale;
        size_t bin = guess > 0 ? guess < (double)last ? (size_t)guess : last : 0;
        while (bin > 0 && value < edges[bin])
            bin--;
        while (bin < last && value >= edges[bin + 1])
            bin++;
        counts[bin]++;
    }
}

static void add_batch(const void *histogram, const struct batch *batch, void *counts)
{
    if (batch->dtype->id == DTYPE_FLOAT32)
        count_floats(histogram, batch, counts);
    else
        count_any(histogram, batch, counts);
}

static void merge_counts(void *context, const void *counts)
{
    struct histogram *histogram = context;
    for (size_t bin = 0; bin < histogram->bin_count; bin++)
        histogram->counts[bin] += ((const uint64_t *)counts)[bin];
}

int histogram_make(npyfs_tensor *tensor, const struct summary *summary, advance_fn *advance,
                   struct histogram *out_histogram)
{
    *out_histogram = (struct histogram){0};
    if (summary->finite_count == 0)
        return 0;

    long double range = summary->max - summary->min;
    size_t count = (double)summary->min == (double)summary->max ? 1 : HISTOGRAM_MAX_BINS;
    long double width = range / (long double)count;
    long double end = summary->max;
    if (summary->kind == VALUE_INTEGER && fmaxl(-summary->min, summary->max) < 0x1p52) {
        /* Bins of unequal counts of whole numbers would show a comb that is not there. */
        width = ceill((range + 1) / HISTOGRAM_MAX_BINS);
        count = (size_t)ceill((range + 1) / width);
        out_histogram->discrete = width == 1;
        end = summary->min + width * (long double)count;
    }
    out_histogram->bin_count = count;
    for (size_t i = 0; i < count; i++)
        out_histogram->edges[i] = (double)(summary->min + width * (long double)i);
    out_histogram->edges[count] = (double)end;
    return scan_run(&(struct scan){
        .tensors = {tensor},
        .fortran = tensor->layout.fortran,
        .tally_size = sizeof out_histogram->counts,
        .add = add_batch,
        .merge = merge_counts,
        .context = out_histogram,
        .advance = advance,
    });
}
