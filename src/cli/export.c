/* npyfs export */
#include "export/export.h"
#include "cli/arguments.h"
#include "cli/command.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "cli/selection.h"

#include <signal.h>
#include <string.h>

static const struct syntax syntax = {
    .flags = FLAG_RAW | FLAG_APPEND,
    .operands = {"SOURCE", "OUT"},
    .open_ended = true,
    .help =
        "Usage: npyfs export [--raw] [--append] SOURCE OUT [NAME...]\n"
        "\n"
        "Writes one commit of a checkpoint, an arena or a mount: every tensor, or those that the\n"
        "NAMEs select. A NAME may be a glob or a folder. OUT appears whole or not at all, in the\n"
        "format of its ending:\n"
        "\n"
        "  .safetensors, .irpa  stored types; one that the format lacks is widened or refused\n"
        "  .npz                 what numpy.savez writes\n"
        "  .npy, or - (stdout)  arrays one after another, in the order of the NAMEs\n"
        "  anything else        a folder with a .npy file for each tensor\n"
        "\n"
        "  --raw     Keep stored bits: widen nothing to float32\n"
        "  --append  Add to the arrays that a .npy file holds\n"
        "\n"
        "Examples:\n"
        "  npyfs export model.safetensors model.irpa\n"
        "  npyfs export model.safetensors biases.npz '*.bias'\n",
};

static int export(struct export_job *job, const char *out)
{
    uint64_t bytes = 0;
    int rc = export_check(job, &bytes);
    if (rc < 0)
        return rc;

    progress_start("exporting", bytes);
    /* A limit on file sizes is then an error like a full disk, and is tidied up after. */
    signal(SIGXFSZ, SIG_IGN);
    if (strcmp(out, "-") != 0)
        progress_catch_signals();
    rc = export_run(job, out);
    progress_deliver_signal();
    return rc;
}

int command_export(int argc, char **argv)
{
    struct arguments arguments;
    if (!arguments_parse(&arguments, &syntax, argc, argv))
        return arguments.status;

    const char *out = arguments.operands[1];
    struct export_job job = {
        .raw = arguments.flags & FLAG_RAW,
        .append = arguments.flags & FLAG_APPEND,
        .advance = progress_add,
    };
    if (export_format_of(out, &job.format) < 0 ||
        (strcmp(out, "-") == 0 && print_check_binary() < 0))
        return complain_of_usage(argv[0], "%s", npyfs_last_error());
    if (job.append && job.format != EXPORT_NPY)
        return complain_of_usage(argv[0], "--append needs a .npy file, but found '%s'", out);

    struct selection selection;
    int rc = selection_open(&selection, arguments.operands[0]);
    if (rc == 0)
        rc = selection_narrow(&selection, arguments.operands + 2, arguments.count - 2,
                              job.format == EXPORT_NPY);
    job.source = selection.source;
    job.names = selection.names;
    job.count = selection.count;
    int status = conclude(rc < 0 ? rc : export(&job, out));
    selection_close(&selection);
    return status;
}
