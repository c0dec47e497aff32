/* The table of `npyfs diff`: a row for each tensor that differs, and then a summary. */
#include "base/grow.h"
#include "base/util.h"
#include "cli/diff_report.h"
#include "cli/grid.h"
#include "cli/print.h"
#include "cli/progress.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#define DIGITS 3
#define TABBED_DIGITS 6
#define BAR_COLUMNS 10
/* Mismatches are shown as a share, unless that is below 1% or the tensor is as small as this. */
#define MOST_COUNTED 100

/* A pair that differs. Its tensors are loaded again to print it, so that none is held meanwhile. */
struct finding {
    const struct pair *pair;
    npyfs_difference difference;
};

struct table_report {
    const struct pairing *pairing;
    struct finding *findings;
    size_t count, capacity;
    size_t seen_count;
    size_t status_counts[NPYFS_DIFF_ONLY_B + 1];
    /* The largest finite rel_l2 among the findings, and the largest gap of a pair that is close. */
    double longest_bar;
    double largest_close_gap;
    struct grid grid;
    struct text cell;
};

static int note_pair(void *context, const char *name, npyfs_tensor *a, npyfs_tensor *b,
                     const npyfs_difference *difference)
{
    (void)name;
    (void)a;
    (void)b;
    struct table_report *report = context;
    const struct pair *pair = &report->pairing->pairs[report->seen_count++];
    report->status_counts[difference->status]++;
    if (!difference_counts(difference)) {
        report->largest_close_gap = fmax(report->largest_close_gap, difference->max_abs);
        return 0;
    }
    if (isfinite(difference->rel_l2))
        report->longest_bar = fmax(report->longest_bar, difference->rel_l2);
    int rc = grow(&report->findings, &report->capacity, report->count + 1);
    if (rc == 0)
        report->findings[report->count++] = (struct finding){pair, *difference};
    return rc;
}

static void add_name(struct text *text, const struct pairing *pairing, const struct pair *pair)
{
    struct text name = {0};
    pair_add_name(pairing, pair, &name);
    text->failed |= name.failed;
    text_add_name(text, name.failed ? "" : name.data);
    text_deinit(&name);
}

static void add_figure_cell(struct table_report *report, double value)
{
    if (isnan(value))
        text_add_string(&report->cell, "-");
    else
        text_add_format(&report->cell, "%.*g", report->grid.tabbed ? TABBED_DIGITS : DIGITS, value);
    grid_add_text(&report->grid, isnan(value) ? STYLE_FAINT : STYLE_PLAIN, &report->cell);
}

static void add_cosine_cell(struct table_report *report, double cosine)
{
    if (isnan(cosine))
        text_add_string(&report->cell, "-");
    else
        text_add_format(&report->cell, "%.*f", report->grid.tabbed ? 9 : 6, cosine);
    grid_add_text(&report->grid, isnan(cosine) ? STYLE_FAINT : STYLE_PLAIN, &report->cell);
}

static void add_place_cell(struct table_report *report, const struct layout *layout,
                           const npyfs_difference *difference)
{
    if (difference->max_abs > 0)
        text_add_worst_index(&report->cell, layout, difference);
    else
        text_add_string(&report->cell, "-");
    grid_add_text(&report->grid, STYLE_FAINT, &report->cell);
}

static void add_mismatch_cell(struct table_report *report, uint64_t items,
                              const npyfs_difference *difference)
{
    struct text *cell = &report->cell;
    uint64_t count = difference->mismatched, nonfinite = difference->mismatched_nonfinite;
    double share = 100 * (double)count / (double)items;
    if (nonfinite > 0 && nonfinite < count)
        text_add_format(cell, "%s NaN/Inf in ", count_describe(nonfinite).text);
    if (count == items)
        text_add_string(cell, "all");
    else if (items <= MOST_COUNTED || share < 1)
        text_add_string(cell, count_describe(count).text);
    else
        text_add_format(cell, "%.1f%%", fmin(share, 99.9));
    if (nonfinite == count)
        text_add_string(cell, " NaN/Inf");
    grid_add_text(&report->grid, nonfinite > 0 ? STYLE_ALARM : STYLE_PLAIN, cell);
}

static const char *arrow(void)
{
    return terminal_has_unicode() ? " → " : " -> ";
}

