/* npyfs show */
#include "cli/arguments.h"
#include "cli/command.h"
#include "cli/first_nan.h"
#include "cli/portrait.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "cli/ranking.h"
#include "cli/selection.h"
#include "export/description.h"

#include <stdlib.h>
#include <unistd.h>

#define TABLE_DIGITS 4

static const struct syntax syntax = {
    .options = {{.name = "json"}, {.name = "sort", .value = "FIGURE"}, {.name = "fail-on-nan"}},
    .reads_source = true,
    .operands = {"SOURCE"},
    .open_ended = true,
    .help = "Usage: npyfs show [OPTIONS] SOURCE [NAME...]\n"
            "       npyfs show [OPTIONS] FILE.npy...\n"
            "\n"
            "Counts the NaN and Inf in each tensor, and gives the min, max, mean and standard\n"
            "deviation of its other values. One tensor alone also gets its corner values and a\n"
            "histogram. A NAME may be a glob, a folder, a dotted prefix or a slice. All figures\n"
            "are of one commit.\n"
            "\n"
            "  --sort FIGURE        Sort by a column: the least min, or the greatest max, mean,\n"
            "                       std, nan, inf or shape first; or by name or dtype\n"
            "  --fail-on-nan        Exit with 1 if any value is NaN or Inf\n"
            "  --json               {\"tensors\": [{\"name\", \"dtype\", \"shape\", \"bytes\",\n"
            "                       \"min\", \"max\", \"mean\", \"std\", \"nan\", "
            "\"inf\"}]}\n" SOURCE_OPTIONS_HELP "\n"
            "Examples:\n"
            "  npyfs show --sort std model.safetensors\n"
            "  npyfs show model.safetensors '*.bias'\n"
            "  npyfs show model.safetensors 'fc.weight[0]'\n",
};

struct report {
    const struct selection *selection;
    /* With --sort, every tensor is read before any is printed. */
    struct row *sorted;
    /* The table, or the JSON that is not printed yet. */
    struct grid grid;
    struct text text;
    size_t reported_count;
    size_t bad_count;
    /* Of the tensors with a NaN or an Inf, the earliest that was computed; else any. */
    size_t notable_bad;
};

typedef int report_fn(struct report *report, const char *name, npyfs_tensor *tensor,
                      const struct summary *summary);

/* Loads a tensor, and makes its summary unless that is NULL. */
static int read_tensor(const struct selection *selection, size_t index, npyfs_tensor **out_tensor,
                       struct summary *summary)
{
    int rc = selection_load(selection, index, out_tensor);
    if (rc == 0 && summary)
        rc = summary_make(*out_tensor, progress_add, summary);
    return rc < 0 ? error_prefix(rc, "cannot read %s", selection->names[index]) : 0;
}

static int sort_rows(struct report *report, enum column column)
{
    const struct selection *selection = report->selection;
    report->sorted = calloc(selection->count + 1, sizeof *report->sorted);
    int rc = report->sorted ? 0 : error_no_memory();
    for (size_t i = 0; rc == 0 && i < selection->count; i++) {
        struct row *row = &report->sorted[i];
        *row = (struct row){.index = i, .name = selection->names[i]};
        npyfs_tensor *tensor = NULL;
        rc = read_tensor(selection, i, &tensor, &row->summary);
        if (rc == 0) {
            row->dtype = dtype_retain(tensor->layout.dtype);
            row->items = tensor->layout.items;
        }
        npyfs_tensor_release(tensor);
    }
    if (rc == 0)
        rows_sort(report->sorted, selection->count, column);
    return rc;
}

static void note_bad(struct report *report, size_t index)
{
    const struct listed *bad = selection_listed(report->selection, index);
    const struct listed *known = selection_listed(report->selection, report->notable_bad);
    if (report->bad_count++ == 0 ||
        (bad->computed && (!known->computed || bad->index < known->index)))
        report->notable_bad = index;
}

static int report_each(struct report *report, report_fn *add)
{
    const struct selection *selection = report->selection;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < selection->count; i++) {
        struct row row = report->sorted ? report->sorted[i] : (struct row){.index = i};
        npyfs_tensor *tensor = NULL;
        rc = read_tensor(selection, row.index, &tensor, report->sorted ? NULL : &row.summary);
        if (rc == 0 && summary_is_bad(&row.summary))
            note_bad(report, row.index);
        if (rc == 0)
            rc = add(report, selection->names[row.index], tensor, &row.summary);
        npyfs_tensor_release(tensor);
    }
    return rc;
}

static int add_portrait(struct report *report, const char *name, npyfs_tensor *tensor,
                        const struct summary *summary)
{
    (void)report;
    return portrait_print(name, tensor, summary);
}

