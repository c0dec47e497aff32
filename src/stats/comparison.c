/*
 * A batch goes through a vector kernel first. Its sums show whether it held anything that doubles
 * would get wrong, and such a batch is then compared again, one exact value at a time.
 */
#include "stats/comparison.h"

#include "base/error.h"
#include "base/util.h"
#include "stats/opaque.h"
#include "tensor/float_mode.h"

#include <math.h>
#include <string.h>

/* Sums of squares between these neither overflowed nor lost anything that counts to underflow. */
#define LEAST_SAFE_SUM 0x1p-800
#define MOST_SAFE_SUM 0x1p800
/* Below this sum of squares, each integer is one that a double holds. */
#define MOST_EXACT_SUM 0x1p105

struct tally {
    uint64_t mismatched;
    uint64_t mismatched_nonfinite;
    bool unequal;
    /* The rest is of the pairs in which both values are finite. */
    bool measured;
    uint64_t worst;
    long double max_gap;
    long double gap_squares;
    long double a_squares;
    long double b_squares;
    long double products;
};

struct comparing {
    struct tolerance tolerance;
    struct tally total;
};

/* Of equal gaps the earlier one is the worst. */
static bool is_worse(const struct tally *tally, long double gap)
{
    return !tally->measured || gap > tally->max_gap;
}

static void merge(struct tally *all, const struct tally *more)
{
    all->mismatched += more->mismatched;
    all->mismatched_nonfinite += more->mismatched_nonfinite;
    all->unequal |= more->unequal;
    if (more->measured && is_worse(all, more->max_gap)) {
        all->measured = true;
        all->max_gap = more->max_gap;
        all->worst = more->worst;
    }
    all->gap_squares += more->gap_squares;
    all->a_squares += more->a_squares;
    all->b_squares += more->b_squares;
    all->products += more->products;
}

/* Two runs of float32, or of float64. */
struct runs {
    const void *a;
    const void *b;
    size_t count;
    bool doubles;
};

static struct tally measure(struct runs runs, struct tolerance tolerance)
{
    size_t size = runs.doubles ? sizeof(double) : sizeof(float), whole = runs.count / LANES * LANES;
    gap_fn *gap = runs.doubles ? gap_of_doubles : kernels_best()->gap;
    struct gap_lanes lanes = {0};
    gap(runs.a, runs.b, whole / LANES, tolerance, &lanes);
    if (whole < runs.count) {
        /* Zeros fill the last group, and change no figure. */
        _Alignas(double) char last[2][LANES * sizeof(double)] = {0};
        memcpy(last[0], (const char *)runs.a + whole * size, (runs.count - whole) * size);
        memcpy(last[1], (const char *)runs.b + whole * size, (runs.count - whole) * size);
        gap(last[0], last[1], 1, tolerance, &lanes);
    }

    for (size_t lane = 1; lane < LANES; lane++) {
        lanes.max_gap[0] =
            lanes.max_gap[lane] > lanes.max_gap[0] ? lanes.max_gap[lane] : lanes.max_gap[0];
        lanes.gap_squares[0] += lanes.gap_squares[lane];
        lanes.a_squares[0] += lanes.a_squares[lane];
        lanes.b_squares[0] += lanes.b_squares[lane];
        lanes.products[0] += lanes.products[lane];
        lanes.mismatched[0] += lanes.mismatched[lane];
    }
    return (struct tally){
        .mismatched = (uint64_t)lanes.mismatched[0],
        .unequal = lanes.max_gap[0] > 0,
        .measured = true,
        .max_gap = lanes.max_gap[0],
        .gap_squares = lanes.gap_squares[0],
        .a_squares = lanes.a_squares[0],
        .b_squares = lanes.b_squares[0],
        .products = lanes.products[0],
    };
}