static void add_measured_cells(struct table_report *report, const struct layout *a,
                               const struct layout *b, const npyfs_difference *difference)
{
    add_figure_cell(report, difference->rel_l2);
    if (difference->rel_l2 > 0)
        text_add_bar(&report->cell, fmin(difference->rel_l2 / report->longest_bar, 1), BAR_COLUMNS);
    grid_add_text(&report->grid, STYLE_TYPE, &report->cell);
    add_cosine_cell(report, difference->cosine);
    add_mismatch_cell(report, b->items, difference);
    add_figure_cell(report, difference->max_abs);
    add_place_cell(report, b, difference);
    if (a->dtype->id != b->dtype->id ||
        (a->dtype->id == DTYPE_OTHER && !dtype_equal(a->dtype, b->dtype)))
        text_add_format(&report->cell, "%s%s", dtype_label(a->dtype), arrow());
    text_add_string(&report->cell, dtype_label(b->dtype));
    grid_add_text(&report->grid, STYLE_TYPE, &report->cell);
}

static void add_row_for_people(struct table_report *report, npyfs_tensor *a, npyfs_tensor *b,
                               const npyfs_difference *difference)
{
    if (a && b && difference->status == NPYFS_DIFF_DIFFERENT) {
        add_measured_cells(report, &a->layout, &b->layout, difference);
        return;
    }
    if (a && b)
        text_add_format(&report->cell, "shapes differ: %s%s%s", layout_describe(&a->layout).text,
                        arrow(), layout_describe(&b->layout).text);
    else if (a || b)
        text_add_format(&report->cell, "only in %s: %s", a ? "A" : "B",
                        layout_describe(a ? &a->layout : &b->layout).text);
    grid_add_remark(&report->grid, STYLE_NOTICE, &report->cell);
}

static void add_tabbed_row(struct table_report *report, const struct layout *layout,
                           const npyfs_difference *difference)
{
    bool compared = difference->status == NPYFS_DIFF_DIFFERENT;
    grid_add(&report->grid, STYLE_PLAIN, diff_status_name(difference->status));
    grid_add(&report->grid, STYLE_PLAIN, compared ? count_spell(difference->mismatched).text : "-");
    add_figure_cell(report, difference->max_abs);
    add_place_cell(report, layout, difference);
    add_figure_cell(report, difference->rel_l2);
    add_cosine_cell(report, difference->cosine);
}

static int add_row(struct table_report *report, const struct finding *finding, bool worst)
{
    npyfs_tensor *tensors[SIDE_COUNT];
    int rc = pair_load(report->pairing, finding->pair, tensors);
    npyfs_tensor *a = tensors[SIDE_A], *b = tensors[SIDE_B];
    if (rc == 0) {
        add_name(&report->cell, report->pairing, finding->pair);
        grid_add_text(&report->grid, worst ? STYLE_BOLD : STYLE_PLAIN, &report->cell);
        if (report->grid.tabbed)
            add_tabbed_row(report, &(b ? b : a)->layout, &finding->difference);
        else
            add_row_for_people(report, a, b, &finding->difference);
    }
    npyfs_tensor_release(a);
    npyfs_tensor_release(b);
    return rc < 0 ? rc : report->grid.rc;
}

static int print_rows(struct table_report *report, const struct finding *worst)
{
    static const char *const tabbed[] = {"name",        "status", "mismatched", "max_abs",
                                         "worst_index", "rel_l2", "cosine",     NULL};
    static const char *const aligned[] = {"name",    "rel L2", "",      "cosine", "differing",
                                          "max abs", "at",     "dtype", NULL};
    bool for_people = isatty(STDOUT_FILENO);
    report->grid =
        (struct grid){.columns = for_people ? "lrLrrrLL" : "lllllll", .tabbed = !for_people};
    if (!for_people || worst)
        grid_add_titles(&report->grid, for_people ? aligned : tabbed);
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < report->count; i++)
        rc = add_row(report, &report->findings[i],
                     worst && report->count > 1 && &report->findings[i] == worst);
    rc = grid_finish(&report->grid, rc);
    return rc == 0 && for_people ? print_line(STYLE_PLAIN, NULL) : rc;
}

/* A NaN or an Inf against a number is the worst of all, and then any distance from all zeros. */
static double badness(const npyfs_difference *difference)
{
    if (difference->mismatched_nonfinite > 0)
        return INFINITY;
    if (isnan(difference->rel_l2))
        return difference->max_abs > 0 ? DBL_MAX : 0;
    return fmin(difference->rel_l2, DBL_MAX);
}

