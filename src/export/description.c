#include "export/description.h"

#include "export/corners.h"
#include "export/json.h"
#include "stats/histogram.h"

#include <float.h>
#include <inttypes.h>

void text_add_json_identity(struct text *text, const char *name, const struct layout *layout)
{
    text_add_string(text, "\"name\": ");
    text_add_json_string(text, name);
    text_add_string(text, ", \"dtype\": ");
    text_add_json_string(text, dtype_label(layout->dtype));
    text_add_string(text, ", \"shape\": ");
    text_add_json_shape(text, layout);
    text_add_format(text, ", \"bytes\": %" PRIu64, layout->bytes);
}

static void add_json_figure(struct text *text, const char *key, bool known, enum value_kind kind,
                            long double value)
{
    text_add_format(text, ", \"%s\": %s", key, known ? "" : "null");
    if (known)
        text_add_number(text, kind, value, DBL_DECIMAL_DIG);
}

static int add_json_corners(npyfs_tensor *tensor, struct text *text)
{
    struct ends rows = {0}, columns = {0};
    if (has_corners(&tensor->layout)) {
        rows = corner_rows(&tensor->layout);
        columns = corner_columns(&tensor->layout, CORNER_EDGE);
    }
    text_add_string(text, "{\"rows\": [");
    for (size_t i = 0; i < rows.count; i++) {
        text_add_string(text, i > 0 ? ", " : "");
        text_add_row_position(text, &tensor->layout, rows.indices[i], "");
    }
    text_add_string(text, "], \"columns\": ");
    text_add_indices(text, columns.indices, columns.count, "");

    text_add_string(text, ", \"values\": [");
    int rc = 0;
    for (size_t i = 0; i < rows.count; i++) {
        text_add_string(text, i > 0 ? ", [" : "[");
        for (size_t j = 0; rc == 0 && j < columns.count; j++) {
            text_add_string(text, j > 0 ? ", " : "");
            rc = text_add_corner(text, tensor, rows.indices[i], columns.indices[j], true);
        }
        text_add_string(text, "]");
    }
    text_add_string(text, "]}");
    return rc;
}

static int add_detail(struct text *text, npyfs_tensor *tensor, const struct summary *summary,
                      advance_fn *advance)
{
    struct histogram histogram;
    int rc = histogram_make(tensor, summary, advance, &histogram);
    if (rc < 0)
        return rc;
    text_add_string(text, ",\n   \"histogram\": {\"edges\": [");
    for (size_t i = 0; histogram.bin_count > 0 && i <= histogram.bin_count; i++)
        text_add_format(text, "%s%.*g", i > 0 ? ", " : "", DBL_DECIMAL_DIG, histogram.edges[i]);
    text_add_string(text, "], \"counts\": ");
    text_add_indices(text, histogram.counts, histogram.bin_count, "");
    text_add_string(text, "},\n   \"corners\": ");
    return add_json_corners(tensor, text);
}

int text_add_summary(struct text *text, const char *name, npyfs_tensor *tensor,
                     const struct summary *summary, bool detail, advance_fn *advance)
{
    text_add_string(text, "{");
    text_add_json_identity(text, name, &tensor->layout);
    bool finite = summary->finite_count > 0, numeric = summary->kind != VALUE_OTHER;
    add_json_figure(text, "min", finite, summary->kind, summary->min);
    add_json_figure(text, "max", finite, summary->kind, summary->max);
    add_json_figure(text, "mean", finite, VALUE_REAL, summary->mean);
    add_json_figure(text, "std", finite, VALUE_REAL, summary->std);
    add_json_figure(text, "nan", numeric, VALUE_INTEGER, (long double)summary->nan_count);
    add_json_figure(text, "inf", numeric, VALUE_INTEGER, (long double)summary->inf_count);
    if (summary_is_bad(summary)) {
        text_add_string(text, ", \"first_nonfinite\": ");
        text_add_position(text, &tensor->layout, summary->first_bad);
    }
    int rc = detail ? add_detail(text, tensor, summary, advance) : 0;
    text_add_string(text, "}");
    return rc < 0 ? rc : text_status(text);
}

int text_add_description(struct text *text, const char *name, npyfs_tensor *tensor)
{
    struct summary summary;
    int rc = summary_make(tensor, NULL, &summary);
    return rc < 0 ? rc : text_add_summary(text, name, tensor, &summary, true, NULL);
}