/* A job may have changed a shared tensor since the gap was measured, so the search is bounded. */
static size_t find_gap(struct runs runs, double gap)
{
    for (size_t i = 0; i < runs.count; i++) {
        double a = runs.doubles ? ((const double *)runs.a)[i] : ((const float *)runs.a)[i];
        double b = runs.doubles ? ((const double *)runs.b)[i] : ((const float *)runs.b)[i];
        if (fabs(a - b) == gap)
            return i;
    }
    return 0;
}

/* Whether a batch with this sum of squares was finite, and was measured without loss. */
static bool is_sound(const struct batch *batch, long double squares)
{
    if (value_kind_of(batch->dtype) == VALUE_INTEGER)
        return squares < MOST_EXACT_SUM;
    return squares < MOST_SAFE_SUM &&
           (batch->dtype->id == DTYPE_FLOAT32 || squares > LEAST_SAFE_SUM);
}

static bool fits_kernel(const struct batch *batch)
{
    return batch->dtype->id != DTYPE_OTHER && value_kind_of(batch->dtype) != VALUE_COMPLEX;
}

static bool add_quickly(struct tally *tally, const struct batch *a, const struct batch *b,
                        struct tolerance tolerance)
{
    double decoded[2][BATCH_SIZE];
    struct runs runs = {a->elements, b->elements, a->count, false};
    if (a->dtype->id != DTYPE_FLOAT32 || b->dtype->id != DTYPE_FLOAT32) {
        values_decode(a->dtype->id, a->elements, a->count, decoded[0]);
        values_decode(b->dtype->id, b->elements, b->count, decoded[1]);
        runs = (struct runs){decoded[0], decoded[1], a->count, true};
    }
    struct tally more = measure(runs, tolerance);
    bool gaps_underflow = more.unequal && more.gap_squares < LEAST_SAFE_SUM;
    if (!is_sound(a, more.a_squares) || !is_sound(b, more.b_squares) || gaps_underflow)
        return false;
    if (is_worse(tally, more.max_gap))
        more.worst = a->first + find_gap(runs, (double)more.max_gap);
    merge(tally, &more);
    return true;
}

static bool is_finite(struct exact x)
{
    return isfinite(x.real) && isfinite(x.imaginary);
}

static bool is_nan(struct exact x)
{
    return isnan(x.real) || isnan(x.imaginary);
}

static long double magnitude(long double real, long double imaginary)
{
    return imaginary == 0 ? fabsl(real) : hypotl(real, imaginary);
}

static void add_exactly(struct tally *tally, uint64_t index, struct exact a, struct exact b,
                        struct tolerance tolerance)
{
    if (!is_finite(a) || !is_finite(b)) {
        bool agree = (is_nan(a) && is_nan(b)) || (a.real == b.real && a.imaginary == b.imaginary);
        tally->mismatched += !agree;
        tally->mismatched_nonfinite += !agree;
        return;
    }
    long double gap = magnitude(a.real - b.real, a.imaginary - b.imaginary);
    double limit = tolerance.atol + tolerance.rtol * (double)magnitude(b.real, b.imaginary);
    /* NumPy rounds the gap to a double, but with no tolerance any gap at all has to count. */
    bool mismatched = limit > 0 ? (double)gap > limit : gap > 0;
    merge(tally, &(struct tally){
                     .mismatched = mismatched,
                     .unequal = gap > 0,
                     .measured = true,
                     .worst = index,
                     .max_gap = gap,
                     .gap_squares = gap * gap,
                     .a_squares = a.real * a.real + a.imaginary * a.imaginary,
                     .b_squares = b.real * b.real + b.imaginary * b.imaginary,
                     .products = a.real * b.real + a.imaginary * b.imaginary,
                 });
}

static void add_batches(const void *context, const struct batch *batches, void *tally)
{
    struct tolerance tolerance = ((const struct comparing *)context)->tolerance;
    const struct batch *a = &batches[0], *b = &batches[1];
    if (fits_kernel(a) && fits_kernel(b) && add_quickly(tally, a, b, tolerance))
        return;
    for (size_t i = 0; i < a->count; i++)
        add_exactly(tally, a->first + i, value_exact(a->dtype, a->elements, i),
                    value_exact(b->dtype, b->elements, i), tolerance);
}

