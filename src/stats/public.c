/* The statistics as the library exports them. */
#include "base/error.h"
#include "stats/comparison.h"
#include "stats/summary.h"

#include <math.h>
#include <string.h>

/* Fills a struct of the caller's version. Members that this version does not know become zero. */
static int hand_over(const void *result, size_t size, void *out, size_t out_size)
{
    if (out_size < size)
        return error_set(EINVAL, "found a struct_size of %zu, expected at least %zu", out_size,
                         size);
    memset(out, 0, out_size);
    memcpy(out, result, size);
    memcpy(out, &out_size, sizeof out_size);
    return 0;
}

int npyfs_tensor_summarize(npyfs_tensor *tensor, npyfs_summary *summary)
{
    if (value_kind_of(tensor->layout.dtype) == VALUE_OTHER)
        return error_set(EINVAL, "found %s, expected numbers",
                         layout_describe(&tensor->layout).text);
    struct summary made;
    int rc = summary_make(tensor, NULL, &made);
    if (rc < 0)
        return rc;
    bool any = made.finite_count > 0;
    npyfs_summary result = {
        .finite_count = made.finite_count,
        .nan_count = made.nan_count,
        .inf_count = made.inf_count,
        .min = any ? (double)made.min : NAN,
        .max = any ? (double)made.max : NAN,
        .mean = any ? made.mean : NAN,
        .std = any ? made.std : NAN,
    };
    return hand_over(&result, sizeof result, summary, summary->struct_size);
}

int npyfs_tensor_compare(npyfs_tensor *a, npyfs_tensor *b, double rtol, double atol,
                         npyfs_difference *difference)
{
    struct tolerance tolerance = {rtol, atol};
    npyfs_difference result;
    int rc = tolerance_check(tolerance);
    if (rc == 0)
        rc = comparison_make(a, b, tolerance, NULL, &result);
    return rc < 0 ? rc : hand_over(&result, sizeof result, difference, difference->struct_size);
}
