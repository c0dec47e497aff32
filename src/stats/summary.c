/*
 * Each batch gives its mean and the sum of its squared deviations, and those are merged by Chan's
 * formula. A plain sum of squares would lose the spread of values that lie far from zero.
 */
#include "stats/summary.h"

#include "base/util.h"
#include "stats/kernels.h"
#include "tensor/float_mode.h"

#include <math.h>
#include <string.h>

/* Beyond this power of two, or below its inverse, squares would leave the range of a double. */
#define SAFE_EXPONENT 400

/* Of some finite values. */
struct moments {
    uint64_t count;
    long double min;
    long double max;
    /* The mean is kept as one of the values and the distance from it, which loses no digits. */
    long double origin;
    long double offset;
    /* The sum of squared deviations from the mean. */
    long double squares;
};

struct tally {
    struct moments moments;
    uint64_t nan_count;
    uint64_t inf_count;
    uint64_t first_bad;
};

static void merge_moments(struct moments *all, const struct moments *more)
{
    if (all->count == 0 || more->count == 0) {
        *all = all->count == 0 ? *more : *all;
        return;
    }
    long double share = (long double)more->count / (long double)(all->count + more->count);
    long double step = (more->origin - all->origin) + (more->offset - all->offset);
    all->offset += step * share;
    all->squares += more->squares + step * step * share * (long double)all->count;
    all->count += more->count;
    all->min = more->min < all->min ? more->min : all->min;
    all->max = more->max > all->max ? more->max : all->max;
}

/* Takes at least one float32 or float64. False if a value, or a square, is not finite. */
static bool measure(const void *values, size_t count, bool doubles, struct moments *out_moments)
{
    size_t size = doubles ? sizeof(double) : sizeof(float), whole = count / LANES * LANES;
    spread_fn *spread = doubles ? spread_of_doubles : kernels_best()->spread;
    double origin = doubles ? *(const double *)values : *(const float *)values;
    struct spread_lanes lanes = {0};
    for (size_t lane = 0; lane < LANES; lane++)
        lanes.min[lane] = lanes.max[lane] = origin;
    spread(values, whole / LANES, origin, &lanes);
    if (whole < count) {
        /* Copies of the origin fill the last group, and change no figure. */
        _Alignas(double) char last[LANES * sizeof(double)];
        for (size_t lane = 0; lane < LANES; lane++)
            memcpy(last + lane * size,
                   (const char *)values + (whole + lane < count ? whole + lane : 0) * size, size);
        spread(last, 1, origin, &lanes);
    }

    double min = origin, max = origin, deviations = 0, squares = 0;
    for (size_t lane = 0; lane < LANES; lane++) {
        min = lanes.min[lane] < min ? lanes.min[lane] : min;
        max = lanes.max[lane] > max ? lanes.max[lane] : max;
        deviations += lanes.deviations[lane];
        squares += lanes.squares[lane];
    }
    long double offset = deviations / (long double)count;
    *out_moments = (struct moments){count, min, max, origin, offset, squares - offset * deviations};
    return isfinite(squares);
}

/* Counts NaN and Inf, and moves the other values to the front. Returns how many those are. */
static size_t keep_finite(struct tally *tally, const struct batch *batch, double *values)
{
    size_t kept = 0;
    for (size_t i = 0; i < batch->count; i++) {
        if (isfinite(values[i])) {
            values[kept++] = values[i];
            continue;
        }
        if (tally->nan_count + tally->inf_count == 0)
            tally->first_bad = batch->first + i;
        tally->nan_count += isnan(values[i]) != 0;
        tally->inf_count += isnan(values[i]) == 0;
    }
    return kept;
}

