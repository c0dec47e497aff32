#include "cli/ranking.h"

#include "base/error.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *const column_titles[] = {"name", "dtype", "shape", "min", "max",
                                     "mean", "std",   "NaN",   "Inf", NULL};

int column_parse(const char *title, enum column *out_column)
{
    for (enum column column = 0; column < COLUMN_COUNT; column++) {
        *out_column = column;
        if (strcasecmp(title, column_titles[column]) == 0)
            return 0;
    }
    return error_set(
        EINVAL, "found --sort %s, expected name, dtype, shape, min, max, mean, std, nan or inf",
        title);
}

/* The greater comes first. */
static long double rank_of(const struct row *row, enum column column)
{
    const struct summary *summary = &row->summary;
    if (column == COLUMN_SHAPE)
        return (long double)row->items;
    if (summary->kind == VALUE_OTHER)
        return -INFINITY;
    if (column == COLUMN_NAN || column == COLUMN_INF)
        return (long double)(column == COLUMN_NAN ? summary->nan_count : summary->inf_count);
    if (summary->finite_count == 0)
        return -INFINITY;
    if (column == COLUMN_MIN || column == COLUMN_MAX)
        return column == COLUMN_MIN ? -summary->min : summary->max;
    return column == COLUMN_MEAN ? summary->mean : summary->std;
}

static int compare_by(const struct row *a, const struct row *b, enum column column)
{
    if (column == COLUMN_NAME)
        return strverscmp(a->name, b->name);
    if (column == COLUMN_DTYPE)
        return strverscmp(dtype_label(a->dtype), dtype_label(b->dtype));
    long double a_rank = rank_of(a, column), b_rank = rank_of(b, column);
    return (a_rank < b_rank) - (a_rank > b_rank);
}

static int compare(const void *first, const void *second, void *column)
{
    const struct row *a = first, *b = second;
    int order = compare_by(a, b, *(const enum column *)column);
    return order != 0 ? order : (a->index > b->index) - (a->index < b->index);
}

void rows_sort(struct row *rows, size_t count, enum column column)
{
    qsort_r(rows, count, sizeof *rows, compare, &column);
}
