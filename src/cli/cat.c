/* npyfs cat */
#include "base/file.h"
#include "cli/arguments.h"
#include "cli/command.h"
#include "cli/selection.h"
#include "view/view.h"

#include <unistd.h>

static const struct syntax syntax = {
    .reads_source = true,
    .operands = {"SOURCE"},
    .open_ended = true,
    .help = "Usage: npyfs cat [OPTIONS] SOURCE NAME...\n"
            "\n"
            "Prints tensors as text, with a line for each row of the last axis, in digits that\n"
            "read back exactly. A NAME may be a slice such as 'w[42]', a glob or a folder. It may\n"
            "be left out where SOURCE holds one tensor.\n"
            "\n"
            "Options:\n" SOURCE_OPTIONS_HELP "\n"
            "Examples:\n"
            "  npyfs cat model.gguf 'token_embd.weight[42]'\n"
            "  npyfs cat /dev/shm/job run/step\n",
};

static int write_out(void *context, const void *bytes, size_t size)
{
    (void)context;
    return file_write(STDOUT_FILENO, bytes, size);
}

static int print_tensor(const struct selection *selection, size_t index)
{
    const char *name = selection->names[index];
    npyfs_tensor *tensor = NULL;
    struct view *view = NULL;
    int rc = selection_load(selection, index, &tensor);
    if (rc == 0)
        rc = view_of_tensor(&view_txt, tensor, name, NULL, NPY_WIDE, &view);
    if (rc == 0)
        rc = view_copy(view, write_out, NULL);
    view_release(view);
    npyfs_tensor_release(tensor);
    return rc < 0 ? error_prefix(rc, "cannot print %s", name) : 0;
}

int command_cat(int argc, char **argv)
{
    struct arguments arguments;
    if (!arguments_parse(&arguments, &syntax, argc, argv))
        return arguments.status;

    struct selection selection;
    int rc = selection_open(&selection, arguments.operands[0]);
    if (rc == 0 && arguments.count == 1 && selection.count != 1) {
        selection_close(&selection);
        return complain_of_usage("cat", "NAME is missing");
    }
    selection.slices_first = true;
    if (rc == 0)
        rc = selection_narrow(&selection, arguments.operands + 1, arguments.count - 1, true);
    for (size_t i = 0; rc == 0 && i < selection.count; i++)
        rc = print_tensor(&selection, i);
    int status = conclude(rc);
    selection_close(&selection);
    return status;
}
