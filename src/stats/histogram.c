#include "stats/histogram.h"

#include <math.h>

static void count_batch(void *context, struct batch *batch)
{
    struct histogram *histogram = context;
    const double *edges = histogram->edges;
    size_t last = histogram->bin_count - 1;
    /* Halves keep the widest range from overflowing. */
    double scale = (double)histogram->bin_count / (edges[last + 1] / 2 - edges[0] / 2);
    for (size_t i = 0; i < batch->count; i++) {
        double value = batch->values[i];
        if (!isfinite(value))
            continue;
        /* A guess, which the edges then settle. */
        double guess = (value / 2 - edges[0] / 2) * scale;
        size_t bin = guess > 0 ? guess < (double)last ? (size_t)guess : last : 0;
        while (bin > 0 && value < edges[bin])
            bin--;
        while (bin < last && value >= edges[bin + 1])
            bin++;
        histogram->counts[bin]++;
    }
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
    return values_scan(tensor, count_batch, out_histogram, advance);
}