/* Among the pairs whose values were compared; NULL if there are none. */
static const struct finding *find_worst(const struct table_report *report)
{
    const struct finding *worst = NULL;
    for (size_t i = 0; i < report->count; i++) {
        const npyfs_difference *difference = &report->findings[i].difference;
        if (difference->status == NPYFS_DIFF_DIFFERENT &&
            (!worst || badness(difference) > badness(&worst->difference)))
            worst = &report->findings[i];
    }
    return worst;
}

/* Activations have a true order. Two implementations seldom have all their modules in common. */
static int precedence(const struct pair *pair)
{
    if (!pair_is_whole(pair))
        return 0;
    return pair->listed[SIDE_A]->computed || pair->listed[SIDE_B]->computed ? 2 : 1;
}

static const struct finding *find_first(const struct table_report *report)
{
    const struct finding *first = report->findings;
    for (size_t i = 1; i < report->count; i++) {
        if (precedence(report->findings[i].pair) > precedence(first->pair))
            first = &report->findings[i];
    }
    return first;
}

static void add_tallies(struct text *line, const struct table_report *report)
{
    static const struct {
        npyfs_diff_status status;
        const char *words;
    } kinds[] = {
        {NPYFS_DIFF_DIFFERENT, "in value"},
        {NPYFS_DIFF_SHAPE, "in shape"},
        {NPYFS_DIFF_ONLY_A, "only in A"},
        {NPYFS_DIFF_ONLY_B, "only in B"},
    };
    text_add_format(line, "%s of ", count_describe(report->count).text);
    text_add_counted(line, report->pairing->count, "tensor");
    text_add_string(line, report->count == 1 ? " differs" : " differ");
    const char *separator = ": ";
    for (size_t i = 0;
         report->status_counts[NPYFS_DIFF_DIFFERENT] < report->count && i < COUNT_OF(kinds); i++) {
        size_t count = report->status_counts[kinds[i].status];
        if (count > 0)
            text_add_format(line, "%s%s %s", separator, count_describe(count).text, kinds[i].words);
        separator = count > 0 ? ", " : separator;
    }
}

static int print_verdict(const struct table_report *report)
{
    struct text line = {0};
    size_t close = report->status_counts[NPYFS_DIFF_CLOSE];
    if (report->count > 0) {
        add_tallies(&line, report);
    } else {
        text_add_string(&line, "No difference in ");
        text_add_counted(&line, report->pairing->count, "tensor");
    }
    if (close > 0)
        text_add_format(&line, "; %s %s within the tolerance, off by %.*g at most",
                        count_describe(close).text, close == 1 ? "is" : "are", DIGITS,
                        report->largest_close_gap);
    int rc = print_line(report->count > 0 ? STYLE_ALARM : STYLE_GOOD, &line);
    text_deinit(&line);
    return rc;
}

static int print_mention(const struct table_report *report, const char *label,
                         const struct finding *finding)
{
    const npyfs_difference *difference = &finding->difference;
    struct text line = {0};
    text_add_styled(&line, STYLE_FAINT, label);
    add_name(&line, report->pairing, finding->pair);
    if (difference->mismatched_nonfinite > 0)
        text_add_format(&line, ", %s NaN or Inf on one side",
                        count_describe(difference->mismatched_nonfinite).text);
    else if (!isnan(difference->rel_l2))
        text_add_format(&line, ", rel L2 %.*g", DIGITS, difference->rel_l2);
    if (difference->max_abs > 0)
        text_add_format(&line, ", max abs %.*g", DIGITS, difference->max_abs);
    int rc = print_line(STYLE_PLAIN, &line);
    text_deinit(&line);
    return rc;
}

int diff_print_table(const struct pairing *pairing, struct tolerance tolerance)
{
    struct table_report report = {.pairing = pairing};
    int rc = diff_run(pairing, tolerance, progress_add, note_pair, &report);
    const struct finding *worst = find_worst(&report);
    if (rc == 0 && report.count > 0)
        rc = print_rows(&report, worst);
    if (rc == 0)
        rc = print_verdict(&report);
    if (rc == 0 && report.count > 0)
        rc = print_mention(&report, "first: ", find_first(&report));
    if (rc == 0 && worst)
        rc = print_mention(&report, "worst: ", worst);
    free(report.findings);
    text_deinit(&report.cell);
    return rc < 0 ? rc : report.count > 0;
}
