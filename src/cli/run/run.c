/* npyfs run: runs a command whose PyTorch processes are watched, with no change to them. */
#include "arena/arena.h"
#include "base/util.h"
#include "cli/arguments.h"
#include "cli/command.h"
#include "cli/mount/point.h"
#include "cli/run/child.h"
#include "cli/run/site.h"
#include "source/recipe.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* As in a shell. */
enum {
    STATUS_CANNOT_RUN = 126,
    STATUS_NOT_FOUND = 127
};

static const struct syntax syntax = {
    .options = {{.name = "arena", .value = "DIR"},
                {.name = "mount", .value = "DIR"},
                {.name = "on-nan", .value = "ACTION"}},
    .operands = {"COMMAND"},
    .open_ended = true,
    .runs_program = true,
    .help =
        "Usage: npyfs run [--arena DIR] [--mount DIR] [--on-nan ACTION] [--] COMMAND...\n"
        "\n"
        "Runs a command, and finds the PyTorch model and optimizer in its Python processes. Their\n"
        "tensors can be read and changed while it trains, and the first NaN is kept in a "
        "snapshot.\n"
        "\n"
        "  --arena DIR      The arena; by default a new one, which stays only if it has a "
        "snapshot\n"
        "  --mount DIR      Mount the arena there while the command runs\n"
        "  --on-nan ACTION  snapshot (the default); also pause, or raise an exception; or off\n"
        "\n"
        "Example:\n"
        "  npyfs run --mount mnt -- python train.py &\n"
        "  cat mnt/run/step.txt\n"
        "  echo 1e-5 > mnt/run/optimizer/param_groups/0/lr.txt\n",
};

struct run {
    struct signals signals;
    char *arena;
    bool arena_is_temporary;
    /* Set if this command made the mount. */
    char *mountpoint;
    char *site;
};

static int make_temporary_arena(struct run *run)
{
    const char *parent = access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp";
    struct text path = {0};
    text_add_format(&path, "%s/npyfs-run-XXXXXX", parent);
    int rc = text_finish(&path, &run->arena);
    if (rc < 0)
        return rc;
    if (!mkdtemp(run->arena))
        return error_from_errno("cannot make an arena in %s", parent);
    run->arena_is_temporary = true;
    complain("the arena is %s", run->arena);
    return 0;
}

/* Opening it here reports a bad folder at once, and not after the script's imports. */
static int prepare_arena(struct run *run, const char *given)
{
    int rc = given ? recipe_absolute(given, &run->arena) : make_temporary_arena(run);
    if (rc < 0)
        return rc;
    npyfs_options options = {.struct_size = sizeof options, .flags = NPYFS_OPEN_CREATE};
    npyfs_arena *arena = NULL;
    rc = npyfs_arena_open(run->arena, &options, &arena);
    npyfs_arena_close(arena);
    return rc;
}

