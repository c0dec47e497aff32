/* Picks the command. Whatever names none is a mount. */
#include "base/util.h"
#include "cli/command.h"
#include "cli/mount/options.h"
#include "cli/nearest.h"
#include "cli/old_mount.h"
#include "cli/print.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int command_help(int argc, char **argv);

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"mount", command_mount, "Show every tensor as a .npy file; the word may be left out"},
    {"unmount", command_unmount, "Take a mount away"},
    {"run", command_run, "Run a PyTorch script, and offer its tensors while it trains"},
    {"ls", command_ls, "List tensors with their types, shapes and sizes"},
    {"show", command_show, "Give each tensor's range, mean and spread, and find NaN and Inf"},
    {"diff", command_diff, "Compare two sources by value, across types and formats"},
    {"cat", command_cat, "Print tensors or slices as text"},
    {"array", command_array, "Write NPY from a literal such as 2x2xf32=1,2,3,4"},
    {"import", command_import, "Copy tensors into an arena, in one commit"},
    {"export", command_export, "Write tensors as safetensors, npz, IRPA, NPY or a folder"},
    {"wait", command_wait, "Wait until a tensor changes"},
    {"status", command_status, "List what an overlay has changed"},
    {"check", command_check, "Verify a store or an arena"},
    {"salvage", command_salvage, "Copy what can be trusted of a damaged arena"},
    {"help", command_help, "Tell about a command"},
};

/* These always were commands. A script may have given any other name to a source or a folder. */
static const char *const first_commands[] = {"mount", "unmount", "ls",     "show",
                                             "array", "import",  "export", "check"};

static const struct command *command_named(const char *word)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(word, commands[i].name) == 0)
            return &commands[i];
    }
    return NULL;
}

static int print_overview(void)
{
    fputs("Usage: npyfs [mount] [OPTIONS] [[SCOPE=]SOURCE...] MOUNTPOINT\n"
          "       npyfs COMMAND [ARGUMENTS]\n"
          "\n"
          "Every tensor of a checkpoint or a shared-memory arena, as a .npy file. A SOURCE is\n"
          "safetensors, GGUF, IRPA, npz, PyTorch or NPY, a model folder, an arena or a mount.\n"
          "\n"
          "Commands:\n",
          stdout);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        printf("  %-9s %s\n", commands[i].name, commands[i].summary);
    fputs("\n"
          "Mount options:\n" MOUNT_OPTIONS_HELP "\n"
          "Examples:\n"
          "  npyfs mnt                           an empty arena, gone at unmount\n"
          "  npyfs --arena /dev/shm/job mnt      the arena that a job publishes into\n"
          "  npyfs model.safetensors mnt         a checkpoint, read-only\n"
          "  npyfs show model.gguf               statistics of each tensor, with no mount\n"
          "  npyfs diff base/ tuned/             what moved, and by how much\n"
          "  npyfs export ckpt.pt ckpt.safetensors\n"
          "\n"
          "'npyfs help COMMAND' and npyfs(1) tell more. -V prints the version.\n",
          stdout);
    return STATUS_DONE;
}

/* mount(8) runs a helper as `HELPER SOURCE DIR [-sfnv] [-o OPTIONS] [-t TYPE]`. */
static int mount_for_fstab(int argc, char **argv)
{
    char *words[6] = {"npyfs"};
    int count = 1;
    bool pretend = false;
    char *options = NULL;
    opterr = 0;
    for (int flag; (flag = getopt(argc, argv, "sfnvo:t:")) != -1;) {
        if (flag == '?')
            return complain_of_usage("mount", "the fstab helper does not take -%c", optopt);
        if (flag == 'o')
            options = optarg;
        pretend |= flag == 'f';
    }
    if (argc - optind != 2)
        return complain_of_usage("mount", "the fstab helper takes a source and a mount point");

    if (options) {
        words[count++] = "-o";
        words[count++] = options;
    }
    words[count++] = argv[optind];
    words[count++] = argv[optind + 1];
    optind = 0;
    return pretend ? STATUS_DONE : command_mount(count, words);
}

/* NULL if no command is near. */
static const char *nearest_command(const char *word)
{
    static const struct {
        const char *word, *command;
    } synonyms[] = {
        {"list", "ls"},      {"umount", "unmount"}, {"compare", "diff"},
        {"cmp", "diff"},     {"convert", "export"}, {"info", "show"},
        {"inspect", "show"}, {"stats", "show"},     {"verify", "check"},
    };
    for (size_t i = 0; i < COUNT_OF(synonyms); i++) {
        if (strcmp(word, synonyms[i].word) == 0)
            return synonyms[i].command;
    }
    struct nearest nearest = {.typed = word, .reach = strlen(word) > 4 ? 2 : 1};
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        nearest_consider(&nearest, commands[i].name);
    return nearest.best;
}

/* The command that `word` is a slip for, unless it could be meant for the mount; else NULL. */
static const char *command_meant_by(const char *word)
{
    struct stat status;
    if (word[0] == '-' || strpbrk(word, "=/.") || lstat(word, &status) == 0 || errno != ENOENT)
        return NULL;
    return nearest_command(word);
}

static int command_help(int argc, char **argv)
{
    if (argc > 2)
        return complain_of_usage(NULL, "help takes one command, but found '%s' too", argv[2]);
    if (argc < 2 || argv[1][0] == '-')
        return print_overview();
    const struct command *command = command_named(argv[1]);
    if (command)
        return command->run(2, (char *[]){argv[1], "--help", NULL});
    const char *meant = nearest_command(argv[1]);
    if (meant)
        return complain_of_usage(NULL, "'%s' is no command; did you mean '%s'?", argv[1], meant);
    return complain_of_usage(NULL, "'%s' is no command", argv[1]);
}

static bool would_hide_a_mount(int argc, char **argv)
{
    for (size_t i = 0; i < COUNT_OF(first_commands); i++) {
        if (strcmp(argv[1], first_commands[i]) == 0)
            return false;
    }
    return is_workable_mount(argc, argv);
}

static int dispatch(int argc, char **argv)
{
    if (argc > 0 && strncmp(basename(argv[0]), "mount.", strlen("mount.")) == 0)
        return mount_for_fstab(argc, argv);
    if (argc < 2)
        return complain_of_usage(NULL, "expected a command or a mount point");

    const char *word = argv[1];
    if (strcmp(word, "-h") == 0 || strcmp(word, "--help") == 0)
        return print_overview();
    if (strcmp(word, "-V") == 0 || strcmp(word, "--version") == 0) {
        printf("npyfs %s\n", npyfs_version());
        return STATUS_DONE;
    }
    const struct command *command = command_named(word);
    if (command && !would_hide_a_mount(argc, argv))
        return command->run(argc - 1, argv + 1);

    const char *meant = command_meant_by(word);
    if (meant)
        return complain_of_usage(NULL, "'%s' is no command or file; did you mean '%s'?", word,
                                 meant);
    return command_mount(argc, argv);
}

int main(int argc, char **argv)
{
    int status = dispatch(argc, argv);
    return status == STATUS_DONE ? conclude(print_finish()) : status;
}