/* Measures again in a smaller or larger unit, if the values are extreme enough to need that. */
static void rescale(double *values, struct moments *moments)
{
    int exponent = 0;
    frexp(fmax((double)-moments->min, (double)moments->max), &exponent);
    if (exponent <= SAFE_EXPONENT && exponent >= -SAFE_EXPONENT)
        return;
    for (size_t i = 0; i < moments->count; i++)
        values[i] = ldexp(values[i], -exponent);
    struct moments scaled;
    measure(values, moments->count, true, &scaled);
    moments->origin = ldexpl(scaled.origin, exponent);
    moments->offset = ldexpl(scaled.offset, exponent);
    moments->squares = ldexpl(scaled.squares, 2 * exponent);
}

/* Doubles cannot hold these integers, such as times in nanoseconds, but can hold their distances.
 */
static void measure_long_integers(const struct batch *batch, double *values,
                                  struct moments *moments)
{
    long double origin = value_exact(batch->dtype, batch->elements, 0).real;
    long double min = origin, max = origin;
    for (size_t i = 0; i < batch->count; i++) {
        long double value = value_exact(batch->dtype, batch->elements, i).real;
        min = value < min ? value : min;
        max = value > max ? value : max;
        values[i] = (double)(value - origin);
    }
    measure(values, batch->count, true, moments);
    moments->origin = origin;
    moments->min = min;
    moments->max = max;
}

static struct moments measure_any(struct tally *tally, const struct batch *batch)
{
    double values[BATCH_SIZE];
    values_decode_reals(batch->dtype, batch->elements, batch->count, values);
    struct moments moments;
    if (!measure(values, batch->count, true, &moments)) {
        size_t count = keep_finite(tally, batch, values);
        if (count == 0)
            return (struct moments){0};
        measure(values, count, true, &moments);
    }
    if (value_kind_of(batch->dtype) != VALUE_INTEGER)
        rescale(values, &moments);
    else if (-moments.min >= 0x1p53 || moments.max >= 0x1p53)
        measure_long_integers(batch, values, &moments);
    return moments;
}

static void add_batch(const void *context, const struct batch *batch, void *piece_tally)
{
    (void)context;
    struct tally *tally = piece_tally;
    struct moments moments;
    /* Any NaN or Inf shows in the sums, so the usual batch needs no test of each value. */
    if (batch->dtype->id != DTYPE_FLOAT32 ||
        !measure(batch->elements, batch->count, false, &moments))
        moments = measure_any(tally, batch);
    merge_moments(&tally->moments, &moments);
}

static void merge_tally(void *context, const void *piece_tally)
{
    struct tally *all = context;
    const struct tally *more = piece_tally;
    merge_moments(&all->moments, &more->moments);
    if (all->nan_count + all->inf_count == 0)
        all->first_bad = more->first_bad;
    all->nan_count += more->nan_count;
    all->inf_count += more->inf_count;
}

int summary_make(npyfs_tensor *tensor, advance_fn *advance, struct summary *out_summary)
{
    struct tally tally = {0};
    struct scan scan = {
        .tensors = {tensor},
        .fortran = tensor->layout.fortran,
        .tally_size = sizeof tally,
        .add = add_batch,
        .merge = merge_tally,
        .context = &tally,
        .advance = advance,
    };
    enum value_kind kind = value_kind_of(tensor->layout.dtype);
    fenv_t mode = float_mode_reset();
    int rc = kind == VALUE_OTHER ? 0 : scan_run(&scan);

    const struct moments *moments = &tally.moments;
    *out_summary = (struct summary){
        .kind = kind,
        .finite_count = moments->count,
        .nan_count = tally.nan_count,
        .inf_count = tally.inf_count,
        .first_bad = tally.first_bad,
        .min = moments->count > 0 ? moments->min : INFINITY,
        .max = moments->count > 0 ? moments->max : -INFINITY,
    };
    if (moments->count > 0) {
        out_summary->mean = (double)(moments->origin + moments->offset);
        out_summary->std = (double)sqrtl(fmaxl(moments->squares, 0) / (long double)moments->count);
    }
    float_mode_restore(&mode);
    return rc;
}
