/* npyfs diff --json */
#include "cli/diff_report.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "export/corners.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

struct json_report {
    struct text text;
    size_t count;
    bool differs;
};

const char *diff_status_name(npyfs_diff_status status)
{
    static const char *const names[] = {
        [NPYFS_DIFF_SAME] = "same",           [NPYFS_DIFF_CLOSE] = "close",
        [NPYFS_DIFF_DIFFERENT] = "different", [NPYFS_DIFF_SHAPE] = "shape",
        [NPYFS_DIFF_ONLY_A] = "only_a",       [NPYFS_DIFF_ONLY_B] = "only_b",
    };
    return names[status];
}

void text_add_worst_index(struct text *text, const struct layout *layout,
                          const npyfs_difference *difference)
{
    struct layout in_c_order = *layout;
    in_c_order.fortran = false;
    text_add_position(text, &in_c_order, difference->worst_index);
}

/* JSON has no word for infinity, but its readers take a number that is too large for one. */
static void add_figure(struct text *text, const char *key, double value)
{
    text_add_format(text, ", \"%s\": ", key);
    if (isfinite(value))
        text_add_format(text, "%.*g", DBL_DECIMAL_DIG, value);
    else
        text_add_string(text, isnan(value) ? "null" : "1e999");
}

static int add_object(void *context, const char *name, npyfs_tensor *a, npyfs_tensor *b,
                      const npyfs_difference *difference)
{
    struct json_report *report = context;
    struct text *text = &report->text;
    report->differs |= difference_counts(difference);
    text_add_format(text, "%s\n  {\"name\": ", report->count++ > 0 ? "," : "");
    text_add_json_string(text, name);
    text_add_format(text,
                    ", \"status\": \"%s\", \"mismatched\": ", diff_status_name(difference->status));
    if (a && b && difference->status != NPYFS_DIFF_SHAPE)
        text_add_format(text, "%" PRIu64, difference->mismatched);
    else
        text_add_string(text, "null");
    add_figure(text, "max_abs", difference->max_abs);
    text_add_string(text, ", \"worst_index\": ");
    if (b && !isnan(difference->max_abs))
        text_add_worst_index(text, &b->layout, difference);
    else
        text_add_string(text, "null");
    add_figure(text, "rel_l2", difference->rel_l2);
    add_figure(text, "cosine", difference->cosine);
    text_add_string(text, "}");
    return 0;
}

int diff_print_json(const struct pairing *pairing, struct tolerance tolerance)
{
    struct json_report report = {0};
    text_add_string(&report.text, "{\"tensors\": [");
    int rc = diff_run(pairing, tolerance, progress_add, add_object, &report);
    text_add_string(&report.text, "\n]}\n");
    if (rc == 0)
        rc = print_text(&report.text);
    text_deinit(&report.text);
    return rc < 0 ? rc : report.differs;
}
