/* npyfs salvage */
#include "arena/salvage.h"

#include "cli/arguments.h"
#include "cli/command.h"
#include "source/recipe.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const struct syntax syntax = {
    .operands = {"ARENA", "NEW"},
    .help =
        "Usage: npyfs salvage ARENA NEW\n"
        "\n"
        "Copies what can be trusted of a damaged arena, with its snapshots and metadata, into a\n"
        "new arena in the folder NEW, and names the rest. It never writes to ARENA, and no job\n"
        "may do so meanwhile. The exit status is 1 if anything was lost.\n"
        "\n"
        "Example:\n"
        "  npyfs array f32=1 | npyfs import job - x\n"
        "  npyfs salvage job rescued && npyfs ls rescued\n",
};

static void report(void *path, const char *message)
{
    complain("%s: %s", (const char *)path, message);
}

static int refuse_mount(const char *path)
{
    struct recipe *mount;
    int rc = recipe_of_folder(path, &mount);
    if (mount)
        rc = error_set(EINVAL, "%s is a mount, expected an arena's own folder", path);
    free(mount);
    return rc;
}

int command_salvage(int argc, char **argv)
{
    struct arguments arguments;
    if (!arguments_parse(&arguments, &syntax, argc, argv))
        return arguments.status;

    char *path = arguments.operands[0], *new_path = arguments.operands[1];
    struct salvage salvage = {.report = report, .context = path};
    int rc = refuse_mount(path);
    if (rc == 0)
        rc = arena_salvage(path, new_path, &salvage);
    if (rc < 0)
        return conclude(rc);
    printf("saved %" PRIu64 " tensor%s and %" PRIu64 " snapshot%s; %s\n", salvage.tensors,
           salvage.tensors == 1 ? "" : "s", salvage.snapshots, salvage.snapshots == 1 ? "" : "s",
           salvage.losses > 0 ? "the rest is lost" : "nothing was lost");
    if (fflush(stdout) != 0)
        return conclude(error_from_errno("cannot write to stdout"));
    return salvage.losses > 0 ? STATUS_FAILED : STATUS_DONE;
}
