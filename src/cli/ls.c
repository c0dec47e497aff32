/* npyfs ls */
#include "cli/arguments.h"
#include "cli/command.h"
#include "cli/grid.h"
#include "cli/print.h"
#include "cli/selection.h"
#include "export/description.h"
#include "export/json.h"

#include <inttypes.h>
#include <unistd.h>

static const struct syntax syntax = {
    .options = {{.name = "json"}},
    .reads_source = true,
    .operands = {"SOURCE"},
    .open_ended = true,
    .help = "Usage: npyfs ls [OPTIONS] SOURCE [NAME...]\n"
            "       npyfs ls [OPTIONS] FILE.npy...\n"
            "\n"
            "Lists the name, stored type, shape and size of each tensor of a checkpoint, an arena\n"
            "or a mount, and their totals. A NAME may be a glob, a folder, a dotted prefix or a\n"
            "slice. In a pipe, tabs split the columns and sizes are bytes.\n"
            "\n"
            "  --json               {\"tensors\": [{\"name\", \"dtype\", \"shape\", \"bytes\"}],\n"
            "                       \"metadata\": {}}\n" DEQUANTIZE_HELP "\n"
            "Examples:\n"
            "  npyfs ls model.safetensors\n"
            "  npyfs ls model.safetensors fc\n",
};

static int print_totals(size_t count, uint64_t items, uint64_t bytes, bool for_people)
{
    struct text totals = {0};
    text_add_counted(&totals, count, "tensor");
    text_add_string(&totals, ", ");
    text_add_counted(&totals, items, "value");
    text_add_string(&totals, ", ");
    if (for_people)
        text_add_string(&totals, size_describe(bytes).text);
    else
        text_add_format(&totals, "%" PRIu64 " bytes", bytes);

    int rc = print_line(STYLE_BOLD, &totals);
    text_deinit(&totals);
    return rc;
}

static int print_table(struct selection *selection)
{
    bool for_people = isatty(STDOUT_FILENO);
    struct grid grid = {.columns = "lllr", .tabbed = !for_people};
    if (for_people && selection->count > 0)
        grid_add_titles(&grid, (const char *[]){"name", "dtype", "shape", "size", NULL});
    if (for_people)
        selection_order_for_people(selection);

    uint64_t items = 0;
    uint64_t bytes = 0;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < selection->count; i++) {
        npyfs_tensor *tensor = NULL;
        rc = selection_load(selection, i, &tensor);
        if (rc < 0)
            break;
        const struct layout *layout = &tensor->layout;
        grid_add_tensor(&grid, STYLE_PLAIN, selection->names[i], layout);
        grid_add(&grid, STYLE_PLAIN,
                 for_people ? size_describe(layout->bytes).text : count_spell(layout->bytes).text);
        items = saturating_add(items, layout->items);
        bytes = saturating_add(bytes, layout->bytes);
        npyfs_tensor_release(tensor);
        rc = grid.rc;
    }
    rc = grid_finish(&grid, rc);
    return rc < 0 ? rc : print_totals(selection->count, items, bytes, for_people);
}

static int print_json(const struct selection *selection)
{
    struct text text = {0};
    text_add_string(&text, "{\"tensors\": [");
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < selection->count; i++) {
        npyfs_tensor *tensor = NULL;
        rc = selection_load(selection, i, &tensor);
        if (rc < 0)
            break;
        text_add_string(&text, i > 0 ? ",\n  {" : "\n  {");
        text_add_json_identity(&text, selection->names[i], &tensor->layout);
        text_add_string(&text, "}");
        npyfs_tensor_release(tensor);
        rc = print_text(&text);
    }
    text_add_string(&text, "\n], \"metadata\": ");
    json_t *metadata = NULL;
    if (rc == 0 && (rc = provider_metadata(selection->source, &metadata)) == 0)
        text_add_json(&text, metadata, JSON_ENSURE_ASCII);
    text_add_string(&text, "}\n");
    if (rc == 0)
        rc = print_text(&text);
    text_deinit(&text);
    return rc;
}

int command_ls(int argc, char **argv)
{
    struct arguments arguments;
    if (!arguments_parse(&arguments, &syntax, argc, argv))
        return arguments.status;

    struct selection selection;
    size_t paths = source_count_paths(arguments.operands, arguments.count);
    int rc = selection_open_paths(&selection, arguments.operands, paths);
    selection.layouts_only = true;
    if (rc == 0)
        rc = selection_narrow(&selection, arguments.operands + paths, arguments.count - paths,
                              false);
    if (rc == 0)
        rc = arguments_has(&arguments, "json") ? print_json(&selection) : print_table(&selection);
    int status = conclude(rc);
    selection_close(&selection);
    return status;
}
