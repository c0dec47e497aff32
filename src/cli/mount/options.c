#include "cli/mount/options.h"

#include "base/amount.h"
#include "base/util.h"
#include "cli/command.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Threads start only when others are busy or blocked. */
#define DEFAULT_THREADS 64
#define MOST_THREADS 1024

#define MOST_WAIT_SECONDS 1e9

static const char help[] =
    "Usage: npyfs [mount] [OPTIONS] [[SCOPE=]SOURCE...] MOUNTPOINT\n"
    "\n"
    "Shows every tensor as a .npy file. With no SOURCE, the mount is an empty arena that is gone\n"
    "at unmount. With several, the arena is the root and each store is the folder SCOPE.\n"
    "\n" MOUNT_OPTIONS_HELP "  -h, -V                     Print this help, or the version\n"
    "\n"
    "Example:\n"
    "  npyfs base=a.gguf tuned=ckpt.pt mnt && ls -l mnt/base && npyfs unmount mnt\n";

/* Reads a number of seconds as milliseconds, of which 0 would mean the default. */
static bool parse_wait(const char *text, uint64_t *out_ms)
{
    char *end;
    double seconds = strtod(text, &end);
    if (end == text || *end || !(seconds >= 0 && seconds <= MOST_WAIT_SECONDS))
        return false;
    *out_ms = max_u64((uint64_t)(seconds * 1000), 1);
    return true;
}

static const char *value_of(const char *option, const char *prefix)
{
    return strncmp(option, prefix, strlen(prefix)) == 0 ? option + strlen(prefix) : NULL;
}

/* Options that only mount(8) reads in fstab, or that tune libfuse's loop, which we do not use. */
static bool is_ignored(const char *option)
{
    static const char *const words[] = {
        "",      "defaults", "auto",    "noauto",   "user",     "nouser",      "users",
        "owner", "nofail",   "_netdev", "clone_fd", "relatime", "strictatime", "nodiratime"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcmp(option, words[i]) == 0)
            return true;
    return value_of(option, "x-") || value_of(option, "comment=") || value_of(option, "user=") ||
           value_of(option, "max_idle_threads=");
}

static bool *switch_of(struct mount_options *options, const char *option)
{
    const struct {
        const char *name;
        bool *value;
    } switches[] = {{"raw", &options->raw},
                    {"noviews", &options->views.off},
                    {"nosync", &options->no_sync},
                    {"nodirect", &options->no_direct},
                    {"dequantize", &options->dequantize},
                    {"manythreads", &options->many_threads},
                    {"nonempty", &options->nonempty}};
    for (size_t i = 0; i < COUNT_OF(switches); i++)
        if (strcmp(option, switches[i].name) == 0)
            return switches[i].value;
    return NULL;
}

static void pass_to_fuse(struct mount_options *options, const char *option)
{
    text_add_string(&options->for_fuse, options->for_fuse.size > 0 ? "," : "");
    for (; *option; option++) {
        text_add_string(&options->for_fuse, *option == ',' || *option == '\\' ? "\\" : "");
        text_add(&options->for_fuse, option, 1);
    }
}

static int take_option(struct mount_options *options, const char *option)
{
    const char *value;
    bool *flag = switch_of(options, option);
    if (flag) {
        *flag = true;
    } else if (strcmp(option, "ro") == 0 || strcmp(option, "rw") == 0) {
        options->read_only = option[1] == 'o';
    } else if ((value = value_of(option, "arena="))) {
        options->arena = value;
    } else if ((value = value_of(option, "overlay="))) {
        options->overlay = value;
    } else if ((value = value_of(option, "size="))) {
        if (!parse_amount(value, &options->size))
            return complain_of_usage("mount", "found size=%s, expected a size such as 512M", value);
    } else if ((value = value_of(option, "wait="))) {
        if (!parse_wait(value, &options->wait_ms))
            return complain_of_usage("mount", "found wait=%s, expected a number of seconds", value);
    } else if ((value = value_of(option, "views="))) {
        if (view_options_list(&options->views, value) < 0)
            return complain_of_usage("mount", "%s", npyfs_last_error());
    } else if ((value = value_of(option, "max_threads="))) {
        if (!parse_amount(value, &options->max_threads) || options->max_threads > MOST_THREADS)
            return complain_of_usage("mount", "found max_threads=%s, expected 1 to %d", value,
                                     MOST_THREADS);
    } else if (!is_ignored(option)) {
        options->foreground |= strcmp(option, "debug") == 0;
        pass_to_fuse(options, option);
    }
    return STATUS_DONE;
}

/* Splits the list in place. As in libfuse, a backslash keeps a comma in a value. */
static int take_options(struct mount_options *options, char *list)
{
    int status = STATUS_DONE;
    for (bool more = true; more && status == STATUS_DONE; list++) {
        char *option = list, *end = list;
        for (; *list && *list != ','; list++) {
            list += *list == '\\' && list[1];
            *end++ = *list;
        }
        more = *list == ',';
        *end = '\0';
        status = take_option(options, option);
    }
    return status;
}

static int take_flag(struct mount_options *options, int flag, const char *word)
{
    switch (flag) {
    case 'a':
        options->arena = optarg;
        return STATUS_DONE;
    case 'o':
        return take_options(options, optarg);
    case 'f':
        options->foreground = true;
        return STATUS_DONE;
    case 'd':
        return take_option(options, "debug");
    case 's':
        options->max_threads = 1;
        return STATUS_DONE;
    case ':':
        return complain_of_usage("mount", "%s needs a value", word);
    default:
        return complain_of_usage("mount", "unknown option %s", word);
    }
}

bool mount_options_parse(int argc, char **argv, struct mount_options *options, int *out_status)
{
    static const struct option long_options[] = {{"arena", required_argument, NULL, 'a'},
                                                 {"help", no_argument, NULL, 'h'},
                                                 {"version", no_argument, NULL, 'V'},
                                                 {0}};
    *options = (struct mount_options){.max_threads = DEFAULT_THREADS};
    *out_status = STATUS_DONE;
    for (int flag; (flag = getopt_long(argc, argv, ":fdso:hV", long_options, NULL)) != -1;) {
        if (flag == 'h')
            fputs(help, stdout);
        else if (flag == 'V')
            printf("npyfs %s\n", npyfs_version());
        else
            *out_status = take_flag(options, flag, argv[optind - 1]);
        if (flag == 'h' || flag == 'V' || *out_status != STATUS_DONE)
            return false;
    }
    if (optind == argc) {
        *out_status = complain_of_usage("mount", "expected a mount point");
        return false;
    }
    options->sources = argv + optind;
    options->source_count = (size_t)(argc - optind - 1);
    options->mountpoint = argv[argc - 1];
    return true;
}
