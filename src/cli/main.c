/* Picks the command. Whatever names none is a mount. */
#include "base/util.h"
#include "cli/command.h"
#include "cli/mount/options.h"
#include "cli/nearest.h"
#include "cli/print.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"mount", command_mount, "Show every tensor as a .npy file; the word may be left out"},
    {"unmount", command_unmount, "Take a mount away"},
    {"ls", command_ls, "List tensors with their types, shapes and sizes"},
    {"show", command_show, "Give each tensor's range, mean and spread, and find NaN and Inf"},
    {"array", command_array, "Write NPY from a literal such as 2x2xf32=1,2,3,4"},
    {"import", command_import, "Copy tensors into an arena, in one commit"},
    {"export", command_export, "Write tensors as safetensors, npz, IRPA, NPY or a folder"},
    {"status", command_status, "List what an overlay has changed"},
    {"check", command_check, "Verify a store or an arena"},
};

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
          "  npyfs export ckpt.pt ckpt.safetensors\n"
          "\n"
          "'npyfs COMMAND --help' and npyfs(1) tell more. -V prints the version.\n",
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

/* The command that `word` is a slip for, unless it could be meant for the mount; else NULL. */
static const char *command_meant_by(const char *word)
{
    struct stat status;
    if (word[0] == '-' || strpbrk(word, "=/.") || lstat(word, &status) == 0 || errno != ENOENT)
        return NULL;
    if (strcmp(word, "list") == 0)
        return "ls";
    if (strcmp(word, "umount") == 0)
        return "unmount";

    struct nearest nearest = {.typed = word, .reach = strlen(word) > 4 ? 2 : 1};
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        nearest_consider(&nearest, commands[i].name);
    return nearest.best;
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
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(word, commands[i].name) == 0)
            return commands[i].run(argc - 1, argv + 1);
    }

    const char *meant = command_meant_by(word);
    if (meant)
        return complain_of_usage(NULL, "'%s' is no command or file; did you mean '%s'?", word,
                                 meant);
    return command_mount(argc, argv);
}

int main(int argc, char **argv)
{
    int status = dispatch(argc, argv);
    return status == STATUS_DONE ? conclude(print_flush()) : status;
}