static bool is_same_folder(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* The arena that is mounted on that folder already, for free(); else NULL. */
static char *mounted_arena(const char *folder)
{
    struct recipe *recipe = NULL;
    if (!folder || recipe_of_folder(folder, &recipe) < 0 || !recipe)
        return NULL;
    bool is_whole = recipe->arena && !recipe->snapshot && !(recipe->folder && *recipe->folder);
    char *arena = is_whole ? strdup(recipe->arena) : NULL;
    free(recipe);
    return arena;
}

/* Runs another command of this program in a child, since the mount leaves a daemon behind. */
static int run_own_command(const struct run *run, int (*command)(int, char **), char **words)
{
    pid_t child = fork();
    if (child < 0)
        return conclude(error_from_errno("cannot start npyfs %s", words[0]));
    if (child == 0) {
        int count = 0;
        while (words[count])
            count++;
        signals_restore(&run->signals);
        optind = 0;
        _exit(command(count, words));
    }
    int ending = 0;
    return waitpid(child, &ending, 0) == child && ending == 0 ? STATUS_DONE : STATUS_FAILED;
}

static int mount_arena(struct run *run, const char *folder)
{
    if (mkdir(folder, 0777) < 0 && errno != EEXIST)
        return conclude(error_from_errno("cannot make the mount point %s", folder));
    char *path;
    if (mount_point_resolve(folder, &path) < 0)
        return complain_of_error();
    char *words[] = {"mount", "--arena", run->arena, path, NULL};
    int status = run_own_command(run, command_mount, words);
    if (status == STATUS_DONE)
        run->mountpoint = path;
    else
        free(path);
    return status;
}

static int prepare(struct run *run, const struct arguments *arguments, const char *on_nan)
{
    const char *arena = arguments_value(arguments, "arena");
    const char *folder = arguments_value(arguments, "mount");
    char *shown = mounted_arena(folder);
    bool is_mounted = shown && (!arena || is_same_folder(arena, shown));
    int rc = prepare_arena(run, is_mounted ? shown : arena);
    free(shown);
    if (rc == 0)
        rc = site_create(&run->site);
    if (rc == 0)
        rc = site_announce(run->site, run->arena, on_nan);
    if (rc < 0)
        return complain_of_error();
    return folder && !is_mounted ? mount_arena(run, folder) : STATUS_DONE;
}

static int tell_of_snapshot(void *context, const char *name)
{
    struct run *run = context;
    complain("the arena stays for its snapshot %s/.snapshots/%s", run->arena, name);
    run->arena_is_temporary = false;
    return 0;
}

static void remove_temporary_arena(struct run *run)
{
    npyfs_arena *arena = NULL;
    int rc = arena_probe(run->arena) ? npyfs_arena_open(run->arena, NULL, &arena) : 0;
    if (arena)
        rc = npyfs_arena_snapshot_list(arena, tell_of_snapshot, run);
    npyfs_arena_close(arena);
    if (rc == 0 && run->arena_is_temporary)
        rc = arena_delete(run->arena);
    if (rc < 0)
        complain("the arena %s stays: %s", run->arena, npyfs_last_error());
}

static void clean_up(struct run *run)
{
    /* It is lazy because a shell may well be inside the mount. */
    char *words[] = {"unmount", "--lazy", run->mountpoint, NULL};
    if (run->mountpoint && mount_point_is_ours(run->mountpoint) &&
        run_own_command(run, command_unmount, words) == STATUS_DONE)
        mount_point_await(run->mountpoint);
    if (run->arena_is_temporary)
        remove_temporary_arena(run);
    site_remove(run->site);
}

/*
 * The cleaner is a process that waits until `*out_leash` is closed, so that it also does its work
 * when this process, or its whole group, is killed.
 */
static pid_t start_cleaner(struct run *run, int *out_leash)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    pid_t cleaner = fork();
    if (cleaner == 0) {
        char nothing;
        setsid();
        close(ends[1]);
        while (read(ends[0], &nothing, 1) > 0)
            continue;
        clean_up(run);
        _exit(0);
    }
    close(ends[0]);
    *out_leash = ends[1];
    return cleaner;
}

static _Noreturn void become_command(const struct run *run, pid_t parent, char **command)
{
    /* SIGKILL is the one signal that the parent cannot pass on. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(STATUS_CANNOT_RUN);
    signals_restore(&run->signals);
    execvp(command[0], command);
    int status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
    conclude(error_from_errno("cannot run %s", command[0]));
    site_mark_reported(run->site);
    _exit(status);
}

/* Returns the command's status as waitpid(2) gives it, after cleaning up. */
static int supervise(struct run *run, char **command)
{
    int leash = -1, ending = W_EXITCODE(STATUS_FAILED, 0);
    pid_t parent = getpid(), cleaner = start_cleaner(run, &leash);
    pid_t child = cleaner < 0 ? -1 : fork();
    if (child == 0)
        become_command(run, parent, command);
    if (child < 0)
        conclude(error_from_errno("cannot start %s", command[0]));
    else
        ending = child_await(child);

    if (child > 0 && !site_has_report(run->site))
        complain("found nothing to watch: no Python process of the command trained a model with a "
                 "torch.optim optimizer");
    if (leash >= 0)
        close(leash);
    int cleaned = -1;
    if (cleaner < 0 || waitpid(cleaner, &cleaned, 0) < 0 || cleaned != 0)
        clean_up(run);
    return ending;
}

static bool is_action(const char *word)
{
    static const char *const actions[] = {"snapshot", "pause", "raise", "off"};
    for (size_t i = 0; i < COUNT_OF(actions); i++)
        if (strcmp(word, actions[i]) == 0)
            return true;
    return false;
}

int command_run(int argc, char **argv)
{
    struct arguments arguments;
    if (!arguments_parse(&arguments, &syntax, argc, argv))
        return arguments.status;
    const char *on_nan = arguments_value(&arguments, "on-nan");
    if (on_nan && !is_action(on_nan))
        return complain_of_usage("run", "--on-nan is '%s'; expected snapshot, pause, raise or off",
                                 on_nan);

    struct run run = {0};
    signals_hold(&run.signals);
    int ending = W_EXITCODE(STATUS_FAILED, 0);
    if (prepare(&run, &arguments, on_nan ? on_nan : "snapshot") == STATUS_DONE)
        ending = supervise(&run, arguments.operands);
    else
        clean_up(&run);
    free(run.site);
    free(run.mountpoint);
    free(run.arena);
    return child_mirror(ending);
}
