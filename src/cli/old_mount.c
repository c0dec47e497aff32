#include "cli/old_mount.h"

#include <dirent.h>
#include <getopt.h>
#include <npyfs/provider.h>
#include <string.h>
#include <unistd.h>

/* How getopt_long() reports an operand when it is told to keep the order of the words. */
#define OPERAND 1

static bool can_be_mounted_on(const char *path, bool nonempty)
{
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    size_t entries = 0;
    while (entries <= 2 && readdir(folder))
        entries++;
    closedir(folder);
    return nonempty || entries <= 2; /* "." and ".." */
}

static bool may_be_source(const char *word)
{
    const char *equals = strchr(word, '=');
    return strcmp(word, "none") == 0 || access(word, F_OK) == 0 ||
           (equals && access(equals + 1, F_OK) == 0);
}

static bool opens(const char *path)
{
    npyfs_options options = {.struct_size = sizeof options, .flags = NPYFS_OPEN_READ_ONLY};
    npyfs_provider *source = NULL;
    bool opened = npyfs_provider_open(path, &options, &source) == 0;
    npyfs_provider_release(source);
    return opened;
}

struct mount_line {
    /* The last operand so far. */
    const char *point;
    bool nonempty;
    bool sound;
};

static void add_operand(struct mount_line *line, const char *word)
{
    line->sound &= !line->point || may_be_source(line->point);
    line->point = word;
}

bool is_workable_mount(int argc, char **argv)
{
    static const struct option long_options[] = {{"arena", required_argument, NULL, 'a'}, {0}};
    if (access(argv[1], F_OK) != 0)
        return false;

    struct mount_line line = {.sound = true};
    opterr = 0;
    for (int flag;
         line.sound && (flag = getopt_long(argc, argv, "-fdso:", long_options, NULL)) != -1;) {
        if (flag == OPERAND)
            add_operand(&line, optarg);
        line.nonempty |= flag == 'o' && strstr(optarg, "nonempty");
        line.sound &= flag != '?';
    }
    for (int i = optind; line.sound && i < argc; i++)
        add_operand(&line, argv[i]);
    /* The command that runs next starts its own scan. */
    optind = 0;
    return line.sound && line.point && can_be_mounted_on(line.point, line.nonempty) &&
           (line.point == argv[1] || opens(argv[1]));
}
