/*
 * All files go into a hidden stage first, so running out of space
 * changes nothing. The stage then takes the folder's place in one step, unless the folder has to
 * stay, for what else it holds or because it is in use: then the files move in one by one.
 */
#include "export/stage.h"

#include "export/pending.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct stage {
    int parent_fd;
    const char *leaf;
    /* The folder that is there already, or -1. */
    int old_fd;
    /* Where the stage is: one of those two. */
    int home_fd;
    struct spare_name name;
    int fd;
};

/* Follows no link, so that nothing in a folder can lead out of it. */
static int open_child(int folder_fd, const char *name)
{
    return openat(folder_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* What a walk does with each entry of `folder_fd`. A result other than 0 ends it. */
typedef int step_fn(const struct stage *stage, int folder_fd, int twin_fd, const char *name);

static int walk(const struct stage *stage, int folder_fd, int twin_fd, step_fn *step)
{
    /* All are listed first, since steps remove them. */
    struct dirent **entries = NULL;
    int count = scandirat(folder_fd, ".", &entries, NULL, NULL);
    int rc = count < 0 ? error_from_errno("cannot list a folder") : 0;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (rc == 0 && strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
            strcmp(name, stage->name.text) != 0)
            rc = step(stage, folder_fd, twin_fd, name);
        free(entries[i]);
    }
    free(entries);
    return rc;
}

/* Walks the folder `name` beside its twin of the same name. */
static int descend(const struct stage *stage, int folder_fd, int twin_fd, const char *name,
                   step_fn *step)
{
    int child_fd = open_child(folder_fd, name);
    if (child_fd < 0)
        return error_from_errno("cannot open %s", name);
    int twin_child_fd = open_child(twin_fd, name);
    int rc = twin_child_fd < 0 ? error_from_errno("cannot open %s", name)
                               : walk(stage, child_fd, twin_child_fd, step);
    if (twin_child_fd >= 0)
        close(twin_child_fd);
    close(child_fd);
    return rc;
}

enum kind {
    MISSING,
    FOLDER,
    OTHER,
};

static enum kind kind_of(int folder_fd, const char *name)
{
    struct stat status;
    if (fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return MISSING;
    return S_ISDIR(status.st_mode) ? FOLDER : OTHER;
}

/* Gives 1 at an entry that its twin would not replace. */
static int find_stranger(const struct stage *stage, int folder_fd, int twin_fd, const char *name)
{
    enum kind kind = kind_of(folder_fd, name);
    if (kind != kind_of(twin_fd, name))
        return 1;
    return kind == FOLDER ? descend(stage, folder_fd, twin_fd, name, find_stranger) : 0;
}

/* Fails where move_entry() would. */
static int find_obstacle(const struct stage *stage, int folder_fd, int twin_fd, const char *name)
{
    enum kind kind = kind_of(folder_fd, name);
    enum kind there = kind_of(twin_fd, name);
    if (there != MISSING && there != kind)
        return error_set(EEXIST, "%s is in the way: found %s, expected %s", name,
                         there == FOLDER ? "a folder" : "a file or a link",
                         there == FOLDER ? "a file" : "a folder");
    if (there == FOLDER)
        return descend(stage, folder_fd, twin_fd, name, find_obstacle);
    if (faccessat(twin_fd, ".", W_OK, AT_EACCESS) < 0)
        return error_from_errno("cannot write %s", name);
    return 0;
}

static int move_entry(const struct stage *stage, int folder_fd, int twin_fd, const char *name)
{
    if (kind_of(twin_fd, name) == FOLDER)
        return descend(stage, folder_fd, twin_fd, name, move_entry);
    if (renameat(folder_fd, name, twin_fd, name) < 0)
        return error_from_errno("cannot put %s in place", name);
    return 0;
}

/* Removes what has a twin. A folder that is its own twin is emptied. */
static int remove_entry(const struct stage *stage, int folder_fd, int twin_fd, const char *name)
{
    enum kind kind = kind_of(twin_fd, name);
    if (kind == FOLDER && kind_of(folder_fd, name) == FOLDER)
        descend(stage, folder_fd, twin_fd, name, remove_entry);
    if (kind != MISSING)
        unlinkat(folder_fd, name, kind == FOLDER ? AT_REMOVEDIR : 0);
    return 0;
}

/* Keeps the old files' modes, as a copy over them would. */
static int pass_access_on(const struct stage *stage, int folder_fd, int twin_fd, const char *name)
{
    enum kind kind = kind_of(folder_fd, name);
    if (kind != kind_of(twin_fd, name))
        return 0;
    int rc = kind == FOLDER ? descend(stage, folder_fd, twin_fd, name, pass_access_on) : 0;
    int fd = rc < 0 ? -1 : openat(folder_fd, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0) {
        rc = inherit_access(fd, twin_fd, name);
        close(fd);
    }
    return rc;
}

static int make_parents(int folder_fd, const char *path)
{
    char *folder = strdup(path);
    if (!folder)
        return error_no_memory();
    int rc = 0;
    for (char *slash = folder; rc == 0 && (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        if (mkdirat(folder_fd, folder, 0777) < 0 && errno != EEXIST)
            rc = error_from_errno("cannot make the folder of %s", path);
    }
    free(folder);
    return rc;
}

int stage_begin(int folder_fd, const char *path, struct sink *sink)
{
    int rc = make_parents(folder_fd, path);
    if (rc < 0)
        return rc;
    sink->fd = openat(folder_fd, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return sink->fd < 0 ? error_from_errno("cannot make %s", path) : 0;
}

int stage_end(int rc, const char *path, struct sink *sink)
{
    if (sink->fd < 0)
        return rc;
    if (rc == 0)
        rc = sink_flush(sink);
    if (close(sink->fd) < 0 && rc == 0)
        rc = error_from_errno("cannot write %s", path);
    sink->fd = -1;
    return rc;
}

static int fill_stage(const struct stage *stage, const struct export_job *job, fill_fn *fill)
{
    struct sink sink;
    int rc = sink_init(&sink, -1, job->advance);
    if (rc == 0)
        rc = fill(job, stage->fd, &sink);
    sink_deinit(&sink);
    /* This is one wait for the disk, rather than one for each file. */
    if (rc == 0 && syncfs(stage->fd) < 0)
        rc = error_from_errno("cannot write");
    return rc;
}

/* Swapping would strand the shell that started us, or take away what else the folder holds. */
static bool old_folder_has_to_stay(const struct stage *stage)
{
    struct stat old, here;
    return fstat(stage->old_fd, &old) < 0 || stat(".", &here) < 0 ||
           (old.st_dev == here.st_dev && old.st_ino == here.st_ino) ||
           stage->home_fd != stage->parent_fd ||
           walk(stage, stage->old_fd, stage->fd, find_stranger) != 0;
}

/*
 * The stage is made in the old folder, to get its filesystem, group and default ACL. It leaves at
 * once, so that readers of that folder never meet half an export; unless the folder is a link or a
 * mount point, or its parent does not allow it.
 */
static int leave_old_folder(struct stage *stage)
{
    const char *name = stage->name.text;
    if (stage->old_fd < 0 || kind_of(stage->parent_fd, stage->leaf) != FOLDER)
        return 0;
    int rc = inherit_access(stage->fd, stage->old_fd, ".");
    if (rc == 0 && renameat(stage->home_fd, name, stage->parent_fd, name) == 0)
        stage->home_fd = stage->parent_fd;
    return rc;
}

static bool swap_with_old_folder(const struct stage *stage)
{
    return renameat2(stage->home_fd, stage->name.text, stage->parent_fd, stage->leaf,
                     RENAME_EXCHANGE) == 0;
}

/* Where the stage gives up its name, `*spent_fd` becomes what has that name then, or -1. */
static int publish(struct stage *stage, int *spent_fd)
{
    if (stage->old_fd < 0) {
        if (renameat(stage->home_fd, stage->name.text, stage->parent_fd, stage->leaf) < 0)
            return error_from_errno("cannot put the new folder in place");
        *spent_fd = -1;
        return 0;
    }

    int rc = walk(stage, stage->fd, stage->old_fd, find_obstacle);
    if (rc == 0)
        rc = walk(stage, stage->fd, stage->old_fd, pass_access_on);
    if (rc == 0 && !old_folder_has_to_stay(stage) && swap_with_old_folder(stage))
        *spent_fd = stage->old_fd;
    else if (rc == 0)
        rc = walk(stage, stage->fd, stage->old_fd, move_entry);
    return rc;
}

static int write_through(struct stage *stage, const struct export_job *job, fill_fn *fill)
{
    if (mkdirat(stage->home_fd, stage->name.text, 0777) < 0)
        return error_from_errno("cannot make a folder");
    stage->fd = open_child(stage->home_fd, stage->name.text);
    int spent_fd = stage->fd;
    int rc = stage->fd < 0 ? error_from_errno("cannot open a new folder") : leave_old_folder(stage);
    if (rc == 0)
        rc = fill_stage(stage, job, fill);
    if (rc == 0)
        rc = publish(stage, &spent_fd);
    if (rc == 0)
        syncfs(stage->fd);

    if (spent_fd >= 0)
        walk(stage, spent_fd, stage->fd, remove_entry);
    unlinkat(stage->home_fd, stage->name.text, AT_REMOVEDIR);
    if (stage->fd >= 0)
        close(stage->fd);
    return rc;
}

static int open_place(struct stage *stage, const struct path_ends *ends)
{
    stage->leaf = ends->leaf;
    stage->parent_fd = open(ends->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (stage->parent_fd < 0)
        return error_from_errno("cannot open the folder %s", ends->folder);

    stage->old_fd = openat(stage->parent_fd, ends->leaf, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (stage->old_fd < 0 && errno == ENOTDIR)
        return error_set(ENOTDIR, "found a file, expected a folder or a name that ends in "
                                  ".safetensors, .npz, .irpa or .npy");
    if (stage->old_fd < 0 && errno != ENOENT)
        return error_from_errno("cannot open");
    stage->home_fd = stage->old_fd >= 0 ? stage->old_fd : stage->parent_fd;
    return 0;
}

int stage_run(const struct export_job *job, const char *path, fill_fn *fill)
{
    struct stage stage = {.parent_fd = -1, .old_fd = -1, .fd = -1, .name = spare_name_new()};
    struct path_ends ends;
    int rc = path_ends_init(&ends, path);
    if (rc == 0)
        rc = open_place(&stage, &ends);
    if (rc == 0)
        rc = write_through(&stage, job, fill);

    if (stage.old_fd >= 0)
        close(stage.old_fd);
    if (stage.parent_fd >= 0)
        close(stage.parent_fd);
    path_ends_deinit(&ends);
    return rc;
}
