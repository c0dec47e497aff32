#include "cli/run/site.h"

#include "base/file.h"
#include "base/text.h"
#include "base/util.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REPORT_MARK "reported"

/* The program carries the module, so that it works however the Python package was installed. */
__asm__(".pushsection .rodata\n"
        "site_module:\n"
        ".incbin \"src/cli/run/sitecustomize.py\"\n"
        ".byte 0\n"
        ".popsection");
extern const char site_module[] __attribute__((visibility("hidden")));

static int open_in(const char *folder, const char *name, int flags)
{
    int parent = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (parent < 0)
        return error_from_errno("cannot open %s", folder);
    int fd = openat(parent, name, flags | O_CLOEXEC, 0600);
    if (fd < 0)
        fd = error_from_errno("cannot open %s/%s", folder, name);
    close(parent);
    return fd;
}

static int write_module(const char *folder)
{
    int fd = open_in(folder, "sitecustomize.py", O_WRONLY | O_CREAT | O_EXCL);
    if (fd < 0)
        return fd;
    int rc = file_write(fd, site_module, strlen(site_module));
    close(fd);
    return rc;
}

int site_create(char **out_folder)
{
    /* PYTHONPATH cannot hold a colon, and a relative path would not outlast a change of folder. */
    const char *parent = getenv("TMPDIR");
    if (!parent || parent[0] != '/' || strchr(parent, ':'))
        parent = "/tmp";
    char *folder;
    if (asprintf(&folder, "%s/npyfs-site-XXXXXX", parent) < 0)
        return error_no_memory();
    if (!mkdtemp(folder)) {
        int rc = error_from_errno("cannot make a folder in %s", parent);
        free(folder);
        return rc;
    }
    *out_folder = folder;
    return write_module(folder);
}

/* Where the package may lie that came with this program: in a build folder, or put by pip. */
static void add_package_places(struct text *places)
{
    text_add_string(places, "");
    char *program = realpath("/proc/self/exe", NULL);
    if (!program)
        return;
    const char *folder = dirname(program);
    text_add_format(places, "%s/python", folder);

    struct text pattern = {0};
    text_add_format(&pattern, "%s/../lib/python3*/*-packages", folder);
    glob_t found = {0};
    bool any = !pattern.failed && glob(pattern.data, 0, NULL, &found) == 0;
    for (size_t i = 0; any && i < found.gl_pathc; i++)
        text_add_format(places, ":%s", found.gl_pathv[i]);
    globfree(&found);
    text_deinit(&pattern);
    free(program);
}

int site_announce(const char *folder, const char *arena, const char *on_nan)
{
    const char *inherited = getenv("PYTHONPATH");
    struct text path = {0}, places = {0};
    text_add_string(&path, folder);
    if (inherited && *inherited)
        text_add_format(&path, ":%s", inherited);
    add_package_places(&places);

    const char *const variables[][2] = {
        {"PYTHONPATH", path.data},           {"NPYFS_RUN_FOLDER", folder},
        {"NPYFS_RUN_PACKAGES", places.data}, {"NPYFS_RUN_ARENA", arena},
        {"NPYFS_RUN_ON_NAN", on_nan},
    };
    int rc = path.failed || places.failed ? error_no_memory() : 0;
    for (size_t i = 0; rc == 0 && i < COUNT_OF(variables); i++)
        if (setenv(variables[i][0], variables[i][1], 1) < 0)
            rc = error_from_errno("cannot set %s", variables[i][0]);
    text_deinit(&places);
    text_deinit(&path);
    return rc;
}

static bool opens(const char *folder, const char *name, int flags)
{
    int fd = open_in(folder, name, flags);
    if (fd >= 0)
        close(fd);
    return fd >= 0;
}

void site_mark_reported(const char *folder)
{
    opens(folder, REPORT_MARK, O_WRONLY | O_CREAT);
}

bool site_has_report(const char *folder)
{
    return opens(folder, REPORT_MARK, O_RDONLY);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    (void)remove(path);
    return 0;
}

void site_remove(const char *folder)
{
    /* Python adds a folder of compiled modules. */
    if (folder)
        nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
