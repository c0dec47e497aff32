#include "cli/portrait.h"

#include "base/util.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "export/corners.h"
#include "stats/histogram.h"

#include <float.h>
#include <inttypes.h>
#include <string.h>

#define BAR_COLUMNS 36
#define DIGITS 6

static const char *ellipsis(void)
{
    return terminal_has_unicode() ? "…" : "...";
}

/* Takes NULL for the row of column numbers. */
static int add_corner_row(struct grid *grid, npyfs_tensor *tensor, const uint64_t *row,
                          const struct ends *columns)
{
    bool numeric = value_kind_of(tensor->layout.dtype) != VALUE_OTHER;
    struct text cell = {0};
    if (row && tensor->layout.rank > 1)
        text_add_row_position(&cell, &tensor->layout, *row, ", :");
    grid_add_text(grid, STYLE_FAINT, &cell);

    int rc = 0;
    for (size_t i = 0; rc == 0 && i < columns->count; i++) {
        if (columns->gap && i == columns->count / 2)
            grid_add(grid, STYLE_FAINT, ellipsis());
        if (row)
            rc = text_add_corner(&cell, tensor, *row, columns->indices[i], false);
        else
            text_add_format(&cell, "%" PRIu64, columns->indices[i]);
        bool bad = numeric && cell.data && (strstr(cell.data, "nan") || strstr(cell.data, "inf"));
        grid_add_text(grid, !row ? STYLE_FAINT : bad ? STYLE_ALARM : STYLE_PLAIN, &cell);
    }
    text_deinit(&cell);
    return rc;
}

static int add_corner_rows(struct grid *grid, npyfs_tensor *tensor, const struct ends *columns)
{
    const struct layout *layout = &tensor->layout;
    struct ends rows = corner_rows(layout);
    int rc = layout->rank > 0 ? add_corner_row(grid, tensor, NULL, columns) : 0;
    for (size_t i = 0; rc == 0 && i < rows.count; i++) {
        for (size_t cell = 0; rows.gap && i == CORNER_EDGE && grid->columns[cell]; cell++)
            grid_add(grid, STYLE_FAINT, cell == 0 ? ellipsis() : "");
        rc = add_corner_row(grid, tensor, &rows.indices[i], columns);
    }
    return rc;
}

/* With as many columns as the terminal has room for. */
static int print_corners(npyfs_tensor *tensor)
{
    for (size_t edge = CORNER_EDGE;; edge--) {
        struct ends columns = corner_columns(&tensor->layout, edge);
        char letters[] = "lrrrrrrr";
        letters[1 + columns.count + columns.gap] = '\0';
        struct grid grid = {.columns = letters};
        int rc = add_corner_rows(&grid, tensor, &columns);
        if (rc < 0 || edge == 1 || grid_fits(&grid))
            return grid_finish(&grid, rc < 0 ? rc : print_line(STYLE_PLAIN, NULL));
        text_deinit(&grid.cells);
    }
}

/* Enough to tell the edges apart, however narrow the range. */
static int digits_for(const struct histogram *histogram)
{
    double low = histogram->edges[0], high = histogram->edges[histogram->bin_count];
    double size = high > -low ? high : -low;
    int digits = 4;
    for (double span = (high - low) * 10; span > 0 && span < size && digits < DBL_DECIMAL_DIG;
         span *= 10)
        digits++;
    return digits;
}

