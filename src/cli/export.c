/* npyfs export */
#include "export/export.h"
#include "base/amount.h"
#include "cli/arguments.h"
#include "cli/command.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "cli/renaming.h"
#include "cli/selection.h"
#include "compose/dequantize/provider.h"
#include "export/sink.h"
#include "provider/name.h"
#include "tensor/cast.h"
#include "view/view.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static const struct syntax syntax = {
    .options = {{.name = "raw"},
                {.name = "append"},
                {.name = "model"},
                {.name = "shard-size", .value = "N"},
                {.name = "dtype", .value = "TYPE"},
                {.name = "rename", .value = "REGEX=TEXT"}},
    .reads_source = true,
    .operands = {"SOURCE", "OUT"},
    .open_ended = true,
    .help =
        "Usage: npyfs export [OPTIONS] SOURCE OUT [NAME...]\n"
        "\n"
        "Writes one commit of a checkpoint, an arena or a mount: every tensor, or those that the\n"
        "NAMEs select. A NAME may be a glob, a folder or a slice. OUT appears whole or not at\n"
        "all, in the format of its ending:\n"
        "\n"
        "  .safetensors, .irpa     stored types; one that the format lacks is widened or refused\n"
        "  .gguf                   the same, with the keys of a SOURCE that is a GGUF\n"
        "  .npz                    what numpy.savez writes\n"
        "  .npy, or - (stdout)     arrays one after another, in the order of the NAMEs\n"
        "  .txt, .csv, .png, .bin  that view of one tensor\n"
        "  anything else           a folder with a .npy file for each tensor\n"
        "\n"
        "  --model              Write a Hugging Face folder, with the source's other files\n"
        "  --shard-size N       Split its weights into files of at most N bytes, such as 2G\n"
        "  --dtype TYPE         Round floats to that type, such as bfloat16\n"
        "  --rename REGEX=TEXT  Rename tensors on the way; may be repeated\n"
        "  --raw                Keep stored bits: widen nothing to float32\n"
        "  --append             Add to the arrays that a .npy file holds\n" SOURCE_OPTIONS_HELP "\n"
        "Examples:\n"
        "  npyfs export model.safetensors biases.npz '*.bias'\n"
        "  npyfs export --model --shard-size 2G --dtype bfloat16 model.safetensors small\n"
        "  npyfs export model.safetensors row.png 'fc.weight[2]'\n",
};

struct request {
    struct export_job job;
    struct renaming renaming;
    const char *out;
    /* Unless this is NULL, the output is that view of the job's one tensor. */
    const struct view_kind *view;
    enum npy_view form;
};

static void tell(void *context, const char *message)
{
    (void)context;
    complain("%s", message);
}

static int choose_format(struct request *request, const struct arguments *arguments)
{
    struct export_job *job = &request->job;
    if (arguments_has(arguments, "model")) {
        job->format = EXPORT_MODEL;
        return *request->out && strcmp(request->out, "-") != 0
                   ? 0
                   : error_set(EINVAL, "--model needs a folder, but found '%s'", request->out);
    }
    const char *dot = strrchr(path_leaf(request->out), '.');
    request->view = dot ? view_kind_named(dot + 1) : NULL;
    if (request->view && request->view != &view_npy && strcmp(dot, ".json") != 0) {
        /* The view gets the tensor in its stored type, and widens that as it does in a mount. */
        request->form = job->raw ? NPY_RAW : NPY_WIDE;
        job->format = EXPORT_NPY;
        job->raw = true;
        return 0;
    }
    request->view = NULL;
    int rc = export_format_of(request->out, &job->format);
    return rc == 0 && strcmp(request->out, "-") == 0 ? print_check_binary() : rc;
}

/* The floats of four and six bits have no Inf or NaN, so what overflowed would look like a value.
 */
static bool is_rounding_target(const struct dtype *dtype)
{
    uint8_t code[sizeof(double)];
    return cast_writes(dtype) && !dtype->big_endian && cast_value(NAN, dtype, code);
}

static int read_options(struct request *request, const struct arguments *arguments)
{
    struct export_job *job = &request->job;
    job->raw = arguments_has(arguments, "raw");
    job->append = arguments_has(arguments, "append");
    int rc = choose_format(request, arguments);
    if (rc < 0)
        return rc;
    if (job->append && (job->format != EXPORT_NPY || request->view))
        return error_set(EINVAL, "--append needs a .npy file, but found '%s'", request->out);

    const char *size = arguments_value(arguments, "shard-size");
    if (size && job->format != EXPORT_MODEL)
        return error_set(EINVAL, "--shard-size needs --model");
    if (size && !parse_amount(size, &job->shard_size))
        return error_set(EINVAL, "found --shard-size %s, expected a size such as 2G", size);

    const char *type = arguments_value(arguments, "dtype");
    if (type && (dtype_parse(type, &job->dtype) < 0 || !is_rounding_target(job->dtype)))
        return error_set(EINVAL,
                         "found --dtype %s, expected float16, bfloat16, float32, float64 or a "
                         "float8 type such as float8_e4m3fn",
                         type);
    return renaming_init(&request->renaming, arguments);
}

