/* npyfs show */
#include "cli/arguments.h"
#include "cli/command.h"
#include "cli/grid.h"
#include "cli/portrait.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "cli/selection.h"
#include "export/description.h"

#include <unistd.h>

#define TABLE_DIGITS 4

static const struct syntax syntax = {
    .options = {{.name = "json"}},
    .reads_source = true,
    .operands = {"SOURCE"},
    .open_ended = true,
    .help = "Usage: npyfs show [--json] SOURCE [NAME...]\n"
            "\n"
            "Counts the NaN and Inf in each tensor, and gives the min, max, mean and standard\n"
            "deviation of its other values. One tensor alone also gets its corner values and a\n"
            "histogram. A NAME may be a glob or a folder. All figures are of one commit.\n"
            "\n"
            "  --json  {\"tensors\": [{\"name\", \"dtype\", \"shape\", \"bytes\",\n"
            "                       \"min\", \"max\", \"mean\", \"std\", \"nan\", \"inf\"}]}\n"
            "\n"
            "Examples:\n"
            "  npyfs show model.safetensors\n"
            "  npyfs show model.safetensors '*.bias'\n",
};

struct report {
    const struct selection *selection;
    /* The table, or the JSON that is not printed yet. */
    struct grid grid;
    struct text text;
    size_t bad_count;
    const char *first_bad;
};

typedef int report_fn(struct report *report, size_t index, npyfs_tensor *tensor,
                      const struct summary *summary);

static int report_each(struct report *report, report_fn *add)
{
    const struct selection *selection = report->selection;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < selection->count; i++) {
        npyfs_tensor *tensor = NULL;
        struct summary summary = {0};
        rc = selection_load(selection, i, &tensor);
        if (rc == 0)
            rc = summary_make(tensor, progress_add, &summary);
        if (rc < 0)
            rc = error_prefix(rc, "cannot read %s", selection->names[i]);
        else
            rc = add(report, i, tensor, &summary);
        npyfs_tensor_release(tensor);
    }
    return rc;
}

static int add_portrait(struct report *report, size_t index, npyfs_tensor *tensor,
                        const struct summary *summary)
{
    return portrait_print(report->selection->names[index], tensor, summary);
}

static int add_row(struct report *report, size_t index, npyfs_tensor *tensor,
                   const struct summary *summary)
{
    const char *name = report->selection->names[index];
    bool bad = summary_is_bad(summary);
    if (bad && report->bad_count++ == 0)
        report->first_bad = name;
    grid_add_tensor(&report->grid, bad ? STYLE_ALARM : STYLE_PLAIN, name, &tensor->layout);
    summary_add_cells(summary, TABLE_DIGITS, &report->grid);
    /* A reader that has left should end the work, which can be long. */
    return report->grid.rc == 0 && report->grid.tabbed ? print_flush() : report->grid.rc;
}

static int print_verdict(struct report *report)
{
    struct text verdict = {0};
    if (report->bad_count == 0)
        text_add_string(&verdict, "No NaN or Inf in ");
    else
        text_add_format(&verdict, "NaN or Inf in %s of ", count_describe(report->bad_count).text);
    text_add_counted(&verdict, report->selection->count, "tensor");
    if (report->bad_count > 0) {
        text_add_string(&verdict, report->bad_count > 1 ? ", first in " : ": ");
        text_add_name(&verdict, report->first_bad);
    }
    int rc = print_line(report->bad_count > 0 ? STYLE_ALARM : STYLE_GOOD, &verdict);
    text_deinit(&verdict);
    return rc;
}

static int print_table(struct report *report)
{
    report->grid = (struct grid){.columns = "lLLrrrrrr", .tabbed = !isatty(STDOUT_FILENO)};
    grid_add_titles(&report->grid, (const char *[]){"name", "dtype", "shape", "min", "max", "mean",
                                                    "std", "NaN", "Inf", NULL});
    int rc = report_each(report, add_row);
    rc = grid_finish(&report->grid, rc);
    return rc < 0 ? rc : print_verdict(report);
}

static int add_json(struct report *report, size_t index, npyfs_tensor *tensor,
                    const struct summary *summary)
{
    struct text *text = &report->text;
    text_add_string(text, index > 0 ? ",\n  " : "\n  ");
    const struct selection *selection = report->selection;
    int rc = text_add_summary(text, selection->names[index], tensor, summary, selection->count == 1,
                              progress_add);
    return rc < 0 ? rc : print_text(text);
}

static int print_json(struct report *report)
{
    text_add_string(&report->text, "{\"tensors\": [");
    int rc = report_each(report, add_json);
    text_add_string(&report->text, "\n]}\n");
    if (rc == 0)
        rc = print_text(&report->text);
    text_deinit(&report->text);
    return rc;
}

static int show(const struct selection *selection, bool json)
{
    /* Behind a pipe, another program has the terminal. */
    struct stat status;
    if (fstat(STDOUT_FILENO, &status) == 0 && !S_ISFIFO(status.st_mode)) {
        uint64_t bytes = selection_work(selection);
        progress_start("reading", selection->count == 1 ? saturating_add(bytes, bytes) : bytes);
    }

    struct report report = {.selection = selection};
    if (json)
        return print_json(&report);
    return selection->count == 1 ? report_each(&report, add_portrait) : print_table(&report);
}

int command_show(int argc, char **argv)
{
    struct arguments arguments;
    if (!arguments_parse(&arguments, &syntax, argc, argv))
        return arguments.status;

    bool json = arguments_has(&arguments, "json");
    struct selection selection;
    int rc = selection_open(&selection, arguments.operands[0]);
    if (rc == 0)
        rc = selection_narrow(&selection, arguments.operands + 1, arguments.count - 1, false);
    if (rc == 0 && !json)
        selection_order_for_people(&selection);
    int status = conclude(rc < 0 ? rc : show(&selection, json));
    selection_close(&selection);
    return status;
}
