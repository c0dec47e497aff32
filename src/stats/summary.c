/*
 * Each batch gets two passes, for its mean and then its deviations, and batches are merged by
 * Chan's formula. A sum of squares would lose the spread of values that lie far from zero.
 */
#include "stats/summary.h"

#include "base/util.h"

#include <math.h>

/* Independent running values, which the compiler keeps in vector registers. */
#define LANES 4
/* Beyond this power of two, or below its inverse, squares would leave the range of a double. */
#define SAFE_EXPONENT 400

struct tally {
    struct summary *summary;
    enum dtype_id id;
    long double mean;
    /* The sum of squared deviations from the mean. */
    long double squares;
};

struct extent {
    double min;
    double max;
    double sum;
};

static inline void extend(struct extent *extent, double min, double max, double sum)
{
    extent->min = min < extent->min ? min : extent->min;
    extent->max = max > extent->max ? max : extent->max;
    extent->sum += sum;
}

static struct extent measure(const double *values, size_t count)
{
    struct extent all = {INFINITY, -INFINITY, 0};
    double min[LANES], max[LANES], sum[LANES] = {0};
    for (size_t lane = 0; lane < LANES; lane++) {
        min[lane] = all.min;
        max[lane] = all.max;
    }
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
#pragma GCC unroll 4
        for (size_t lane = 0; lane < LANES; lane++) {
            double value = values[i + lane];
            min[lane] = min[lane] < value ? min[lane] : value;
            max[lane] = max[lane] > value ? max[lane] : value;
            sum[lane] += value;
        }
    }
    for (size_t lane = 0; lane < LANES; lane++)
        extend(&all, min[lane], max[lane], sum[lane]);
    for (; i < count; i++)
        extend(&all, values[i], values[i], values[i]);
    return all;
}

static double sum_squares(const double *values, size_t count, double mean)
{
    double sums[LANES] = {0};
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
#pragma GCC unroll 4
        for (size_t lane = 0; lane < LANES; lane++)
            sums[lane] += (values[i + lane] - mean) * (values[i + lane] - mean);
    }
    double sum = 0;
    for (size_t lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    for (; i < count; i++)
        sum += (values[i] - mean) * (values[i] - mean);
    return sum;
}

/* Counts NaN and Inf, and moves the other values to the front. Returns how many those are. */
static size_t keep_finite(struct summary *summary, struct batch *batch)
{
    size_t kept = 0;
    for (size_t i = 0; i < batch->count; i++) {
        double value = batch->values[i];
        if (isfinite(value)) {
            batch->values[kept++] = value;
            continue;
        }
        if (!summary_is_bad(summary))
            summary->first_bad = batch->first + i;
        summary->nan_count += isnan(value) != 0;
        summary->inf_count += isnan(value) == 0;
    }
    return kept;
}

static void note_extremes(struct tally *tally, const struct batch *batch, struct extent extent)
{
    struct summary *summary = tally->summary;
    bool rounded = (tally->id == DTYPE_INT64 || tally->id == DTYPE_UINT64) &&
                   fmax(-extent.min, extent.max) >= 0x1p53;
    if (!rounded) {
        summary->min = fminl(summary->min, extent.min);
        summary->max = fmaxl(summary->max, extent.max);
        return;
    }
    for (size_t i = 0; i < batch->count; i++) {
        uint64_t bits = ((const uint64_t *)batch->elements)[i];
        long double value =
            tally->id == DTYPE_INT64 ? (long double)(int64_t)bits : (long double)bits;
        summary->min = value < summary->min ? value : summary->min;
        summary->max = value > summary->max ? value : summary->max;
    }
}

static void merge(struct tally *tally, size_t count, long double mean, long double squares)
{
    uint64_t before = tally->summary->finite_count;
    long double share = (long double)count / (long double)(before + count);
    long double step = mean - tally->mean;
    tally->mean += step * share;
    tally->squares += squares + step * step * share * (long double)before;
    tally->summary->finite_count += count;
}

static void tally_batch(void *context, struct batch *batch)
{
    struct tally *tally = context;
    double *values = batch->values;
    size_t count = batch->count;
    struct extent extent = measure(values, count);
    /* Any NaN or Inf shows in the sum, so the usual batch needs no test of each value. */
    if (!isfinite(extent.sum)) {
        count = keep_finite(tally->summary, batch);
        extent = measure(values, count);
    }
    if (count == 0)
        return;
    note_extremes(tally, batch, extent);

    int exponent = 0;
    frexp(fmax(-extent.min, extent.max), &exponent);
    if (exponent > SAFE_EXPONENT || exponent < -SAFE_EXPONENT) {
        for (size_t i = 0; i < count; i++)
            values[i] = ldexp(values[i], -exponent);
        extent = measure(values, count);
    } else {
        exponent = 0;
    }
    /* The bounds undo the rounding of a constant's sum, so that its spread is exactly 0. */
    double mean = fmin(fmax(extent.sum / (double)count, extent.min), extent.max);
    merge(tally, count, ldexpl(mean, exponent),
          ldexpl(sum_squares(values, count, mean), 2 * exponent));
}

int summary_make(npyfs_tensor *tensor, advance_fn *advance, struct summary *out_summary)
{
    const struct dtype *dtype = tensor->layout.dtype;
    *out_summary =
        (struct summary){.kind = value_kind_of(dtype), .min = INFINITY, .max = -INFINITY};
    if (out_summary->kind == VALUE_OTHER)
        return 0;

    struct tally tally = {.summary = out_summary, .id = dtype->id};
    int rc = values_scan(tensor, tally_batch, &tally, advance);
    if (out_summary->finite_count > 0) {
        out_summary->mean = (double)tally.mean;
        out_summary->std = (double)sqrtl(tally.squares / (long double)out_summary->finite_count);
    }
    return rc;
}