static int add_row(struct report *report, const char *name, npyfs_tensor *tensor,
                   const struct summary *summary)
{
    grid_add_tensor(&report->grid, summary_is_bad(summary) ? STYLE_ALARM : STYLE_PLAIN, name,
                    &tensor->layout);
    summary_add_cells(summary, TABLE_DIGITS, &report->grid);
    /* A reader that has left should end the work, which can be long. */
    return report->grid.rc == 0 && report->grid.tabbed ? print_flush() : report->grid.rc;
}

/* Where the job has named the culprit itself, the verdict does not name a rival. */
static int print_verdict(const struct report *report, bool culprit_is_known)
{
    const struct selection *selection = report->selection;
    struct text verdict = {0};
    /* All that was selected may have been left out, and that is no all-clear. */
    if (selection->count == 0)
        text_add_string(&verdict, "Found ");
    else if (report->bad_count == 0)
        text_add_string(&verdict, "No NaN or Inf in ");
    else
        text_add_format(&verdict, "NaN or Inf in %s of ", count_describe(report->bad_count).text);
    text_add_counted(&verdict, selection->count, "tensor");
    if (report->bad_count > 0 && !culprit_is_known) {
        bool computed = selection_listed(selection, report->notable_bad)->computed;
        text_add_string(&verdict, report->bad_count == 1 ? ": "
                                  : computed             ? ", first in "
                                                         : ", such as ");
        text_add_name(&verdict, selection->names[report->notable_bad]);
    }
    enum style clear = selection->count > 0 ? STYLE_GOOD : STYLE_NOTICE;
    int rc = print_line(report->bad_count > 0 ? STYLE_ALARM : clear, &verdict);
    text_deinit(&verdict);
    return rc;
}

static int print_table(struct report *report)
{
    report->grid = (struct grid){.columns = "lLLrrrrrr", .tabbed = !isatty(STDOUT_FILENO)};
    grid_add_titles(&report->grid, column_titles);
    int rc = report_each(report, add_row);
    rc = grid_finish(&report->grid, rc);
    return rc < 0 ? rc : print_verdict(report, report->text.size > 0);
}

static int print_for_people(struct report *report)
{
    int rc = text_add_first_nan(&report->text, report->selection->source);
    if (rc == 0)
        rc =
            report->selection->count == 1 ? report_each(report, add_portrait) : print_table(report);
    return rc < 0 ? rc : print_text(&report->text);
}

static int add_json(struct report *report, const char *name, npyfs_tensor *tensor,
                    const struct summary *summary)
{
    struct text *text = &report->text;
    text_add_string(text, report->reported_count++ > 0 ? ",\n  " : "\n  ");
    int rc =
        text_add_summary(text, name, tensor, summary, report->selection->count == 1, progress_add);
    return rc < 0 ? rc : print_text(text);
}

static int print_json(struct report *report)
{
    text_add_string(&report->text, "{\"tensors\": [");
    int rc = report_each(report, add_json);
    text_add_string(&report->text, "\n]}\n");
    return rc < 0 ? rc : print_text(&report->text);
}

/* Returns 1 if a value was NaN or Inf. `column` is NULL for no sorting. */
static int show(const struct selection *selection, bool json, const enum column *column)
{
    if (!print_is_piped()) {
        uint64_t bytes = selection_work(selection);
        progress_start("reading", selection->count == 1 ? saturating_add(bytes, bytes) : bytes);
    }

    struct report report = {.selection = selection};
    int rc = column ? sort_rows(&report, *column) : 0;
    if (rc == 0)
        rc = json ? print_json(&report) : print_for_people(&report);
    if (rc == 0)
        rc = print_flush();
    for (size_t i = 0; report.sorted && report.sorted[i].dtype; i++)
        dtype_release(report.sorted[i].dtype);
    free(report.sorted);
    text_deinit(&report.text);
    return rc < 0 ? rc : report.bad_count > 0;
}

int command_show(int argc, char **argv)
{
    struct arguments arguments;
    if (!arguments_parse(&arguments, &syntax, argc, argv))
        return arguments.status;
    const char *figure = arguments_value(&arguments, "sort");
    enum column column = COLUMN_NAME;
    if (figure && column_parse(figure, &column) < 0)
        return complain_of_usage(argv[0], "%s", npyfs_last_error());

    bool json = arguments_has(&arguments, "json");
    size_t paths = source_count_paths(arguments.operands, arguments.count);
    struct selection selection;
    int rc = selection_open_paths(&selection, arguments.operands, paths);
    if (rc == 0)
        rc = selection_narrow(&selection, arguments.operands + paths, arguments.count - paths,
                              false);
    if (rc == 0 && !json)
        selection_order_for_people(&selection);
    if (rc == 0)
        rc = show(&selection, json, figure ? &column : NULL);
    int status = rc > 0 && arguments_has(&arguments, "fail-on-nan") ? STATUS_FAILED : conclude(rc);
    selection_close(&selection);
    return status;
}
