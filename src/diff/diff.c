#include "diff/diff.h"

#include "base/error.h"

struct diffing {
    const struct pairing *pairing;
    struct tolerance tolerance;
    advance_fn *advance;
};

static int compare_pair(const struct diffing *diffing, const struct pair *pair,
                        npyfs_tensor **tensors, npyfs_difference *out_difference)
{
    int rc = pair_load(diffing->pairing, pair, tensors);
    npyfs_tensor *a = tensors[SIDE_A], *b = tensors[SIDE_B];
    if (rc == 0 && a && b)
        return comparison_make(a, b, diffing->tolerance, diffing->advance, out_difference);
    *out_difference = difference_of_status(a ? NPYFS_DIFF_ONLY_A : NPYFS_DIFF_ONLY_B);
    return rc;
}

int diff_run(const struct pairing *pairing, struct tolerance tolerance, advance_fn *advance,
             npyfs_diff_fn *visit, void *context)
{
    struct diffing diffing = {pairing, tolerance, advance};
    struct text name = {0};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < pairing->count; i++) {
        text_truncate(&name, 0);
        pair_add_name(pairing, &pairing->pairs[i], &name);
        if ((rc = text_status(&name)) < 0)
            break;
        npyfs_tensor *tensors[SIDE_COUNT];
        npyfs_difference difference;
        rc = compare_pair(&diffing, &pairing->pairs[i], tensors, &difference);
        if (rc < 0)
            rc = error_prefix(rc, "cannot compare %s", name.data);
        else
            rc = visit(context, name.data, tensors[SIDE_A], tensors[SIDE_B], &difference);
        npyfs_tensor_release(tensors[SIDE_A]);
        npyfs_tensor_release(tensors[SIDE_B]);
    }
    text_deinit(&name);
    return rc;
}

int npyfs_provider_diff(npyfs_provider *a, npyfs_provider *b, double rtol, double atol,
                        npyfs_diff_fn *visit, void *context)
{
    struct tolerance tolerance = {rtol, atol};
    struct pairing pairing = {0};
    int rc = tolerance_check(tolerance);
    if (rc == 0)
        rc = roster_list(&pairing.rosters[SIDE_A], a, NULL);
    if (rc == 0)
        rc = roster_list(&pairing.rosters[SIDE_B], b, NULL);
    if (rc == 0)
        rc = pairing_dequantize(&pairing);
    if (rc == 0)
        rc = pairing_make(&pairing, NULL);
    if (rc == 0)
        rc = pairing_ask(&pairing);
    if (rc == 0)
        rc = diff_run(&pairing, tolerance, NULL, visit, context);
    pairing_deinit(&pairing);
    return rc;
}