static int add_tensor(struct request *request, const struct selection *selection, size_t index)
{
    const char *name = selection->names[index];
    npyfs_tensor *tensor = NULL;
    char *title = NULL;
    int rc = selection_load(selection, index, &tensor);
    if (rc == 0)
        rc = renaming_apply(&request->renaming, name, &title);
    if (rc == 0)
        rc = export_add(&request->job, name, strcmp(title, name) ? title : name, &tensor->layout);
    free(title);
    npyfs_tensor_release(tensor);
    return rc;
}

static int add_to_sink(void *context, const void *bytes, size_t size)
{
    struct sink *sink = context;
    int rc = sink_add(sink, bytes, size);
    return rc < 0 ? rc : sink->advance(size);
}

static int write_view(void *context, struct sink *sink)
{
    const struct request *request = context;
    npyfs_tensor *tensor = NULL;
    struct view *view = NULL;
    int rc = export_load(&request->job, 0, &tensor);
    if (rc == 0)
        rc = view_of_tensor(request->view, tensor, request->job.items[0]->title, NULL,
                            request->form, &view);
    if (rc == 0)
        rc = view_copy(view, add_to_sink, sink);
    view_release(view);
    npyfs_tensor_release(tensor);
    return rc;
}

static void tell_overflows(const struct export_job *job)
{
    for (size_t i = 0; i < job->count; i++) {
        const struct export_item *item = job->items[i];
        if (item->overflows > 0)
            complain("%s: %s of its values lay outside the range of %s, and became Inf or NaN",
                     item->name, count_describe(item->overflows).text, job->dtype->name);
    }
}

static int export(struct request *request, const struct selection *selection)
{
    struct export_job *job = &request->job;
    if (request->view && selection->count != 1)
        return error_set(EINVAL, "a .%s file holds one tensor, but found %zu; name one after %s",
                         request->view->ending, selection->count, request->out);
    job->source = selection->source;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < selection->count; i++)
        rc = add_tensor(request, selection, i);
    if (rc < 0)
        return rc;

    progress_start("exporting", request->view ? 0 : job->bytes);
    /* A limit on file sizes is then an error like a full disk, and is tidied up after. */
    signal(SIGXFSZ, SIG_IGN);
    if (strcmp(request->out, "-") != 0)
        progress_catch_signals();
    rc = request->view ? export_file(request->out, job->advance, write_view, request)
                       : export_run(job, request->out);
    progress_deliver_signal();
    if (rc == 0)
        tell_overflows(job);
    return rc;
}

/* Codes that were rounded like weights would no longer be known for codes, by us or by a loader. */
static int refuse_codes(npyfs_provider *source)
{
    char *example = NULL;
    int rc = dequantize_find_example(source, &example);
    if (example)
        rc = error_set(EINVAL,
                       "--dtype would round the codes and scales of %s, and not its values; add "
                       "--dequantize, or name the tensors to round",
                       example);
    free(example);
    return rc;
}

static int run(struct request *request, const struct arguments *arguments)
{
    struct selection selection;
    int rc = selection_open(&selection, arguments->operands[0]);
    if (rc == 0 && request->job.dtype && arguments->count == 2)
        rc = refuse_codes(selection.source);
    if (rc == 0)
        rc = selection_narrow(&selection, arguments->operands + 2, arguments->count - 2,
                              request->job.format == EXPORT_NPY);
    int status = conclude(rc < 0 ? rc : export(request, &selection));
    selection_close(&selection);
    return status;
}

int command_export(int argc, char **argv)
{
    struct arguments arguments;
    if (!arguments_parse(&arguments, &syntax, argc, argv))
        return arguments.status;

    struct request request = {
        .job = {.advance = progress_add, .notice = tell},
        .out = arguments.operands[1],
    };
    int rc = read_options(&request, &arguments);
    int status = rc == 0         ? run(&request, &arguments)
                 : rc == -ENOMEM ? complain_of_error()
                                 : complain_of_usage(argv[0], "%s", npyfs_last_error());
    export_job_deinit(&request.job);
    dtype_release(request.job.dtype);
    renaming_deinit(&request.renaming);
    return status;
}