static void merge_tally(void *context, const void *tally)
{
    merge(&((struct comparing *)context)->total, tally);
}

static uint64_t index_in_c_order(const struct layout *layout, uint64_t fortran_index)
{
    uint64_t index = 0;
    for (size_t axis = 0; axis < layout->rank; axis++) {
        uint64_t size = (uint64_t)layout->shape[axis];
        index = index * size + fortran_index % size;
        fortran_index /= size;
    }
    return index;
}

static void fill_figures(npyfs_difference *difference, const struct tally *total)
{
    difference->max_abs = (double)total->max_gap;
    difference->worst_index = total->worst;
    if (total->b_squares > 0)
        difference->rel_l2 = (double)sqrtl(total->gap_squares / total->b_squares);
    else if (total->max_gap == 0)
        difference->rel_l2 = 0;
    if (total->a_squares > 0 && total->b_squares > 0) {
        double cosine = (double)(total->products / sqrtl(total->a_squares * total->b_squares));
        difference->cosine = cosine > 1 ? 1 : cosine < -1 ? -1 : cosine;
    }
}

int tolerance_check(struct tolerance tolerance)
{
    if (isfinite(tolerance.rtol) && tolerance.rtol >= 0 && isfinite(tolerance.atol) &&
        tolerance.atol >= 0)
        return 0;
    return error_set(EINVAL,
                     "found rtol %g and atol %g, expected finite numbers that are not negative",
                     tolerance.rtol, tolerance.atol);
}

npyfs_difference difference_of_status(npyfs_diff_status status)
{
    return (npyfs_difference){
        .struct_size = sizeof(npyfs_difference),
        .status = status,
        .max_abs = NAN,
        .rel_l2 = NAN,
        .cosine = NAN,
    };
}

static int compare(npyfs_tensor *a, npyfs_tensor *b, struct tolerance tolerance,
                   advance_fn *advance, npyfs_difference *out_difference)
{
    *out_difference = difference_of_status(NPYFS_DIFF_SHAPE);
    if (!layout_same_shape(&a->layout, &b->layout))
        return 0;

    struct comparing comparing = {.tolerance = tolerance};
    struct tally *total = &comparing.total;
    struct scan scan = {
        .tensors = {a, b},
        .fortran = a->layout.fortran && b->layout.fortran,
        .tally_size = sizeof *total,
        .add = add_batches,
        .merge = merge_tally,
        .context = &comparing,
        .advance = advance,
    };
    bool numbers = value_kind_of(a->layout.dtype) != VALUE_OTHER &&
                   value_kind_of(b->layout.dtype) != VALUE_OTHER;
    int rc = numbers ? scan_run(&scan) : opaque_count_unequal(a, b, advance, &total->mismatched);
    if (rc < 0)
        return rc;

    out_difference->status = total->mismatched > 0 ? NPYFS_DIFF_DIFFERENT
                             : total->unequal      ? NPYFS_DIFF_CLOSE
                                                   : NPYFS_DIFF_SAME;
    out_difference->mismatched = total->mismatched;
    out_difference->mismatched_nonfinite = total->mismatched_nonfinite;
    if (total->measured && scan.fortran)
        total->worst = index_in_c_order(&b->layout, total->worst);
    if (total->measured)
        fill_figures(out_difference, total);
    return 0;
}

int comparison_make(npyfs_tensor *a, npyfs_tensor *b, struct tolerance tolerance,
                    advance_fn *advance, npyfs_difference *out_difference)
{
    fenv_t mode = float_mode_reset();
    int rc = compare(a, b, tolerance, advance, out_difference);
    float_mode_restore(&mode);
    return rc;
}