static int print_histogram(const struct histogram *histogram, enum value_kind kind)
{
    uint64_t tallest = 0;
    for (size_t i = 0; i < histogram->bin_count; i++)
        tallest = max_u64(tallest, histogram->counts[i]);

    struct grid grid = {.columns = histogram->discrete ? "rrL" : "rlrrL"};
    struct text cell = {0};
    int digits = digits_for(histogram);
    for (size_t i = 0; i < histogram->bin_count; i++) {
        text_add_number(&cell, kind, histogram->edges[i], digits);
        grid_add_text(&grid, STYLE_PLAIN, &cell);
        if (!histogram->discrete) {
            grid_add(&grid, STYLE_FAINT, "to");
            text_add_number(&cell, kind, histogram->edges[i + 1] - (kind == VALUE_INTEGER), digits);
            grid_add_text(&grid, STYLE_PLAIN, &cell);
        }
        uint64_t count = histogram->counts[i];
        grid_add(&grid, count > 0 ? STYLE_PLAIN : STYLE_FAINT, count_describe(count).text);
        /* A bin that is not empty always shows: outliers are what people look for. */
        if (count > 0)
            text_add_bar(&cell, (double)count / (double)tallest, BAR_COLUMNS);
        grid_add_text(&grid, STYLE_TYPE, &cell);
    }
    text_deinit(&cell);
    return grid_finish(&grid, print_line(STYLE_PLAIN, NULL));
}

static int print_title(const char *name, const struct layout *layout)
{
    struct grid grid = {.columns = "llll"};
    grid_add_tensor(&grid, STYLE_BOLD, name, layout);
    struct text sizes = {0};
    text_add_counted(&sizes, layout->items, "value");
    text_add_format(&sizes, ", %s%s", size_describe(layout->bytes).text,
                    layout->fortran ? ", Fortran order" : "");
    grid_add_text(&grid, STYLE_FAINT, &sizes);
    text_deinit(&sizes);
    return grid_finish(&grid, 0);
}

static void add_remark(struct text *text, const struct layout *layout,
                       const struct summary *summary)
{
    if (summary_is_bad(summary)) {
        uint64_t bad = summary->nan_count + summary->inf_count;
        text_add_format(text, "%.3g%% are NaN or Inf, the first at ",
                        100 * (double)bad / (double)layout->items);
        text_add_position(text, layout, summary->first_bad);
        text_add_string(text,
                        summary->finite_count > 0 ? "; the figures leave them out.\n" : ".\n");
    }
    if (summary->kind == VALUE_COMPLEX && summary->finite_count > 0)
        text_add_string(text, "The figures are those of the magnitudes.\n");
}

void summary_add_cells(const struct summary *summary, int digits, struct grid *grid)
{
    const long double figures[] = {summary->min, summary->max, summary->mean, summary->std};
    struct text cell = {0};
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        if (summary->finite_count > 0)
            text_add_number(&cell, i < 2 ? summary->kind : VALUE_REAL, figures[i], digits);
        else
            text_add_string(&cell, "-");
        grid_add_text(grid, summary->finite_count > 0 ? STYLE_PLAIN : STYLE_FAINT, &cell);
    }
    text_deinit(&cell);

    const uint64_t counts[] = {summary->nan_count, summary->inf_count};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        struct number_text count =
            grid->tabbed ? count_spell(counts[i]) : count_describe(counts[i]);
        grid_add(grid, counts[i] > 0 ? STYLE_ALARM : STYLE_FAINT,
                 summary->kind == VALUE_OTHER ? "-" : count.text);
    }
}

static int print_figures(const struct layout *layout, const struct summary *summary)
{
    struct grid grid = {.columns = "rrrrrr"};
    grid_add_titles(&grid, (const char *[]){"min", "max", "mean", "std", "NaN", "Inf", NULL});
    summary_add_cells(summary, DIGITS, &grid);
    int rc = grid_finish(&grid, print_line(STYLE_PLAIN, NULL));

    struct text remark = {0};
    add_remark(&remark, layout, summary);
    if (rc == 0)
        rc = print_text(&remark);
    text_deinit(&remark);
    return rc;
}

int portrait_print(const char *name, npyfs_tensor *tensor, const struct summary *summary)
{
    struct histogram histogram;
    int rc = histogram_make(tensor, summary, progress_add, &histogram);
    if (rc == 0)
        rc = print_title(name, &tensor->layout);
    if (rc == 0 && summary->kind != VALUE_OTHER && tensor->layout.items > 1)
        rc = print_figures(&tensor->layout, summary);
    if (rc == 0 && has_corners(&tensor->layout))
        rc = print_corners(tensor);
    if (rc == 0 && histogram.bin_count > 1)
        rc = print_histogram(&histogram, summary->kind);
    return rc;
}
