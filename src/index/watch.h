/* The paths that an index was read from, and what was at each of them then. */
#ifndef INDEX_WATCH_H
#define INDEX_WATCH_H

#include "base/file.h"
#include "base/table.h"

/* More files than this are opened anew for each use, since descriptors and mappings are limited. */
#define WATCH_MAX_OPEN 256

/* All zero where nothing is. */
struct file_state {
    uint64_t device;
    uint64_t inode;
    int64_t size;
    int64_t mtime_ns;
    int64_t ctime_ns;
};

struct watch {
    struct table_link link;
    struct file_state state;
    /* NULL for a folder, a missing file, or one past WATCH_MAX_OPEN. */
    struct input *input;
    /* A folder with nothing mounted on it. */
    bool plain_folder;
    /* The file's own, unless other content was shown with that. */
    int64_t mtime_ns;
    char path[];
};

/* Starts as {0}. */
struct watch_set {
    struct table table;
    struct watch *latest;
    size_t open_count;
};

/* -EIO if the path is watched already, and had another file then. */
int watch_input(struct watch_set *set, struct input *input, const struct watch **out_watch);

/* Watches whatever is at the path, or that nothing is. */
int watch_path(struct watch_set *set, const char *path, const struct watch **out_watch);

const struct watch *watch_find(const struct watch_set *set, const char *path);

/* The watched file, retained. -EIO if its bytes are no longer to be had. */
int watch_open(const struct watch *watch, struct input **out_input);

/* Whether something is mounted at `path`. It does not ask that filesystem, which may be our own. */
bool is_mount_point(const char *path);

/* Whether any path has something else now. */
bool watch_set_changed(const struct watch_set *set);

/* Makes the times that `set` shows differ from those of `old` exactly where the files may. */
void watch_set_follow(struct watch_set *set, const struct watch_set *old);

/* Unmaps the pages that were read; they come back when they are touched. */
void watch_set_shed(const struct watch_set *set);

void watch_set_deinit(struct watch_set *set);

#endif
