/* npyfs check */
#include "base/util.h"
#include "cli/arguments.h"
#include "cli/command.h"
#include "cli/progress.h"
#include "cli/selection.h"

#include <inttypes.h>
#include <stdlib.h>

#define PIECE_SIZE MIB

static const struct syntax syntax = {
    .reads_source = true,
    .operands = {"SOURCE"},
    .help =
        "Usage: npyfs check [OPTIONS] SOURCE\n"
        "\n"
        "Verifies the index or catalog of a checkpoint, an arena or a mount, and reads every\n"
        "tensor through, which also verifies checksums where the format has them. It says what\n"
        "is wrong and where, or nothing. It changes nothing, and a job may be running.\n"
        "\n" SOURCE_OPTIONS_HELP "\n"
        "Example:\n"
        "  npyfs check model.safetensors && echo sound\n",
};

static int report(void *path, const char *fault)
{
    complain("%s: %s", (const char *)path, fault);
    return 0;
}

static int read_through(npyfs_tensor *tensor, void *buffer)
{
    /* Nothing is stored of a tensor that a job offers. */
    uint64_t bytes = is_outline(tensor) ? 0 : tensor->layout.bytes;
    for (uint64_t offset = 0; offset < bytes; offset += PIECE_SIZE) {
        size_t size = min_u64(PIECE_SIZE, bytes - offset);
        int rc = npyfs_tensor_read(tensor, offset, buffer, size);
        if (rc < 0)
            return error_prefix(rc, "in bytes %" PRIu64 " to %" PRIu64, offset, offset + size);
        progress_add(size);
    }
    return 0;
}

/* Goes on after a bad tensor, to name them all. */
static int check_tensors(const struct selection *selection, const char *path, size_t *faults)
{
    void *buffer = malloc(PIECE_SIZE);
    if (!buffer)
        return error_no_memory();

    progress_start("checking", selection_work(selection));
    for (size_t i = 0; i < selection->count; i++) {
        npyfs_tensor *tensor = NULL;
        if (selection_load(selection, i, &tensor) < 0 || read_through(tensor, buffer) < 0) {
            complain("%s: %s: %s", path, selection->names[i], npyfs_last_error());
            ++*faults;
        }
        npyfs_tensor_release(tensor);
    }
    free(buffer);
    return 0;
}

int command_check(int argc, char **argv)
{
    struct arguments arguments;
    if (!arguments_parse(&arguments, &syntax, argc, argv))
        return arguments.status;

    char *path = arguments.operands[0];
    npyfs_provider *source = NULL;
    struct selection selection = {0};
    int rc = source_open(path, &source);
    if (rc == 0)
        rc = provider_check(source, report, path);
    size_t faults = rc > 0 ? (size_t)rc : 0;
    if (rc >= 0)
        rc = selection_init(&selection, source);
    if (rc == 0)
        rc = check_tensors(&selection, path, &faults);

    /* A tensor that was left out is one that nobody can read here. */
    faults += source_warning_count();
    if (rc == 0 && faults > 0)
        rc = error_set(EIO, "%s: found %zu fault%s", path, faults, faults == 1 ? "" : "s");
    int status = conclude(rc);
    selection_close(&selection);
    npyfs_provider_release(source);
    return status;
}
